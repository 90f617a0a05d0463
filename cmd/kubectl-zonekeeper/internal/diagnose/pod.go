package diagnose

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/csi-zonekeeper/csi-zonekeeper/cmd/kubectl-zonekeeper/internal/cluster"
	"github.com/csi-zonekeeper/csi-zonekeeper/topology"
	"github.com/csi-zonekeeper/csi-zonekeeper/topology/evacuation"
)

// hasMounted relies on the kubelet starting no container until every volume is mounted.
func hasMounted(pod *v1.Pod) bool {
	return pod.Status.Phase == v1.PodRunning || slices.ContainsFunc(pod.Status.InitContainerStatuses, func(s v1.ContainerStatus) bool {
		return s.State.Running != nil || s.State.Terminated != nil || s.RestartCount > 0
	})
}

// waitingForDisks looks at the disks of a pod that has a node. Kubernetes attaches none until all its PVCs are bound.
func waitingForDisks(c *Cluster, pod *topology.Pod) []Finding {
	var findings []Finding
	allBound := !slices.ContainsFunc(claimBlockers(c, pod), func(f Finding) bool { return !isGap(f) })
	for _, d := range c.DisksOf(pod) {
		if held := heldElsewhere(c, d, pod); len(held) > 0 {
			findings = append(findings, held...)
		} else if allBound {
			findings = append(findings, attaching(c, d, pod)...)
		}
	}
	return findings
}

// wrongNode reports a pod whose node cannot have its disks. The scheduler never does that: nodeName does, or a change
// made since.
func wrongNode(c *Cluster, pod *topology.Pod) []Finding {
	node := c.Node(pod.Node)
	if node == nil {
		return nil
	}
	var findings []Finding
	for _, obstacle := range c.WhatIf().Fit(pod).Obstacles(node) {
		switch obstacle.Cause { // The other causes bind only the scheduler.
		case topology.VolumeElsewhere:
			if volume := c.Volume(obstacle.Subject); volume.Affinity != nil {
				findings = append(findings, inWrongZone(c, pod, volume))
			}
		case topology.DriverMissing:
			findings = append(findings, driverMissing(c, obstacle.Subject, node.Name))
		}
	}
	return findings
}

func inWrongZone(c *Cluster, pod *topology.Pod, volume *topology.Volume) Finding {
	if findings := unreachableVolume(c, volume); len(findings) > 0 {
		return findings[0]
	}
	return stuck(PodInWrongZone, podRef(pod), fmt.Sprintf("The pod is bound to %s, and %s is %s. A pod never changes its node.",
		located(c, pod.Node), diskName(volume), placeOf(c, volume))).fix(reschedule(c, pod)...)
}

// reschedule is the fix that gets a pod another node.
func reschedule(c *Cluster, pod *topology.Pod) Fix {
	if namesNode(c, pod) {
		return dropNodeName(c, pod)
	}
	step := deletePod(c, pod, "Delete the pod: it stays on "+pod.Node+" until it is scheduled anew.")
	if c.WorkloadOf(pod).Bare() {
		step.Text += " Leave nodeName out."
	}
	return Fix{step}
}

func driverMissing(c *Cluster, driver, node string) Finding {
	return stuck(DriverNotOnNode, nodeRef(node),
		fmt.Sprintf("Driver %s has not registered on %s, so no disk of its can be attached or mounted there.", driver, node)).
		with("That is normal for a node's first minute.").fix(findNodePlugin(c, driver, node))
}

func findNodePlugin(c *Cluster, driver, node string) Step {
	return Step{
		"Get the node pod of " + driver + " running on " + node + ": see whether its DaemonSet tolerates and selects the node.",
		c.kubectl("get pods -A -o wide --field-selector %s", "spec.nodeName="+node),
	}
}

// namesNode reports whether the pod was given its node by spec.nodeName.
func namesNode(c *Cluster, pod *topology.Pod) bool {
	if w := c.WorkloadOf(pod); w.Template != nil {
		return w.Template.Spec.NodeName != ""
	}
	return condition(c.PodObject(pod), v1.PodScheduled).Status == ""
}

func dropNodeName(c *Cluster, pod *topology.Pod) Fix {
	w := c.WorkloadOf(pod)
	return thenReplace(c, pod, editTemplate(c, w,
		"Remove nodeName from "+w.String()+"; a nodeSelector on kubernetes.io/hostname does its job.", "spec.nodeName", nil))
}

