package fencing

import (
	"slices"

	v1 "k8s.io/api/core/v1"

	"github.com/csi-zonekeeper/csi-zonekeeper/internal/english"
	"github.com/csi-zonekeeper/csi-zonekeeper/topology"
	"github.com/csi-zonekeeper/csi-zonekeeper/topology/disks"
	"github.com/csi-zonekeeper/csi-zonekeeper/topology/evacuation"
)

// Leftovers is what must go from a node that has returned before it takes pods again.
type Leftovers struct {
	// Pods are Terminating, and have volumes.
	Pods []*topology.Pod
	// Attachments are being deleted, or no pod uses them.
	Attachments []*topology.Attachment
	// Unnoticed are disks that have left, and that Kubernetes still takes for attached. Without the taint it may notice only
	// a minute later, and a pod that got such a disk back would wait until then.
	Unnoticed []v1.UniqueVolumeName
	// Mounts are of disks that have left. A pod that got such a disk back would run on the stale mount.
	Mounts []v1.UniqueVolumeName
	// Unreported names the drivers that may have such mounts although the node reports none. A kubelet that has restarted
	// does not report the mounts that it finds, but ends them as soon as the driver's node plugin runs.
	Unreported []string
}

// LeftoversOn returns a node's leftovers. The node may be fresher than the snapshot.
func LeftoversOn(snapshot *topology.Snapshot, node *topology.Node) (left Leftovers) {
	left.Pods, left.Attachments = evacuation.Leftovers(snapshot, node)
	attached := attachedTo(snapshot, node.Name)
	for _, name := range node.VolumesAttached {
		if attached[name] == nil && len(snapshot.VolumesOf(disks.Named(name))) > 0 {
			left.Unnoticed = append(left.Unnoticed, name)
		}
	}
	for _, name := range node.VolumesInUse {
		if !slices.Contains(node.VolumesAttached, name) {
			left.Mounts = append(left.Mounts, name)
		}
	}
	record := storedFenceRecord(node)
	if rebooted := node.BootID != record.BootID; rebooted || len(left.Mounts) > 0 {
		return left
	}
	for _, driver := range record.Mounted {
		if snapshot.DriverOn(node.Name, driver) == nil {
			left.Unreported = append(left.Unreported, driver)
		}
	}
	return left
}

// Clean reports whether there are none.
func (l Leftovers) Clean() bool { return !l.StillLeaving() && len(l.Mounts)+len(l.Unreported) == 0 }

// StillLeaving reports whether Kubernetes has yet to be done with some pods or disks.
func (l Leftovers) StillLeaving() bool { return len(l.Pods)+len(l.Attachments)+len(l.Unnoticed) > 0 }

// NeedNodePlugin reports whether only mounts are left. The kubelet cannot unmount without the driver's node plugin, which
// the out-of-service taint may have evicted and keeps away. The way out is to swap the taint for a cordon, which only
// DaemonSets pass, and to lift that once the node is clean.
func (l Leftovers) NeedNodePlugin() bool { return !l.StillLeaving() && !l.Clean() }

// String names the first few.
func (l Leftovers) String() string {
	var names []string
	for _, attachment := range l.Attachments {
		names = append(names, "VolumeAttachment "+attachment.Name)
	}
	for _, pod := range l.Pods {
		names = append(names, "pod "+pod.Key().String())
	}
	for _, disk := range l.Unnoticed {
		names = append(names, "the status entry of "+string(disk))
	}
	for _, mount := range l.Mounts {
		names = append(names, "the mount of "+string(mount))
	}
	for _, driver := range l.Unreported {
		names = append(names, "whatever "+driver+" had mounted")
	}
	return english.List(names)
}
