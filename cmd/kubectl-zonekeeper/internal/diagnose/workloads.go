package diagnose

import (
	"fmt"
	"slices"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/csi-zonekeeper/csi-zonekeeper/cmd/kubectl-zonekeeper/internal/inventory"
	"github.com/csi-zonekeeper/csi-zonekeeper/topology"
)

// The kinds of ref that are treated apart.
const (
	kindPod         = "pod"
	kindStatefulSet = "sts"
	kindDeployment  = "deploy"
	kindDaemonSet   = "daemonset"
	kindJob         = "job"
)

// workload is what an operator edits to change a pod: its controller or, with none, the pod itself.
type workload struct {
	ref
	pods []*topology.Pod
	// template is nil unless one of the next two is known.
	template    *v1.PodTemplateSpec
	statefulSet *appsv1.StatefulSet
	deployment  *appsv1.Deployment
}

func (c *Cluster) indexWorkloads() {
	c.workloads = map[ref]*workload{}
	for set := range inventory.All[*appsv1.StatefulSet](c.inventory) {
		r := ref{kindStatefulSet, set.Namespace, set.Name}
		c.workloads[r] = &workload{ref: r, template: &set.Spec.Template, statefulSet: set}
	}
	for deployment := range inventory.All[*appsv1.Deployment](c.inventory) {
		r := ref{kindDeployment, deployment.Namespace, deployment.Name}
		c.workloads[r] = &workload{ref: r, template: &deployment.Spec.Template, deployment: deployment}
	}
	for key, pod := range c.pods {
		r := ownerOf(pod)
		if c.workloads[r] == nil {
			c.workloads[r] = &workload{ref: r}
		}
		c.workloads[r].pods = append(c.workloads[r].pods, c.snapshot.Pod(key))
	}
	for _, w := range c.workloads {
		w.pods = sortedPods(w.pods)
	}
}

// ownerOf needs no ReplicaSets: a Deployment names them after itself and the template's hash.
func ownerOf(pod *v1.Pod) ref {
	owner := metav1.GetControllerOfNoCopy(pod)
	if owner == nil || owner.Kind == "Node" {
		return ref{kindPod, pod.Namespace, pod.Name}
	}
	if strings.HasPrefix(owner.APIVersion, appsv1.GroupName+"/") {
		name, hashed := strings.CutSuffix(owner.Name, "-"+pod.Labels[appsv1.DefaultDeploymentUniqueLabelKey])
		switch {
		case owner.Kind == "StatefulSet":
			return ref{kindStatefulSet, pod.Namespace, owner.Name}
		case owner.Kind == "ReplicaSet" && hashed:
			return ref{kindDeployment, pod.Namespace, name}
		}
	}
	return ref{strings.ToLower(owner.Kind), pod.Namespace, owner.Name}
}

func (c *Cluster) workloadOf(pod *topology.Pod) *workload {
	return c.workloads[ownerOf(c.pods[pod.Key()])]
}

func (w *workload) bare() bool { return w.kind == kindPod }

// reusesNames reports whether a pod's replacement has its name, and so must wait until it is gone.
func (c *Cluster) reusesNames(pod *topology.Pod) bool {
	return c.workloadOf(pod).kind == kindStatefulSet || c.pods[pod.Key()].GenerateName == ""
}

// replicas is how many pods the workload asks for, or zero if that is not known.
func (w *workload) replicas() int {
	var wanted *int32
	switch {
	case w.statefulSet != nil && w.statefulSet.DeletionTimestamp == nil:
		wanted = w.statefulSet.Spec.Replicas
	case w.deployment != nil && w.deployment.DeletionTimestamp == nil:
		wanted = w.deployment.Spec.Replicas
	default:
		return 0
	}
	if wanted == nil {
		return 1
	}
	return int(*wanted)
}

func (w *workload) hasDisks() bool {
	return slices.ContainsFunc(w.pods, usesDisks) || w.statefulSet != nil && len(w.statefulSet.Spec.VolumeClaimTemplates) > 0 ||
		w.template != nil && usesDisks(w.nextPod())
}