// terminatingPod looks at a pod that is being deleted, with no dead node in its way.
func terminatingPod(c *Cluster, pod *topology.Pod) []Finding {
	if stopped := pod.Finished || c.Since(c.PodObject(pod).DeletionTimestamp.Time) >= 0; stopped && len(evacuation.Finalizers(pod)) > 0 {
		return []Finding{finalizerFinding(c, pod)}
	}
	return []Finding{shuttingDown(c, pod)}
}

func shuttingDown(c *Cluster, pod *topology.Pod) Finding {
	deadline := c.PodObject(pod).DeletionTimestamp.Time
	f := underWay(c, PodTerminating, podRef(pod), deadline, "Pod "+pod.Name+" is shutting down"+prefixed(" on ", pod.Node)+".")
	if left := -c.Since(deadline); left > 0 {
		f = f.endsIn(left)
	}
	if f.Outlook != Waiting {
		f = f.with("The kubelet has not confirmed that its containers stopped and its disks are unmounted.").fix(c.describe(podRef(pod)))
	}
	return f
}

func finalizerFinding(c *Cluster, pod *topology.Pod) Finding {
	names := list(evacuation.Finalizers(pod))
	f := stuck(PodFinalizer, podRef(pod),
		fmt.Sprintf("Finalizer %s keeps %s from going away. Deleting it with --force does not help.", names, pod.Name))
	if evacuation.NameReused(pod) {
		f = f.with("Its replacement needs its name, so none is made.")
	} else {
		f.Severity = Note
	}
	if pod.Finished && len(c.AttachedDisks(pod)) == 0 && cluster.UsesDisks(pod) {
		f = f.with("Its disks are already detached.")
	}
	return f.fix(Step{Text: "Have the controller that owns " + names + " finish its work and release the pod."}).
		fix(Step{"Remove the finalizer, which skips whatever it stands for.", c.patch(podRef(pod), "metadata.finalizers", nil)})
}

// containerProblems reports what is left once node and disks are in order.
func containerProblems(c *Cluster, pod *topology.Pod) []Finding {
	object := c.PodObject(pod)
	if object.Status.Phase == v1.PodSucceeded || ready(object) {
		return nil
	}
	troubles := containerTroubles(object)
	var f Finding
	switch {
	case object.Status.Phase == v1.PodFailed:
		f = stuck(PodNotReady, podRef(pod), "The pod has failed, and is not restarted.")
		if object.Status.Reason != "" {
			f = f.with(object.Status.Reason + ": " + excerpt(object.Status.Message))
		}
	case len(troubles) > 0:
		f = stuck(PodNotReady, podRef(pod), "The cause is in its containers, and not in its node or disks.")
	case object.Status.Phase == v1.PodRunning:
		f = underWay(c, PodNotReady, podRef(pod), condition(object, v1.PodReady).LastTransitionTime.Time,
			"The pod runs with its disks mounted, and is not ready.")
	default:
		f = underWay(c, PodNotReady, podRef(pod), scheduledAt(object), "The kubelet of "+pod.Node+" is starting the pod.").
			with("Nothing in the API objects holds it up. Mounts, images and networking show only in Events.")
	}
	return []Finding{f.with(troubles...).fix(c.describe(podRef(pod)))}
}

func containerTroubles(pod *v1.Pod) []string {
	var troubles []string
	for _, status := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
		if waiting := status.State.Waiting; waiting != nil && !slices.Contains([]string{"", "ContainerCreating", "PodInitializing"}, waiting.Reason) {
			troubles = append(troubles, fmt.Sprintf("container %s: %s %s", status.Name, waiting.Reason, excerpt(waiting.Message)))
		} else if ended := status.State.Terminated; ended != nil && ended.ExitCode != 0 {
			troubles = append(troubles, fmt.Sprintf("container %s: %s, exit code %d", status.Name, cmp.Or(ended.Reason, "ended"), ended.ExitCode))
		}
	}
	return troubles
}

// condition returns the zero condition for one that the pod lacks.
func condition(pod *v1.Pod, kind v1.PodConditionType) v1.PodCondition {
	for _, condition := range pod.Status.Conditions {
		if condition.Type == kind {
			return condition
		}
	}
	return v1.PodCondition{}
}

func ready(pod *v1.Pod) bool {
	return pod.Status.Phase == v1.PodRunning && condition(pod, v1.PodReady).Status != v1.ConditionFalse
}

func scheduledAt(pod *v1.Pod) time.Time {
	return cmp.Or(condition(pod, v1.PodScheduled).LastTransitionTime.Time, pod.CreationTimestamp.Time)
}
