package evacuation

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	batchv1 "k8s.io/api/batch/v1"

	"github.com/csi-zonekeeper/csi-zonekeeper/topology"
	"github.com/csi-zonekeeper/csi-zonekeeper/topology/disks"
	"github.com/csi-zonekeeper/csi-zonekeeper/topology/policy"
)

// Verdict is what becomes of a pod.
type Verdict string

// The verdicts. A pod is deleted unless it Stays.
const (
	// Moves has nothing in its way.
	Moves Verdict = "moves"
	// Stays is not touched, and neither are its disks.
	Stays Verdict = "stays"
	// Blocked has a replacement that cannot start until its reasons are dealt with.
	Blocked Verdict = "blocked"
	// Nowhere has no node that can run its replacement.
	Nowhere Verdict = "nowhere"
)

// Cause is a kind of Reason. It is also a metric label.
type Cause string

// The causes.
const (
	// Toleration keeps a pod, and its disks, until something else deletes it.
	Toleration Cause = "toleration"
	// FailoverOff leaves a class's volumes, and their pods, to Kubernetes.
	FailoverOff Cause = "failover-off"
	// UnknownVolume is a claim or PersistentVolume that the snapshot lacks, and so might ask for anything.
	UnknownVolume Cause = "unknown-volume"
	// SharedDisk is a single-node disk that stays for another pod's sake.
	SharedDisk Cause = "shared-disk"
	// Finalizer keeps a deleted pod in the API, which blocks a replacement of the same name.
	Finalizer Cause = "finalizer"
	// DetachFailing is an error from the driver.
	DetachFailing Cause = "detach-failing"
	// NodeName is a controller's pod that names its node or is tied to it, so that a replacement could run nowhere else.
	NodeName Cause = "node-name"
	// Ordered is a pod that its StatefulSet may not make again until an earlier one is Ready.
	Ordered Cause = "ordered"
	// NoNode goes with Nowhere.
	NoNode Cause = "no-node"
	// NoOwner is a pod that nothing makes again. It stays unless Kubernetes evicts it, and then its disks are freed.
	NoOwner Cause = "no-owner"
)

// Reason is one thing in the way.
type Reason struct {
	Cause Cause
	// Message is a clause about the pod or attachment, such as "it tolerates the out-of-service taint".
	Message string
}

func because(cause Cause, format string, args ...any) Reason {
	return Reason{cause, fmt.Sprintf(format, args...)}
}

// Plan is what happens to a node once it is fenced. It stays valid when the snapshot changes.
type Plan struct {
	// Node has only a name if State is Missing.
	Node  *topology.Node
	State State
	// Pods are those that use a disk of our drivers, or may, by namespace and name.
	Pods []PodPlan
	// Attachments are those of our drivers, by name.
	Attachments []AttachmentPlan
}

// PodPlan is what happens to one pod.
type PodPlan struct {
	Pod     *topology.Pod
	Verdict Verdict
	Reasons []Reason
	// To is where the replacement would most likely run. Only Loss.Outcome sets it.
	To *topology.Node
}

// AttachmentPlan is what happens to one VolumeAttachment.
type AttachmentPlan struct {
	Attachment *topology.Attachment
	// Goes means that the attachment is to be deleted, or is being.
	Goes bool
	// Reasons say why it stays or, if it goes, why its detach fails.
	Reasons []Reason
	// Users are the node's pods that use the disk, if it goes.
	Users []*topology.Pod
}

// Decide says what leaves a node, supposing that it is fenced: the caller must check State. The pods are the node's,
// from the snapshot or fresher. No drivers means every CSI driver. It looks at no other node, so no verdict is Nowhere.
func Decide(snapshot *topology.Snapshot, drivers []string, node *topology.Node, pods []*topology.Pod) Plan {
	d := decision{view: view{snapshot, drivers}, node: node}
	fencedWithoutEviction, deleted := Tainted(node) && !evicts(node), snapshot.Node(node.Name) == nil
	movesToo := func(earlier *topology.Pod) bool { return earlier.Node == node.Name && earlier.ContainersReady }
	for _, pod := range slices.SortedFunc(slices.Values(pods), topology.ComparePods) {
		// A finished pod has let go of its disks, and is kept as a record.
		if u := d.userOf(pod); (!pod.Finished || pod.Terminating) && (u.ours || len(u.unknown) > 0) {
			u.tolerates = !pod.Terminating && tolerates(pod, node)
			// If its machine came back, or a successor took the deleted Node's name, Kubernetes alone would run the pod again.
			if !pod.Terminating && (fencedWithoutEviction || deleted) {
				u.bare, u.behind = !Replaced(pod), DownPredecessor(snapshot, pod, movesToo)
				u.tied = fencedWithoutEviction && snapshot.TiedTo(pod, node)
			}
			d.users = append(d.users, u)
			if u.stays() {
				d.staying = append(d.staying, u)
			}
		}
	}

	plan := Plan{Node: node, State: StateOf(node)}
	for _, attachment := range snapshot.AttachmentsOn(node.Name) {
		if disks.Served(drivers, attachment.Driver) {
			plan.Attachments = append(plan.Attachments, d.decideAttachment(attachment))
		}
	}
	slices.SortFunc(plan.Attachments, func(a, b AttachmentPlan) int { return strings.Compare(a.Attachment.Name, b.Attachment.Name) })
	for _, u := range d.users {
		plan.Pods = append(plan.Pods, d.decidePod(u))
	}
	return plan
}

