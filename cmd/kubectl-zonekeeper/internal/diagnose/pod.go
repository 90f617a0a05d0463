package diagnose

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/csi-zonekeeper/csi-zonekeeper/cmd/kubectl-zonekeeper/internal/inventory"
	"github.com/csi-zonekeeper/csi-zonekeeper/topology"
)

// blockers returns everything that keeps a pod from running, and nothing for one that runs or has completed. Where the
// cause may lie in what is missing from the input, it leaves the word to the gaps.
func (c *Cluster) blockers(pod *topology.Pod) []Finding {
	return affecting(c.blockersByState(pod), pod)
}

func (c *Cluster) blockersByState(pod *topology.Pod) []Finding {
	raw, node, misses := c.pods[pod.Key()], c.snapshot.Node(pod.Node), c.misses
	switch {
	case pod.Finished && !pod.Terminating:
		return c.containers(pod)
	case pod.Node == "" && pod.Terminating:
		return c.terminating(pod)
	case pod.Node == "":
		return c.unscheduled(pod)
	case !c.need(inventory.Node):
	case node == nil:
		return c.onDeletedNode(pod)
	case !node.Ready:
		return c.onDownNode(pod, node)
	}
	switch {
	case pod.Terminating:
		return c.terminating(pod)
	case raw.Status.Phase == v1.PodRunning || slices.ContainsFunc(raw.Status.InitContainerStatuses, hasRun):
		// The kubelet starts nothing until every volume is mounted.
		return c.containers(pod)
	}
	if findings := c.starting(pod, node); len(findings) > 0 || c.misses > misses {
		return findings
	}
	return c.containers(pod)
}

func hasRun(status v1.ContainerStatus) bool {
	return status.State.Running != nil || status.State.Terminated != nil || status.RestartCount > 0
}

// starting looks at the disks of a pod that has a node, which is nil if nodes are not known.
func (c *Cluster) starting(pod *topology.Pod, node *topology.Node) []Finding {
	findings := c.claimBlockers(pod)
	if node != nil {
		if misplaced := c.misplaced(pod, node); len(misplaced) > 0 {
			return append(findings, misplaced...)
		}
	}
	allBound := len(findings) == 0
	for _, d := range c.disksOf(pod) {
		if held := c.heldElsewhere(d, pod); len(held) > 0 {
			findings = append(findings, held...)
		} else if allBound {
			findings = append(findings, c.attaching(d, pod)...)
		}
	}
	return findings
}

// misplaced reports a pod whose node cannot have its disks. The scheduler never does that: nodeName does, or a change
// made since.
func (c *Cluster) misplaced(pod *topology.Pod, node *topology.Node) []Finding {
	var findings []Finding
	for _, obstacle := range c.snapshot.WhatIf().Fit(pod).Obstacles(node) {
		switch obstacle.Cause { // The other causes bind only the scheduler.
		case topology.VolumeElsewhere:
			if volume := c.snapshot.Volume(obstacle.Subject); volume.Affinity != nil {
				findings = append(findings, c.inWrongZone(pod, volume))
			}
		case topology.DriverMissing:
			findings = append(findings, c.driverMissing(obstacle.Subject, node.Name))
		}
	}
	return findings
}

func (c *Cluster) inWrongZone(pod *topology.Pod, volume *topology.Volume) Finding {
	if f, found := c.unreachable(volume); found {
		return f
	}
	return stuck(PodInWrongZone, podRef(pod), fmt.Sprintf("The pod is bound to %s, and %s is %s. A pod never changes its node.",
		c.located(pod.Node), diskName(volume), c.place(volume))).fix(c.reschedule(pod)...)
}

// reschedule is the fix that gets a pod another node.
func (c *Cluster) reschedule(pod *topology.Pod) Fix {
	if c.namesNode(pod) {
		return c.dropNodeName(pod)
	}
	step := c.deletePod(pod, "Delete the pod: it stays on "+pod.Node+" until it is scheduled anew.")
	if c.workloadOf(pod).bare() {
		step.Text += " Leave nodeName out."
	}
	return Fix{step}
}

func (c *Cluster) driverMissing(driver, node string) Finding {
	return stuck(DriverNotOnNode, nodeRef(node),
		fmt.Sprintf("Driver %s has not registered on %s, so no disk of its can be attached or mounted there.", driver, node)).
		with("That is normal for a node's first minute.").fix(c.findNodePlugin(driver, node))
}

