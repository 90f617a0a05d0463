package diagnose

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	volumehelper "k8s.io/component-helpers/storage/volume"
	"k8s.io/utils/ptr"

	"github.com/csi-zonekeeper/csi-zonekeeper/cmd/kubectl-zonekeeper/internal/cluster"
	"github.com/csi-zonekeeper/csi-zonekeeper/cmd/kubectl-zonekeeper/internal/inventory"
	"github.com/csi-zonekeeper/csi-zonekeeper/topology"
)

// effort orders fixes. From downtime on, a fix has a cost, which one of its steps names.
type effort int

const (
	oneCommand effort = iota
	// emptyDisk replaces a disk that has never been used.
	emptyDisk
	reconfigure
	addMachine
	repairMachine
	downtime
	// weakerRule gives up something that the user asked for. It never comes first.
	weakerRule
)

// remedy is a fix that has not been tried yet: what to do, and what that does to the cluster.
type remedy struct {
	effort effort
	steps  Fix
	change func(*cluster.Trial)
	// edits are to the pod's template. They are made after the steps, and before those in then.
	edits []specEdit
	then  Fix
	// only limits where the pod may then be sent, if the fix depends on that.
	only string
}

// and returns the remedy that does both.
func (r remedy) and(next remedy) remedy {
	return remedy{
		effort: max(r.effort, next.effort), edits: slices.Concat(r.edits, next.edits), only: cmp.Or(r.only, next.only),
		steps: slices.Compact(slices.Concat(r.steps, next.steps)), then: slices.Compact(slices.Concat(r.then, next.then)),
		change: func(t *cluster.Trial) { r.apply(t); next.apply(t) },
	}
}

func (r remedy) apply(t *cluster.Trial) {
	if r.change != nil {
		r.change(t)
	}
}

// try applies a remedy to a copy of the cluster, and returns the nodes that would then take the pod. There are none if
// it leaves a pod that runs today with no node.
func try(c *Cluster, pod *topology.Pod, r remedy) (nodes []*topology.Node) {
	c.Try(func(t *cluster.Trial) {
		for _, edit := range r.edits {
			t.EditTemplate(c.WorkloadOf(pod), edit.apply)
		}
		r.apply(t)
		nodes = t.Schedule(pod)
	})
	nodes = slices.DeleteFunc(nodes, func(n *topology.Node) bool { return !reachesFreeVolumes(c, pod, n) })
	if r.only != "" && slices.ContainsFunc(nodes, func(n *topology.Node) bool { return n.Name != r.only }) {
		return nil
	}
	return nodes
}

// working returns the fixes of the remedies that work, the least effort first.
func working(c *Cluster, pod *topology.Pod, remedies ...remedy) []Fix {
	const mostFixes, mostOfOneEffort = 5, 2
	var passed []remedy
	for _, r := range remedies {
		edit, possible := editSteps(c, pod, r.edits)
		nodes := try(c, pod, r)
		if !possible || len(nodes) == 0 || len(r.steps)+len(edit) == 0 {
			continue
		}
		r.steps = slices.Concat(r.steps, edit, r.then)
		if len(r.edits) > 0 && restartedBy(c, pod) > 0 {
			r.effort = max(r.effort, downtime)
		}
		// In a cluster with no other kind of node, untainted control-plane nodes are meant for workloads.
		if !slices.ContainsFunc(nodes, isWorker) && (slices.ContainsFunc(c.Nodes(), isWorker) || slices.ContainsFunc(r.edits, isToleration)) {
			r.effort = weakerRule
			r.steps[0].Cost = strings.TrimSpace("The pod runs on a control-plane node, and can starve etcd and the API server. " + r.steps[0].Cost)
		}
		passed = append(passed, r)
	}
	slices.SortStableFunc(passed, func(a, b remedy) int { return cmp.Compare(a.effort, b.effort) })
	var fixes []Fix
	if len(passed) > 0 && passed[0].effort == weakerRule {
		fixes = []Fix{{{Text: "Decide which rule may give way. Every fix that I found gives one up, and explain lists them."}}}
	}
	shown := map[effort]int{}
	for _, r := range passed {
		if !slices.ContainsFunc(fixes, func(fix Fix) bool { return slices.Equal(fix, r.steps) }) && len(fixes) < mostFixes && shown[r.effort] < mostOfOneEffort {
			fixes = append(fixes, r.steps)
			shown[r.effort]++
		}
	}
	return fixes
}

func isWorker(node *topology.Node) bool {
	return !slices.ContainsFunc([]string{"node-role.kubernetes.io/control-plane", "node-role.kubernetes.io/master", "node-role.kubernetes.io/etcd"}, func(key string) bool {
		_, labelled := node.Labels[key]
		return labelled || slices.ContainsFunc(node.Taints, func(t v1.Taint) bool { return t.Key == key })
	})
}