// nextPod is a pod as the template would make it, without the claims that a StatefulSet adds.
func (w *workload) nextPod() *topology.Pod {
	pod := &v1.Pod{ObjectMeta: w.template.ObjectMeta, Spec: w.template.Spec}
	pod.Namespace, pod.Name = w.namespace, w.String()
	return topology.NewPod(pod)
}

// edit is the step that sets a field of the pod template to a value.
func (c *Cluster) edit(w *workload, text, path string, value any) Step {
	switch {
	case w.bare():
		return Step{Text: text + " Make the pod anew for that: most of a pod cannot be changed."}
	case w.template == nil:
		return Step{text, c.on("edit", w.ref, "")}
	}
	return Step{text + " That restarts its pods.", c.patch(w.ref, "spec.template."+path, value)}
}

// rework is the fix that changes a pod's template in a way that only its owner can choose.
func (c *Cluster) rework(pod *topology.Pod, text string) Fix {
	w := c.workloadOf(pod)
	if w.bare() {
		return Fix{c.edit(w, text, "", nil)}
	}
	return c.thenReplace(pod, Step{text, c.on("edit", w.ref, "")})
}

// thenReplace follows a change of template with what makes it count: a StatefulSet does not replace a stuck pod.
func (c *Cluster) thenReplace(pod *topology.Pod, change Step) Fix {
	if w := c.workloadOf(pod); w.bare() || w.kind == kindDeployment || c.pods[pod.Key()].Status.Phase == v1.PodRunning {
		return Fix{change}
	}
	return Fix{change, c.deletePod(pod, "Delete the pod, so that it is made from the new template.")}
}

func (c *Cluster) deletePod(pod *topology.Pod, text string) Step {
	if c.workloadOf(pod).bare() {
		text += " No controller owns it: keep its manifest, and create it again."
	}
	return Step{text, c.on("delete", podRef(pod), "--ignore-not-found")}
}

// missingPods reports a workload that has fewer pods than it asks for, unless one of its pods is the reason.
func (c *Cluster) missingPods(w *workload) []Finding {
	have := 0
	for _, pod := range w.pods {
		if w.statefulSet != nil && (pod.Terminating || !ready(c.pods[pod.Key()])) || pod.Terminating && !pod.Finished {
			return nil
		}
		if !pod.Finished {
			have++
		}
	}
	if have >= w.replicas() || !c.needIn(inventory.Pod, w.namespace) {
		return nil
	}
	if !c.inventory.Live && w.reported() > have {
		c.noteCutOut("pods of " + w.String())
		return nil
	}
	summary := fmt.Sprintf("%s has %d of its %s: its controller has not made the rest.", w, have, count(w.replicas(), "pod"))
	f := c.underWay(PodNotCreated, w.ref, w.lastChange(c), summary).
		with("A quota, an admission check or a claim template that the API refuses would do that.")
	if refusal := w.refusal(); refusal != "" {
		f = stuck(PodNotCreated, w.ref, summary).with("The API said: " + excerpt(refusal))
	}
	return []Finding{f.fix(c.describe(w.ref))}
}

// reported is how many pods the workload's controller has counted.
func (w *workload) reported() int {
	if w.statefulSet != nil {
		return int(w.statefulSet.Status.Replicas)
	}
	return int(w.deployment.Status.Replicas)
}

func (w *workload) refusal() string {
	if w.deployment != nil {
		for _, condition := range w.deployment.Status.Conditions {
			if condition.Type == appsv1.DeploymentReplicaFailure && condition.Status == v1.ConditionTrue {
				return condition.Message
			}
		}
	}
	return ""
}

// lastChange is when the workload was made or, if later, when one of its pods became ready.
func (w *workload) lastChange(c *Cluster) time.Time {
	var latest time.Time
	if w.statefulSet != nil {
		latest = w.statefulSet.CreationTimestamp.Time
	} else {
		latest = w.deployment.CreationTimestamp.Time
	}
	for _, pod := range w.pods {
		if at := condition(c.pods[pod.Key()], v1.PodReady).LastTransitionTime.Time; at.After(latest) {
			latest = at
		}
	}
	return latest
}
