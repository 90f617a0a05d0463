package diagnose

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/csi-zonekeeper/csi-zonekeeper/cmd/kubectl-zonekeeper/internal/inventory"
	"github.com/csi-zonekeeper/csi-zonekeeper/topology"
	"github.com/csi-zonekeeper/csi-zonekeeper/topology/evacuation"
)

// forcedDetachAfter is how long Kubernetes waits for a dead node to unmount a disk that no pod wants there.
const forcedDetachAfter = 6 * time.Minute

// disk is something that gets attached.
type disk struct {
	topology.Disk
	// volume is nil for a disk that a pod names inline, and for one whose PersistentVolume is not known.
	volume *topology.Volume
}

func (d disk) String() string {
	if d.volume == nil {
		return "disk " + d.Handle
	}
	return diskName(d.volume)
}

func (d disk) ref() ref {
	switch {
	case d.volume == nil:
		return ref{kind: "disk", name: d.Handle}
	case d.volume.Claim.Name == "":
		return volumeRef(d.volume)
	}
	return ref{"pvc", d.volume.Claim.Namespace, d.volume.Claim.Name}
}

func (c *Cluster) disksOf(pod *topology.Pod) []disk {
	var disks []disk
	for _, volume := range c.volumesOf(pod) {
		if c.attachable(volume.Driver) {
			disks = append(disks, disk{volume.Disk, volume})
		}
	}
	for _, inline := range pod.InlineDisks {
		disks = append(disks, disk{Disk: inline})
	}
	return disks
}

func (c *Cluster) diskOf(attachment *topology.Attachment) disk {
	if volume := c.snapshot.Volume(attachment.Volume); volume != nil {
		return disk{volume.Disk, volume}
	}
	return disk{Disk: topology.Disk{Driver: attachment.Driver, Handle: cmp.Or(attachment.Inline.Handle, attachment.Volume)}}
}

// attachedOn returns a pod's disks that have an attachment on a node.
func (c *Cluster) attachedOn(node string, pod *topology.Pod) []disk {
	return slices.DeleteFunc(c.disksOf(pod), func(d disk) bool { return c.attachmentOn(node, d) == nil })
}

func (c *Cluster) attachmentOn(node string, d disk) *topology.Attachment {
	for _, attachment := range c.snapshot.AttachmentsOf(d.Disk) {
		if attachment.Node == node {
			return attachment
		}
	}
	return nil
}

// holders returns the pods that want a disk on a node.
func (c *Cluster) holders(node string, d disk) []*topology.Pod {
	var pods []*topology.Pod
	for _, volume := range c.snapshot.VolumesOf(d.Disk) {
		pods = append(pods, c.usersOf(volume)...)
	}
	if d.volume == nil {
		pods = slices.DeleteFunc(sortedPods(c.snapshot.PodsOn(node)), func(p *topology.Pod) bool {
			return p.Finished || !slices.ContainsFunc(p.InlineDisks, d.Same)
		})
	}
	return slices.DeleteFunc(pods, func(p *topology.Pod) bool { return p.Node != node })
}

// heldElsewhere gives the causes of a Multi-Attach error: why a disk that a pod waits for is on another node.
func (c *Cluster) heldElsewhere(d disk, waiter *topology.Pod) []Finding {
	own := c.attachmentOn(waiter.Node, d)
	if own != nil && own.Attached {
		return nil
	}
	// Kubernetes does not count an inline disk's nodes, and leaves the refusal to the driver.
	if refused := own != nil && own.AttachError != nil; d.volume == nil && !refused || d.volume != nil && !d.volume.SingleNode {
		return nil
	}
	var findings []Finding
	for _, attachment := range sortedAttachments(c.snapshot.AttachmentsOf(d.Disk)) {
		if attachment.Node != waiter.Node && (attachment.Attached || attachment.Deleting()) {
			findings = append(findings, c.holding(attachment, waiter)...)
		}
	}
	return findings
}

