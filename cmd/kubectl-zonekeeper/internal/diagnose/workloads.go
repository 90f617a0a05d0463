package diagnose

import (
	"fmt"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"

	"github.com/csi-zonekeeper/csi-zonekeeper/cmd/kubectl-zonekeeper/internal/cluster"
	"github.com/csi-zonekeeper/csi-zonekeeper/cmd/kubectl-zonekeeper/internal/inventory"
	"github.com/csi-zonekeeper/csi-zonekeeper/topology"
)

// editTemplate is the step that sets a field of the pod template to a value.
func editTemplate(c *Cluster, w *cluster.Workload, text, path string, value any) Step {
	switch {
	case w.Bare():
		return Step{Text: text + " Make the pod anew for that: most of a pod cannot be changed."}
	case w.Template == nil:
		return Step{text, c.on("edit", workloadRef(w), "")}
	}
	return Step{text + " That restarts its pods.", c.patch(workloadRef(w), "spec.template."+path, value)}
}

// editByHand is the fix that changes a pod's template in a way that only its owner can choose.
func editByHand(c *Cluster, pod *topology.Pod, text string) Fix {
	w := c.WorkloadOf(pod)
	if w.Bare() {
		return Fix{editTemplate(c, w, text, "", nil)}
	}
	return thenReplace(c, pod, Step{text, c.on("edit", workloadRef(w), "")})
}

// thenReplace follows a change of template with what makes it count: a StatefulSet does not replace a stuck pod.
func thenReplace(c *Cluster, pod *topology.Pod, change Step) Fix {
	if w := c.WorkloadOf(pod); w.Bare() || w.Kind == cluster.KindDeployment || c.PodObject(pod).Status.Phase == v1.PodRunning {
		return Fix{change}
	}
	return Fix{change, deletePod(c, pod, "Delete the pod, so that it is made from the new template.")}
}

func deletePod(c *Cluster, pod *topology.Pod, text string) Step {
	if c.WorkloadOf(pod).Bare() {
		text += " No controller owns it: keep its manifest, and create it again."
	}
	return Step{text, c.on("delete", podRef(pod), "--ignore-not-found")}
}

// missingPods reports a workload that has fewer pods than it asks for, unless one of its pods is the reason.
func missingPods(c *Cluster, w *cluster.Workload) []Finding {
	have := 0
	for _, pod := range w.Pods {
		if w.StatefulSet != nil && (pod.Terminating || !ready(c.PodObject(pod))) || pod.Terminating && !pod.Finished {
			return nil
		}
		if !pod.Finished {
			have++
		}
	}
	switch {
	case have >= w.Replicas():
		return nil
	case !c.HasIn(inventory.Pod, w.Namespace):
		return lacksIn(c, inventory.Pod, w.Namespace)
	case !c.Inventory.Live && reportedReplicas(w) > have:
		return leftOutOfDump("pods of " + w.String())
	}
	summary := fmt.Sprintf("%s has %d of its %s: its controller has not made the rest.", w, have, count(w.Replicas(), "pod"))
	f := underWay(c, PodNotCreated, workloadRef(w), lastChange(c, w), summary).
		with("A quota, an admission check or a claim template that the API refuses would do that.")
	if refusal := replicaFailure(w); refusal != "" {
		f = stuck(PodNotCreated, workloadRef(w), summary).with("The API said: " + excerpt(refusal))
	}
	return []Finding{f.fix(c.describe(workloadRef(w)))}
}

// reportedReplicas is how many pods the workload's controller has counted.
func reportedReplicas(w *cluster.Workload) int {
	if w.StatefulSet != nil {
		return int(w.StatefulSet.Status.Replicas)
	}
	return int(w.Deployment.Status.Replicas)
}

func replicaFailure(w *cluster.Workload) string {
	if w.Deployment != nil {
		for _, condition := range w.Deployment.Status.Conditions {
			if condition.Type == appsv1.DeploymentReplicaFailure && condition.Status == v1.ConditionTrue {
				return condition.Message
			}
		}
	}
	return ""
}

// lastChange is when the workload was made or, if later, when one of its pods became ready.
func lastChange(c *Cluster, w *cluster.Workload) time.Time {
	var latest time.Time
	if w.StatefulSet != nil {
		latest = w.StatefulSet.CreationTimestamp.Time
	} else {
		latest = w.Deployment.CreationTimestamp.Time
	}
	for _, pod := range w.Pods {
		if at := condition(c.PodObject(pod), v1.PodReady).LastTransitionTime.Time; at.After(latest) {
			latest = at
		}
	}
	return latest
}
