package fencing

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/csi-zonekeeper/csi-zonekeeper/topology"
	"github.com/csi-zonekeeper/csi-zonekeeper/topology/disks"
	"github.com/csi-zonekeeper/csi-zonekeeper/topology/evacuation"
	"github.com/csi-zonekeeper/csi-zonekeeper/topology/policy"
)

// RecreatedLabel is "true" where a pod's owner makes it again, although that owner has no profile.
const RecreatedLabel = topology.KeyPrefix + "recreated"

// silenceFor reports whether some of the pods have opted in, and how long their clouds may pause a healthy machine.
// A generic ephemeral volume opts no pod in: it would be deleted with the pod, and not moved.
func silenceFor(snapshot *topology.Snapshot, drivers []string, pods ...*topology.Pod) (silence time.Duration, optedIn bool) {
	for _, pod := range pods {
		for _, claim := range snapshot.ClaimsOf(pod) {
			if volume := snapshot.Volume(claim.Volume); !pod.Finished && !claim.Ephemeral && optsIn(snapshot, drivers, volume) {
				silence, optedIn = max(silence, policy.ProfileOf(volume.Driver).MinSilence()), true
			}
		}
	}
	return silence, optedIn
}

// silenceOn is silenceFor the pods of a node, and for those that wait for its disks.
func silenceOn(snapshot *topology.Snapshot, drivers []string, node *topology.Node) (silence time.Duration, optedIn bool) {
	pods := snapshot.PodsOn(node.Name)
	return silenceFor(snapshot, drivers, slices.Concat(pods, waitingForDisks(snapshot, node, pods))...)
}

// newOptIn judges one pod alone. The pods are all of the node's.
func newOptIn(snapshot *topology.Snapshot, drivers []string, node *topology.Node, pods []*topology.Pod, pod *topology.Pod) OptIn {
	o := OptIn{Pod: pod, Waiting: pod.Node != node.Name, Disks: disks.Of(snapshot, pod)}
	detached := func(disk topology.Disk) bool { return !slices.Contains(node.VolumesAttached, disks.UniqueName(disk)) }
	if o.Waiting {
		used := usedBy(snapshot, pods)
		o.Disks = slices.DeleteFunc(o.Disks, func(disk topology.Disk) bool { return detached(disk) || used.Has(disks.UniqueName(disk)) })
	} else {
		o.Refusal = deletionRefusal(pod)
	}
	o.Refusal = cmp.Or(o.Refusal, inlineRefusal(pod))
	for i, volume := range disks.Volumes(snapshot, pod) {
		why := volumeRefusal(snapshot, drivers, volume)
		// A scheduler that has yet to see our taint can put a replacement on the node that its disk was taken from.
		if why == "" && !o.Waiting && detached(volume.Disk) && !recorded(node, volume.Disk) {
			why = "is not attached to the node"
		}
		if why != "" {
			o.Refusal = cmp.Or(o.Refusal, fmt.Sprintf("its PVC %s %s", pod.Claims[i], why))
			continue
		}
		o.Audit = o.Audit || disks.Failover(snapshot, volume) == policy.FailoverAutoAudit
	}
	if o.Refusal == "" && !o.Waiting && !node.Ready && snapshot.TiedTo(pod, node) {
		o.Refusal = "a volume or its node affinity ties it to this node"
	}
	return o
}

func deletionRefusal(pod *topology.Pod) string {
	unknownOwner := policy.OwnerProfileOfPod(pod).Replacement == policy.ReplacementUnknown
	switch {
	case !evacuation.Replaced(pod) || pod.NodeNamed:
		return "no controller would make a replacement on another node"
	case unknownOwner && !pod.Terminating && pod.Labels().Get(RecreatedLabel) != "true":
		return fmt.Sprintf("its %s is not known to make it again; if it does, give its pods the label %s=true", pod.Owner.Kind, RecreatedLabel)
	case pod.Tolerates(UnresponsiveTaint()):
		return "it tolerates the " + UnresponsiveKey + " taint, so its replacement could land on the same node"
	case len(evacuation.Finalizers(pod)) > 0:
		return "its finalizer " + evacuation.Finalizers(pod)[0] + " would keep it in the API"
	}
	return ""
}

func inlineRefusal(pod *topology.Pod) string {
	switch {
	case len(pod.InlineDisks) > 0:
		return "it has an inline disk, which has no StorageClass to opt in with"
	case pod.WritesRemotely:
		return "it has an inline network or CSI volume that is not readOnly, and no detach stops writes to that"
	}
	return ""
}

func volumeRefusal(snapshot *topology.Snapshot, drivers []string, volume *topology.Volume) string {
	if volume == nil {
		return "is not bound"
	}
	profile := policy.ProfileOf(volume.Driver)
	shared := func(v *topology.Volume) bool { return !v.SingleNode || profile.AllowsSecondAttach(v.Attributes) }
	switch {
	case !disks.Served(drivers, volume.Driver):
		return "is not of a driver that csi-zonekeeper serves"
	case slices.ContainsFunc(snapshot.VolumesOf(volume.Disk), func(v *topology.Volume) bool { return !optsIn(snapshot, drivers, v) }):
		return "has a StorageClass without " + policy.FailoverKey + ": auto"
	case slices.ContainsFunc(snapshot.VolumesOf(volume.Disk), shared):
		return "can be attached to several nodes at once"
	case !profile.DetachIsFence():
		return "is of driver " + volume.Driver + ", whose detach is not known to stop a machine from writing"
	case profile.TakesOverByForce(volume.Attributes):
		return "is attached by force, without a detach"
	}
	return ""
}

func optsIn(snapshot *topology.Snapshot, drivers []string, volume *topology.Volume) bool {
	if volume == nil || !disks.Served(drivers, volume.Driver) {
		return false
	}
	failover := disks.Failover(snapshot, volume)
	return failover == policy.FailoverAuto || failover == policy.FailoverAutoAudit
}

// detachesFirst reports whether a pod must outlast the detach of its disks. Its owner may answer its deletion by starting
// a writer on another disk, which waits for no detach.
func detachesFirst(pod *topology.Pod) bool {
	owner := policy.OwnerProfileOfPod(pod)
	return owner.PromotesStandby || owner.Replacement == policy.ReplacementUnknown
}

func uniqueNames(list []topology.Disk) []v1.UniqueVolumeName {
	names := make([]v1.UniqueVolumeName, len(list))
	for i, disk := range list {
		names[i] = disks.UniqueName(disk)
	}
	return names
}