// holding says why an attachment is still there. The waiter is a pod that needs its disk, or nil.
func (c *Cluster) holding(attachment *topology.Attachment, waiter *topology.Pod) []Finding {
	d, node := c.diskOf(attachment), c.snapshot.Node(attachment.Node)
	if attachment.Deleting() {
		return []Finding{c.detaching(attachment)}
	}
	holders := c.holders(attachment.Node, d)
	if !c.need(inventory.Node) || len(holders) == 0 && !c.seesUsers(d) {
		f := d.ref().finding(DiskInUse, Down,
			fmt.Sprintf("%s is still attached to %s, and the input does not show why.", capital(d.String()), attachment.Node))
		f.Outlook = Unknown
		return []Finding{f.with(each(holders, func(p *topology.Pod) string { return "Pod " + p.Name + " uses it there." })...)}
	}
	if len(holders) == 0 {
		return []Finding{c.abandoned(attachment, node, waiter)}
	}
	var findings []Finding
	for _, holder := range holders {
		if node != nil && node.Ready && !holder.Terminating {
			return c.inUse(d, holder, waiter)
		}
		held := fmt.Sprintf("%s is attached to %s, held by pod %s.", capital(d.String()), attachment.Node, holder.Name)
		for _, f := range c.keptOnNode(holder, node) {
			findings = append(findings, f.with(held))
		}
	}
	return findings
}

// seesUsers reports whether the pods that could use a disk are all known.
func (c *Cluster) seesUsers(d disk) bool {
	switch {
	case d.volume == nil:
		return c.need(inventory.Volume) && c.need(inventory.Pod)
	case !c.bound(d.volume):
		return true
	}
	return c.needIn(inventory.Pod, d.volume.Claim.Namespace) && c.needIn(inventory.Claim, d.volume.Claim.Namespace)
}

// keptOnNode says why a pod that should leave its node has not.
func (c *Cluster) keptOnNode(pod *topology.Pod, node *topology.Node) []Finding {
	switch {
	case node == nil:
		return c.onDeletedNode(pod)
	case !node.Ready:
		return c.keptOnDownNode(pod, node)
	}
	// A finalizer holds no disk: that is freed when the containers stop.
	f := c.underWay(PodTerminating, podRef(pod), c.pods[pod.Key()].DeletionTimestamp.Time, "Pod "+pod.Name+" is shutting down on "+node.Name+".")
	if left := c.pods[pod.Key()].DeletionTimestamp.Sub(c.inventory.Now); left > 0 {
		f = f.endsIn(left)
	}
	return []Finding{f.fix(c.describe(podRef(pod)))}
}

// abandoned looks at an attachment that no pod on its node wants.
func (c *Cluster) abandoned(attachment *topology.Attachment, node *topology.Node, waiter *topology.Pod) Finding {
	d := c.diskOf(attachment)
	var since time.Time
	if waiter != nil {
		since = waiter.Created
	}
	switch {
	case node != nil && node.Ready && c.mounted(node.Name, d.Disk):
		f := c.underWay(DiskNotUnmounted, d.ref(), since,
			fmt.Sprintf("%s is attached to %s. No pod there uses it, but the kubelet has not unmounted it.", capital(d.String()), node.Name))
		return f.with("Kubernetes never forces a detach from a Ready node.").
			fix(Step{Text: "If it lasts, look on " + node.Name + " for a process that keeps the mount busy, " +
				"and read the logs of the kubelet and the driver's node pod."})
	case evacuation.StateOf(node) == evacuation.Fenced:
		return c.failoverUnderWay(node).with(capital(d.String()) + " is still attached there, and no pod there uses it.")
	case node != nil && node.Ready:
		return c.underWay(DetachPending, d.ref(), since,
			fmt.Sprintf("%s is attached to %s. No pod there uses it, so Kubernetes is about to detach it.", capital(d.String()), node.Name))
	}
	f := stuck(AttachmentOnDeadNode, d.ref(), fmt.Sprintf("%s is still attached to %s, which %s. No pod there uses it.",
		capital(d.String()), c.located(attachment.Node), c.state(node)))
	f = c.forcedDetach(f.with("Kubernetes detaches it 6m after its last pod went, even if the machine is still writing."), waiter)
	if node == nil || node.Virtual() {
		return f.fix(Step{"Only once you know that the machine is off or gone, have the attacher detach it.", c.deleteAttachment(attachment)})
	}
	return f.fix(c.fenceSteps(node.Name)...)
}

