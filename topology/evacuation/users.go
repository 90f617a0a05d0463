package evacuation

import (
	"cmp"
	"path"
	"slices"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/csi-translation-lib/plugins"

	"github.com/csi-zonekeeper/csi-zonekeeper/topology"
	"github.com/csi-zonekeeper/csi-zonekeeper/topology/policy"
)

// view is a snapshot, and which of its drivers are ours.
type view struct {
	snapshot *topology.Snapshot
	drivers  []string
}

func (v view) serves(driver string) bool {
	return driver != "" && (len(v.drivers) == 0 || slices.Contains(v.drivers, driver))
}

// user is a pod with its volumes looked up.
type user struct {
	*topology.Pod
	disks []topology.Disk
	// ours means that one of the disks is of our drivers.
	ours bool
	// unknown names the claims that lead to no PersistentVolume.
	unknown []string
	// offClass names a class of its volumes, of any driver, that has failover off.
	offClass  string
	tolerates bool
}

func (v view) userOf(pod *topology.Pod) user {
	u := user{Pod: pod, disks: slices.Clone(pod.InlineDisks)}
	for _, name := range pod.Claims {
		var volume *topology.Volume
		if claim := v.snapshot.Claim(types.NamespacedName{Namespace: pod.Namespace, Name: name}); claim != nil {
			volume = v.snapshot.Volume(claim.Volume)
		}
		switch {
		case volume == nil:
			u.unknown = append(u.unknown, name)
		case volume.Driver != "":
			u.disks = append(u.disks, volume.Disk)
		case isOff(v.snapshot, volume):
			u.offClass = volume.Class
		}
	}
	for _, disk := range u.disks {
		u.ours = u.ours || v.serves(disk.Driver)
		u.offClass = cmp.Or(u.offClass, offClass(v.snapshot, disk))
	}
	return u
}

func (u user) stays() bool {
	return u.tolerates || u.offClass != "" || len(u.unknown) > 0 || u.returns()
}

// returns reports whether the pod's replacement would bypass the scheduler, and so the taint.
func (u user) returns() bool { return u.NodeNamed && u.Owner != "" }

func (u user) whyStays() []Reason {
	var reasons []Reason
	if u.offClass != "" {
		reasons = append(reasons, because(FailoverOff, "StorageClass %s has failover off, which leaves it to Kubernetes", u.offClass))
	}
	if u.tolerates {
		reasons = append(reasons, because(Toleration, "it tolerates the out-of-service taint; delete it to move it"))
	}
	if u.returns() {
		reasons = append(reasons, because(NodeName, "its template sets nodeName, so a replacement would land on the same node; remove that from the template"))
	}
	for _, claim := range u.unknown {
		reasons = append(reasons, because(UnknownVolume, "its claim %s leads to no known PersistentVolume, which leaves it to Kubernetes", claim))
	}
	return reasons
}

func (u user) uses(disk topology.Disk) bool {
	return slices.ContainsFunc(u.disks, func(d topology.Disk) bool { return mayBeOne(d, disk) })
}

// mayUse reports whether an unknown claim could lead to a volume's disk. Through a second PersistentVolume it could
// lead to any. That is supposed only of a pod that asks to stay, or one broken pod would hold up its whole node.
func (u user) mayUse(volume *topology.Volume) bool {
	switch {
	case len(u.unknown) == 0:
		return false
	case u.tolerates:
		return true
	case volume == nil:
		return false
	}
	return volume.Claim.Name == "" || volume.Claim.Namespace == u.Namespace && slices.Contains(u.unknown, volume.Claim.Name)
}

// mayBeOne also allows for the handles of in-tree GCE disks, which leave out the project and often the zone.
func mayBeOne(a, b topology.Disk) bool {
	gce := a.Driver == plugins.GCEPDDriverName && b.Driver == a.Driver
	return a.Same(b) || gce && path.Base(a.Handle) == path.Base(b.Handle)
}

// offClass names a class that has failover off, among those of the disk's PersistentVolumes.
func offClass(snapshot *topology.Snapshot, disk topology.Disk) string {
	for _, volume := range snapshot.VolumesOf(disk) {
		if isOff(snapshot, volume) {
			return volume.Class
		}
	}
	return ""
}

func isOff(snapshot *topology.Snapshot, volume *topology.Volume) bool {
	// A bad key refuses only creates, and the policy that comes with the error is usable.
	p, _ := policy.Of(snapshot.Class(volume.Class), "")
	return p.Failover == policy.FailoverOff
}

// Detaching returns the attachments that a single-node disk must lose before it is attached to the node that its
// driver calls nodeID. There are none for a disk that is left to Kubernetes.
func Detaching(snapshot *topology.Snapshot, disk topology.Disk, nodeID string) []*topology.Attachment {
	detaching := slices.DeleteFunc(snapshot.AttachmentsOf(disk), func(a *topology.Attachment) bool {
		return !a.Deleting() || nodeID != "" && NodeID(snapshot, a) == nodeID
	})
	if len(detaching) == 0 || offClass(snapshot, disk) != "" {
		return nil
	}
	return detaching
}

// NodeID returns the driver's name for an attachment's node, or nothing if that is unknown.
func NodeID(snapshot *topology.Snapshot, attachment *topology.Attachment) string {
	if registered := snapshot.DriverOn(attachment.Node, attachment.Driver); registered != nil && attachment.NodeID == "" {
		return registered.NodeID
	}
	return attachment.NodeID
}

// Leftovers names what must go from a node that has come back before its taint may: pods with volumes that are being
// deleted, and attachments, of any driver, that are being deleted or that no pod there uses.
func Leftovers(snapshot *topology.Snapshot, node string) []string {
	v := view{snapshot: snapshot}
	var (
		left  []string
		users []user
	)
	for _, pod := range snapshot.PodsOn(node) {
		switch {
		case len(pod.Claims)+len(pod.InlineDisks) == 0:
		case pod.Terminating:
			left = append(left, "pod "+pod.Key().String())
		case !pod.Finished:
			users = append(users, v.userOf(pod))
		}
	}
	for _, attachment := range snapshot.AttachmentsOn(node) {
		disk := snapshot.DiskOf(attachment)
		if attachment.Deleting() || !slices.ContainsFunc(users, func(u user) bool { return u.uses(disk) }) {
			left = append(left, "VolumeAttachment "+attachment.Name)
		}
	}
	slices.Sort(left)
	return left
}