// withRemedies gives a finding about a pod that fits no node the fixes that work, in place of any that it has.
func withRemedies(c *Cluster, f Finding, pod *topology.Pod) Finding {
	f.Fixes, f.triedFor = nil, pod
	return f.later(func(f Finding) Finding {
		refusals := refusalsOf(c, c.Fit(pod), pod)
		f.Fixes = append(working(c, pod, slices.Concat(
			newerTemplate(c, pod), clearNodes(c, pod, refusals), recreateClaims(c, pod), scaleUp(c, pod, refusals), addNode(c, pod, refusals), moveDisks(c, pod),
		)...), f.Fixes...)
		f = f.with(quoteEvents(c, c.PodObject(pod), "NotTriggerScaleUp", "TriggeredScaleUp", "Nominated")...)
		if len(f.Fixes) == 0 && f.ID != NoStorageCapacity {
			f = f.with("I tried the usual fixes on a copy of the cluster. None lets this pod run without stranding another.")
		}
		return f
	})
}

// thenSchedule ends a fix that has a pod scheduled anew, with a warning if no node would take it.
func thenSchedule(c *Cluster, pod *topology.Pod, fix Fix) Fix {
	if !c.Has(inventory.Node) || c.Schedulable(pod) {
		return fix
	}
	return append(fix, Step{Text: "That is not enough by itself: no node takes the pod then. Run explain again for that."})
}

// newerTemplate is for a StatefulSet that has been changed, and does not replace a stuck pod by itself.
func newerTemplate(c *Cluster, pod *topology.Pod) []remedy {
	w, revision := c.WorkloadOf(pod), c.PodObject(pod).Labels[appsv1.StatefulSetRevisionLabel]
	if pod.Node != "" || w.StatefulSet == nil || revision == "" || slices.Contains([]string{"", revision}, w.StatefulSet.Status.UpdateRevision) {
		return nil
	}
	return []remedy{{
		steps: Fix{deletePod(c, pod, "Its StatefulSet has a newer template, and does not replace a stuck pod by itself. Delete the pod.")},
		change: func(t *cluster.Trial) {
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
	if w.StatefulSet == nil || w.StatefulSet.Spec.PodManagementPolicy != appsv1.ParallelPodManagement || len(w.StatefulSet.Spec.VolumeClaimTemplates) == 0 ||
		!slices.ContainsFunc(refusals, func(r refusal) bool { return r.has(topology.Skew) }) {
		return nil
	}
	var added []*v1.Pod
	for replicas := w.Replicas() + 1; ; replicas++ {
		next := c.PodObject(pod).DeepCopy()
		next.Name, next.Spec.NodeName = fmt.Sprintf("%s-%d", w.Name, int(ptr.Deref(w.StatefulSet.Spec.Ordinals, appsv1.StatefulSetOrdinals{}).Start)+replicas-1), ""
		for _, volume := range next.Spec.Volumes {
			if volume.PersistentVolumeClaim != nil && hasClaimTemplate(w, volume.Name) {
				volume.PersistentVolumeClaim.ClaimName = volume.Name + "-" + next.Name
			}
		}
		if c.Claim(types.NamespacedName{Namespace: w.Namespace, Name: w.StatefulSet.Spec.VolumeClaimTemplates[0].Name + "-" + next.Name}) == nil {
			return nil
		}
		added = append(added, next)
		r := remedy{effort: reconfigure, steps: Fix{changeStep(c, w, fmt.Sprintf("Scale %s up to %d again: the PVC of %s is still there, and that pod evens out the spread.",
			w, replicas, next.Name), c.on("scale", workloadRef(w), fmt.Sprintf("--replicas=%d", replicas)))}}
		r.change = func(t *cluster.Trial) {
			for _, replica := range added {
				t.AddPod(replica.DeepCopy())
			}
		}
		if len(try(c, pod, r)) > 0 {
			return []remedy{r}
		}
	}
}

// editing returns the change that edits one object.
func editing[T inventory.Object](object T, edit func(T)) func(*cluster.Trial) {
	return func(t *cluster.Trial) { cluster.Edit(t, object, edit) }
}

// setAffinity also drops the PV's labels, which may name a zone too.
func setAffinity(t *cluster.Trial, volume *topology.Volume, affinity *v1.NodeSelector) {
	cluster.Edit(t, t.VolumeObject(volume.Name), func(pv *v1.PersistentVolume) {
		if pv.Spec.NodeAffinity, pv.Labels = nil, nil; affinity != nil {
			pv.Spec.NodeAffinity = &v1.VolumeNodeAffinity{Required: affinity}
		}
	})
}

func unselectNode(claim *v1.PersistentVolumeClaim) {
	delete(claim.Annotations, volumehelper.AnnSelectedNode)
}