// forcedDetach estimates Kubernetes' timer. Only a StatefulSet makes the new pod at the moment that the old one goes.
func (c *Cluster) forcedDetach(f Finding, waiter *topology.Pod) Finding {
	const disabled = "the controller manager may run with --disable-force-detach-on-timeout."
	if waiter == nil {
		f.Outlook = Waiting
		return f
	}
	left := forcedDetachAfter - c.inventory.Now.Sub(waiter.Created)
	switch exact := c.workloadOf(waiter).kind == kindStatefulSet; {
	case exact && left > -patience:
		return f.endsIn(left)
	case exact:
		return f.with("That time has passed, so " + disabled)
	case left > -patience:
		return f.endsIn(forcedDetachAfter).with("I cannot see when that was, so it may be sooner.")
	}
	f.Outlook = Unknown
	return f.with("I cannot see when that was. If it was over 6m ago, " + disabled)
}

// deleteAttachment returns no command for an attachment that was only inferred.
func (c *Cluster) deleteAttachment(attachment *topology.Attachment) string {
	if !c.inventory.Has(inventory.Attachment) {
		return ""
	}
	return c.on("delete", ref{kind: "volumeattachment", name: attachment.Name}, "")
}

// inUse looks at a single-node disk that a live pod holds and another waits for.
func (c *Cluster) inUse(d disk, holder, waiter *topology.Pod) []Finding {
	if waiter == nil {
		return nil
	}
	f := stuck(DiskInUse, d.ref(), fmt.Sprintf("%s serves one %s at a time, and pod %s on %s is using it.",
		capital(d.String()), c.unitOfSharing(d), holder.Name, holder.Node))
	w := c.workloadOf(waiter)
	switch {
	case w != c.workloadOf(holder):
		if d.volume != nil && disjoint(c.volumesOf(holder), c.volumesOf(waiter)) {
			f = f.with("Two PersistentVolumes name the same disk, " + d.Handle + ".")
		}
		f = f.fix(Step{Text: fmt.Sprintf("Stop %s, or give %s a claim of its own.", c.workloadOf(holder), w)})
		if c.unitOfSharing(d) == "node" {
			f = f.fix(c.rework(waiter, "Keep the two on one node, with podAffinity on kubernetes.io/hostname.")...)
		}
	case w.kind == kindDeployment && w.replicas() <= 1:
		f = f.with("The rolling update keeps the old pod until the new one is ready, and the new one waits for the old one's disk.").
			fix(c.recreateStrategy(w))
	default:
		f = f.with(fmt.Sprintf("The replicas of %s share the one claim.", w)).fix(c.oneReplica(w)...).fix(claimEach())
	}
	return []Finding{f}
}

func (c *Cluster) unitOfSharing(d disk) string {
	if d.volume != nil && onePod(c.claims[d.volume.Claim]) {
		return "pod"
	}
	return "node"
}

func onePod(claim *v1.PersistentVolumeClaim) bool {
	return claim != nil && slices.Contains(claim.Spec.AccessModes, v1.ReadWriteOncePod)
}

func (c *Cluster) recreateStrategy(w *workload) Step {
	return Step{"Stop the old pod before the new one starts.",
		c.patch(w.ref, "spec.strategy", map[string]any{"type": "Recreate", "rollingUpdate": nil})}
}

func (c *Cluster) oneReplica(w *workload) Fix {
	return Fix{{"Run one replica.", c.on("scale", w.ref, "--replicas=1")}}
}

func claimEach() Step {
	return Step{Text: "Give each replica its own claim, with a StatefulSet's volumeClaimTemplates, or use ReadWriteMany storage."}
}

// attaching looks at a disk that nothing else holds, on the node of the pod that waits for it.
func (c *Cluster) attaching(d disk, pod *topology.Pod) []Finding {
	attachment := c.attachmentOn(pod.Node, d)
	switch {
	case attachment == nil && !c.need(inventory.Attachment):
		return nil
	case attachment == nil:
		return []Finding{c.underWay(AttachPending, d.ref(), scheduledAt(c.pods[pod.Key()]),
			fmt.Sprintf("Kubernetes has not yet asked for %s to be attached to %s.", d, pod.Node)).fix(c.describe(podRef(pod)))}
	case attachment.Deleting():
		return []Finding{c.detaching(attachment).with("It must leave " + pod.Node + " before it is attached there again.")}
	case attachment.Attached:
		return nil
	case attachment.AttachError != nil:
		return []Finding{c.attachFailing(d, attachment, pod)}
	}
	return []Finding{c.awaitAttacher(c.underWay(AttachPending, d.ref(), attachment.Created,
		fmt.Sprintf("%s is being attached to %s.", capital(d.String()), pod.Node)), attachment)}
}