type decision struct {
	view
	node           *topology.Node
	users, staying []user
	// troubled are the disks whose attachment stays or fails to go.
	troubled []troubledDisk
}

type troubledDisk struct {
	topology.Disk
	// reason is what the disk means for a pod that leaves.
	reason Reason
}

func (d *decision) decideAttachment(attachment *topology.Attachment) AttachmentPlan {
	disk, volume := d.snapshot.DiskOf(attachment), d.snapshot.Volume(attachment.Volume)
	if disk == (topology.Disk{}) {
		return AttachmentPlan{Attachment: attachment, Reasons: []Reason{
			because(UnknownVolume, "its PersistentVolume %s is not known", attachment.Volume),
		}}
	}
	name := cmp.Or(attachment.Volume, disk.Handle)
	if kept := d.keptBy(disk, volume); len(kept) > 0 {
		if volume == nil || volume.SingleNode {
			d.troubled = append(d.troubled, troubledDisk{disk, because(SharedDisk, "volume %s stays, as %s", name, kept[0].Message)})
		}
		return AttachmentPlan{Attachment: attachment, Reasons: kept}
	}
	plan := AttachmentPlan{Attachment: attachment, Goes: true}
	for _, u := range d.users {
		if u.uses(disk) {
			plan.Users = append(plan.Users, u.Pod)
		}
	}
	if attachment.Deleting() && attachment.DetachError != nil {
		failing := because(DetachFailing, "volume %s fails to detach: %s", name, attachment.DetachError.Message)
		plan.Reasons = []Reason{failing}
		if volume == nil || volume.SingleNode {
			d.troubled = append(d.troubled, troubledDisk{disk, failing})
		}
	}
	return plan
}

// keptBy returns why a disk must stay attached. The volume is nil for an inline disk.
func (d *decision) keptBy(disk topology.Disk, volume *topology.Volume) []Reason {
	var reasons []Reason
	if class := offClass(d.snapshot, disk); class != "" {
		reasons = append(reasons, because(FailoverOff, "StorageClass %s has failover off", class))
	}
	for _, u := range d.staying {
		switch {
		case u.uses(disk):
			reasons = append(reasons, because(u.whyStays()[0].Cause, "pod %s uses it and stays", u.Key()))
		case u.mayUse(volume):
			reasons = append(reasons, because(UnknownVolume, "pod %s stays and may use it, through PVC %s", u.Key(), u.unknown[0]))
		}
	}
	return reasons
}

func (d *decision) decidePod(u user) PodPlan {
	if u.stays() {
		return PodPlan{Pod: u.Pod, Verdict: Stays, Reasons: u.whyStays()}
	}
	plan := PodPlan{Pod: u.Pod, Verdict: Moves}
	if finalizers := Finalizers(u.Pod); len(finalizers) > 0 {
		if NameReused(u.Pod) {
			plan.Verdict = Blocked
		}
		plan.Reasons = append(plan.Reasons, because(Finalizer,
			"it cannot be deleted until its finalizer %s is removed", strings.Join(finalizers, ", ")))
	}
	for _, disk := range d.troubled {
		if u.uses(disk.Disk) {
			plan.Verdict, plan.Reasons = Blocked, append(plan.Reasons, disk.reason)
		}
	}
	if !u.Owner.Exists() {
		plan.Reasons = append(plan.Reasons, because(NoOwner, "it has no controller, so it must be created again by hand"))
	}
	return plan
}

// Finalizers returns those that keep a deleted pod in the API. The Job controller removes its own at once.
func Finalizers(pod *topology.Pod) []string {
	return slices.DeleteFunc(slices.Clone(pod.Finalizers), func(f string) bool { return f == batchv1.JobTrackingFinalizer })
}

// Replaced reports whether a controller makes a pod anew, on any node, once it is deleted.
func Replaced(pod *topology.Pod) bool {
	return policy.OwnerProfileOfPod(pod).Replacement != policy.NeverReplaced
}
