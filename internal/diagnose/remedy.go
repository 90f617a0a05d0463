package diagnose

import (
	"fmt"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"

	"github.com/csi-zonekeeper/csi-zonekeeper/internal/advice"
	"github.com/csi-zonekeeper/csi-zonekeeper/internal/english"
	"github.com/csi-zonekeeper/csi-zonekeeper/internal/inventory"
	"github.com/csi-zonekeeper/csi-zonekeeper/internal/view"
	"github.com/csi-zonekeeper/csi-zonekeeper/topology"
)

// schedulingRemedies are the usual ones for a pod that fits no node.
func schedulingRemedies(c *Cluster, f Finding) Finding {
	return remediesAgainst(c, f, refusalsOf(c, f.pod))
}

// refusalRemedies also lists why each node refuses the pod, unless the finding speaks for pods that differ in that.
func refusalRemedies(c *Cluster, f Finding) Finding {
	refusals := refusalsOf(c, f.pod)
	if len(f.Pods) < 2 || f.shared == nil || len(f.shared.details) == 0 {
		lines := refusalLines(c, f.pod, refusals)
		if others := len(c.Nodes()) - len(refusals); others > 0 {
			lines = append(lines, "("+english.Count(others, "other node")+" cannot reach the disk.)")
		}
		f.Details = append(lines, f.Details...)
	}
	return remediesAgainst(c, f, refusals)
}

func remediesAgainst(c *Cluster, f Finding, refusals []refusal) Finding {
	pod := f.pod
	f = f.with(quoteEvents(c, c.PodObject(pod), "NotTriggerScaleUp", "TriggeredScaleUp", "Nominated")...)
	return f.offer(slices.Concat(
		newerTemplate(c, pod), clearNodes(c, pod, refusals), recreateClaims(c, pod),
		scaleUp(c, pod, refusals), addNode(c, pod, refusals), moveDisks(c, pod), restoreDisks(c, f),
	)...)
}

// newerTemplate is for a StatefulSet that has been changed, and does not replace a stuck pod by itself.
func newerTemplate(c *Cluster, pod *topology.Pod) []remedy {
	w, revision := c.WorkloadOf(pod), c.PodObject(pod).Labels[appsv1.StatefulSetRevisionLabel]
	if pod.Node != "" || w.StatefulSet == nil || revision == "" ||
		slices.Contains([]string{"", revision}, w.StatefulSet.Status.UpdateRevision) {
		return nil
	}
	return []remedy{{
		Steps: Fix{c.DeletePod(pod, "Its StatefulSet has a newer template, and does not replace a stuck pod by itself. Delete the pod.")},
		Change: func(t *view.Trial) {
			t.EditTemplate(w, func(spec *v1.PodSpec) {
				volumes := spec.Volumes
				w.Template.Spec.DeepCopyInto(spec)
				spec.Volumes = volumes
			})
		},
	}}
}

// scaleUp is for a topology spread that the PVC of a higher ordinal, kept from before a scale-down, would even out.
func scaleUp(c *Cluster, pod *topology.Pod, refusals []refusal) []remedy {
	w := c.WorkloadOf(pod)
	// OrderedReady makes no higher pod while this one is down.
	if w.StatefulSet == nil || w.StatefulSet.Spec.PodManagementPolicy != appsv1.ParallelPodManagement ||
		len(w.StatefulSet.Spec.VolumeClaimTemplates) == 0 ||
		!slices.ContainsFunc(refusals, func(r refusal) bool { return r.has(topology.Skew) }) {
		return nil
	}
	var added []*v1.Pod
	for replicas := w.Replicas() + 1; ; replicas++ {
		next := c.PodObject(pod).DeepCopy()
		next.Name, next.Spec.NodeName = fmt.Sprintf("%s-%d", w.Name, topology.FirstOrdinal(w.StatefulSet)+replicas-1), ""
		for _, volume := range next.Spec.Volumes {
			if volume.PersistentVolumeClaim != nil && hasClaimTemplate(w, volume.Name) {
				volume.PersistentVolumeClaim.ClaimName = volume.Name + "-" + next.Name
			}
		}
		if c.Claim(named(w.Namespace, w.StatefulSet.Spec.VolumeClaimTemplates[0].Name+"-"+next.Name)) == nil {
			return nil
		}
		added = append(added, next)
		r := remedy{Effort: advice.Reconfigure, Steps: Fix{c.ChangeStep(w,
			fmt.Sprintf("Scale %s up to %d again: the PVC of %s is still there, and that pod evens out the spread.",
				w, replicas, next.Name), c.On("scale", advice.WorkloadRef(w), fmt.Sprintf("--replicas=%d", replicas)))}}
		r.Change = func(t *view.Trial) {
			for _, replica := range added {
				t.AddPod(replica.DeepCopy())
			}
		}
		if len(nodesAfter(c, pod, r)) > 0 {
			return []remedy{r}
		}
	}
}

// editing returns the change that edits one object.
func editing[T inventory.Object](object T, edit func(T)) func(*view.Trial) {
	return func(t *view.Trial) { view.Edit(t, object, edit) }
}

// setAffinity also drops the PV's labels, which may name a zone too.
func setAffinity(t *view.Trial, volume *topology.Volume, affinity *v1.NodeSelector) {
	view.Edit(t, t.VolumeObject(volume.Name), func(pv *v1.PersistentVolume) {
		pv.Spec.NodeAffinity, pv.Labels = nil, nil
		if affinity != nil {
			pv.Spec.NodeAffinity = &v1.VolumeNodeAffinity{Required: affinity}
		}
	})
}