func (c *Cluster) findNodePlugin(driver, node string) Step {
	return Step{
		"Get the node pod of " + driver + " running on " + node + ": see whether its DaemonSet tolerates and selects the node.",
		c.kubectl("get pods -A -o wide --field-selector %s", "spec.nodeName="+node),
	}
}

// namesNode reports whether the pod was given its node by spec.nodeName.
func (c *Cluster) namesNode(pod *topology.Pod) bool {
	if w := c.workloadOf(pod); w.template != nil {
		return w.template.Spec.NodeName != ""
	}
	return condition(c.pods[pod.Key()], v1.PodScheduled).Status == ""
}

func (c *Cluster) dropNodeName(pod *topology.Pod) Fix {
	w := c.workloadOf(pod)
	return c.thenReplace(pod, c.edit(w,
		"Remove nodeName from "+w.String()+"; a nodeSelector on kubernetes.io/hostname does its job.", "spec.nodeName", nil))
}

// terminating looks at a pod that is being deleted, with no dead node in its way.
func (c *Cluster) terminating(pod *topology.Pod) []Finding {
	raw := c.pods[pod.Key()]
	deadline := raw.DeletionTimestamp.Time
	if stopped := pod.Finished || !c.inventory.Now.Before(deadline); stopped && len(foreignFinalizers(pod)) > 0 {
		return []Finding{c.finalizer(pod)}
	}
	f := c.underWay(PodTerminating, podRef(pod), deadline, "The pod is shutting down.")
	if left := deadline.Sub(c.inventory.Now); left > 0 {
		f = f.endsIn(left)
	}
	if f.Outlook != Waiting {
		f = f.with("The kubelet of " + pod.Node + " has not confirmed that its containers stopped and its disks are unmounted.").
			fix(c.describe(podRef(pod)))
	}
	return []Finding{f}
}

// foreignFinalizers leaves out the one that Kubernetes itself soon removes.
func foreignFinalizers(pod *topology.Pod) []string {
	return slices.DeleteFunc(slices.Clone(pod.Finalizers), func(name string) bool { return name == "batch.kubernetes.io/job-tracking" })
}

func (c *Cluster) finalizer(pod *topology.Pod) Finding {
	names := list(foreignFinalizers(pod))
	f := stuck(PodFinalizer, podRef(pod),
		fmt.Sprintf("Finalizer %s keeps %s from going away. Deleting it with --force does not help.", names, pod.Name))
	if c.reusesNames(pod) {
		f = f.with("Its replacement needs its name, so none is made.")
	} else {
		f.Severity = Note
	}
	if pod.Finished && len(c.attachedOn(pod.Node, pod)) == 0 && usesDisks(pod) {
		f = f.with("Its disks are already detached.")
	}
	return f.fix(Step{Text: "Have the controller that owns " + names + " finish its work and release the pod."}).
		fix(Step{"Remove the finalizer, which skips whatever it stands for.", c.patch(podRef(pod), "metadata.finalizers", nil)})
}

// containers reports what is left once node and disks are in order.
func (c *Cluster) containers(pod *topology.Pod) []Finding {
	raw := c.pods[pod.Key()]
	if raw.Status.Phase == v1.PodSucceeded || ready(raw) {
		return nil
	}
	troubles := containerTroubles(raw)
	var f Finding
	switch {
	case raw.Status.Phase == v1.PodFailed:
		f = stuck(PodNotReady, podRef(pod), "The pod has failed, and is not restarted.")
		if raw.Status.Reason != "" {
			f = f.with(raw.Status.Reason + ": " + excerpt(raw.Status.Message))
		}
	case len(troubles) > 0:
		f = stuck(PodNotReady, podRef(pod), "The cause is in its containers, and not in its node or disks.")
	case raw.Status.Phase == v1.PodRunning:
		f = c.underWay(PodNotReady, podRef(pod), condition(raw, v1.PodReady).LastTransitionTime.Time,
			"The pod runs with its disks mounted, and is not ready.")
	default:
		f = c.underWay(PodNotReady, podRef(pod), scheduledAt(raw), "The kubelet of "+pod.Node+" is starting the pod.").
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