func (c *Cluster) attachFailing(d disk, attachment *topology.Attachment, pod *topology.Pod) Finding {
	failure := fmt.Sprintf("attaching it to %s fails: %s", c.located(attachment.Node), excerpt(attachment.AttachError.Message))
	if d.volume != nil && c.lacksAffinity(d.volume) && c.mayBeElsewhere(d.volume, attachment.Node) {
		f := stuck(PVNoAffinity, volumeRef(d.volume), fmt.Sprintf("PV %s (%s) has no node affinity, and %s", d.volume.Name, d, failure)).
			with("Without affinity the scheduler does not know the disk's zone. If the error is about something else, fix that first.")
		return f.fix(append(c.addAffinity(d.volume), c.reschedule(pod)...)...)
	}
	f := stuck(AttachFailing, d.ref(), fmt.Sprintf("%s cannot be used: %s", capital(d.String()), failure)).
		with("The attacher tries again, at least every 5m. That helps only if the cause passes.")
	if limit := c.overAttachLimit(attachment); limit != "" {
		f = f.with(limit)
	}
	if d.volume != nil && d.volume.Affinity == nil && !c.lacksAffinity(d.volume) {
		f = f.with("PV " + d.volume.Name + " has no node affinity: if its disk is tied to a zone, the scheduler does not know.")
	}
	return f.fix(Step{Text: "Fix what the error names, for disk " + d.Handle + " of driver " + d.Driver + "."})
}

func (c *Cluster) overAttachLimit(attachment *topology.Attachment) string {
	driver := c.snapshot.DriverOn(attachment.Node, attachment.Driver)
	if driver == nil || driver.Allocatable == nil || driver.Allocatable.Count == nil {
		return ""
	}
	attached := 0
	for _, other := range c.snapshot.AttachmentsOn(attachment.Node) {
		if other.Driver == attachment.Driver && other.Attached {
			attached++
		}
	}
	if attached < int(*driver.Allocatable.Count) {
		return ""
	}
	return fmt.Sprintf("%s already has %s, the driver's limit.", attachment.Node, count(attached, "disk"))
}

func (c *Cluster) detaching(attachment *topology.Attachment) Finding {
	d := c.diskOf(attachment)
	if attachment.DetachError == nil {
		return c.awaitAttacher(c.underWay(DetachPending, d.ref(), attachment.Deleted,
			fmt.Sprintf("%s is being detached from %s.", capital(d.String()), attachment.Node)), attachment)
	}
	f := stuck(DetachFailing, d.ref(), fmt.Sprintf("Detaching %s from %s has been failing for %s: %s",
		d, c.located(attachment.Node), c.age(attachment.Deleted), excerpt(attachment.DetachError.Message))).
		with("The attacher tries again, at least every 5m. That helps only if the cause passes.").
		fix(Step{Text: "Fix what the error names, or detach disk " + d.Handle + " in the cloud. The next try then succeeds."})
	if c.inventory.Has(inventory.Node) && c.snapshot.Node(attachment.Node) == nil {
		f = f.with("The node no longer exists.").fix(
			Step{Text: "Confirm in the cloud that the disk is attached to nothing. The next step skips the detach, and a disk on two machines is corrupted."},
			Step{"Drop the attachment.", c.patch(ref{kind: "volumeattachment", name: attachment.Name}, "metadata.finalizers", nil)})
	}
	return f
}

// awaitAttacher adds what is known of the attacher that has not answered.
func (c *Cluster) awaitAttacher(f Finding, attachment *topology.Attachment) Finding {
	if down := c.attachersDown(); down != "" {
		f.Severity, f.Outlook = Down, Stuck
		return f.with(down).fix(Step{Text: "Get the controller pod of " + attachment.Driver + " running on a healthy node, and run two replicas of it."})
	}
	if f.Outlook == Waiting {
		return f
	}
	return f.with("There is no error either, so the attacher may not be running.").
		fix(Step{Text: "Read the logs of csi-attacher, in the controller pod of " + attachment.Driver + "."})
}

func capital(text string) string { return strings.ToUpper(text[:1]) + text[1:] }
