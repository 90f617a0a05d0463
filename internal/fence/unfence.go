package fence

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/csi-zonekeeper/csi-zonekeeper/internal/english"
	"github.com/csi-zonekeeper/csi-zonekeeper/topology"
	"github.com/csi-zonekeeper/csi-zonekeeper/topology/fencing"
)

// Unfence is how to give nodes back.
type Unfence struct {
	// Snapshot has the nodes' pods and VolumeAttachments.
	Snapshot *topology.Snapshot
	// Cordon swaps the taint for a cordon where stale mounts are left, so that the driver's node plugin can return.
	Cordon bool
	// Reread returns a new Snapshot, for a node that waits for a node plugin to register.
	Reread func() (*topology.Snapshot, error)
	// Timeout is how long to wait for those mounts to go.
	Timeout time.Duration
	// Command returns the unfence command for a node, with more flags.
	Command func(node string, flags ...string) string
}

// program is the value of fencing.CordonedAnnotation.
const program = "kubectl-zonekeeper"

// Remove lets each node that is clean take pods again, and says what is left on the others.
func (f *Fence) Remove(ctx context.Context, how Unfence) error {
	var (
		errs     []error
		cordoned []*node
	)
	for _, n := range f.nodes {
		if n.deleted {
			errs = append(errs, fmt.Errorf("node %q is deleted, so it has no taint to remove", n.Name))
			continue
		}
		if _, unattended := fencing.RecordOf(trim(n.Node)); unattended {
			f.say("%s keeps the %s taint. csi-zonekeeper removes it once the node has rebooted or has no stale mount.",
				n.Name, fencing.UnresponsiveKey)
		}
		if !slices.ContainsFunc(n.Spec.Taints, fencing.IsOutOfService) && n.Annotations[fencing.CordonedAnnotation] == "" {
			f.say("%s has no out-of-service taint.", n.Name)
			continue
		}
		if record, found := RecordOf(n.Node); found {
			f.say("%s was fenced %s.", n.Name, record)
		}
		left, err := f.release(ctx, n, how)
		switch {
		case err != nil:
			errs = append(errs, err)
		case !left.Clean():
			f.say("Waiting for the kubelet of %s to remove %s.", n.Name, left)
			cordoned = append(cordoned, n)
		}
	}
	deadline := time.Now().Add(how.Timeout)
	for _, n := range cordoned {
		errs = append(errs, f.awaitClean(ctx, n, how, deadline))
	}
	return errors.Join(errs...)
}

func (f *Fence) awaitClean(ctx context.Context, n *node, how Unfence, deadline time.Time) error {
	for {
		left, err := f.release(ctx, n, how)
		if err != nil || left.Clean() {
			return err
		}
		if !time.Now().Before(deadline) {
			return fmt.Errorf("%s stays cordoned, since it still has %s. See that the driver's node plugin runs there, or reboot it. Then run: %s",
				n.Name, left, how.Command(n.Name))
		}
		if err := pause(ctx, time.Second); err != nil {
			return fmt.Errorf("%s stays cordoned: %w. To go on, run: %s", n.Name, err, how.Command(n.Name))
		}
		if len(left.Unreported)+len(left.Unnoticed) > 0 {
			how.Snapshot, err = how.Reread()
		}
		if err != nil {
			return err
		}
	}
}

// release takes the next step on one node. It returns the leftovers of a node that stays cordoned for them.
func (f *Fence) release(ctx context.Context, n *node, how Unfence) (fencing.Leftovers, error) {
	// A person may end any fence, the sidecar's too.
	unfencer := fencing.Unfencer{Name: program, Removes: fencing.IsOutOfService, Uncordons: true, MayCordon: how.Cordon}
	var step fencing.UnfenceStep
	err := f.update(ctx, n, nil, func(node *topology.Node) (*fencing.Write, error) {
		step = unfencer.Step(how.Snapshot, node)
		if step.Write == nil && slices.ContainsFunc(node.Taints, fencing.IsOutOfService) {
			return nil, how.refusal(node, step.Left)
		}
		return step.Write, nil
	})
	if err == nil {
		f.report(trim(n.Node), step)
	}
	return step.Left, err
}

func (f *Fence) report(after *topology.Node, step fencing.UnfenceStep) {
	if step.Cordons {
		f.say("Cordoned %s, so that only DaemonSets return to it.", after.Name)
	}
	if step.Untaints {
		f.say("Removed the out-of-service taint from %s.", after.Name)
	}
	switch {
	case !step.Left.Clean():
	case step.Uncordons:
		f.say("%s is clean. Uncordoned it.", after.Name)
	case after.Cordoned:
		f.say("%s is clean. It keeps its cordon, which unfence did not add.", after.Name)
	case !after.Ready:
		f.say("It is not Ready, and takes no pods until it is.")
	}
}

func (how Unfence) refusal(node *topology.Node, left fencing.Leftovers) error {
	switch {
	case left.StillLeaving():
		var lines []string
		for _, attachment := range left.Attachments {
			lines = append(lines, describe(how.Snapshot, attachment))
		}
		for _, disk := range left.Unnoticed {
			lines = append(lines, "Kubernetes has yet to notice that "+string(disk)+" has left, so try again in a moment")
		}
		for _, pod := range left.Pods {
			lines = append(lines, "pod "+pod.Key().String()+" is still Terminating")
		}
		return fmt.Errorf("refusing to unfence %s, which still has attachments or pods from before:\n  %s",
			node.Name, strings.Join(lines, "\n  "))
	case !node.Ready:
		return fmt.Errorf("refusing to unfence %s: it is not Ready, and when it last reported it had %s. "+
			"A pod that got such a disk back could run on the stale mount. Boot the machine, and try again once it is Ready", node.Name, left)
	}
	return fmt.Errorf("refusing to unfence %s: it still has %s. A pod that got such a disk back would run on the stale mount.\n"+
		"Reboot the machine, or wait for its kubelet to unmount the disk, and try again.\n"+
		"The kubelet needs the driver's node plugin for that. "+
		"If the taint keeps the plugin away, swap it for a cordon until the node is clean:\n  %s",
		node.Name, left, how.Command(node.Name, "--cordon"))
}

// describe says what a leftover attachment is waiting for.
func describe(snapshot *topology.Snapshot, attachment *topology.Attachment) string {
	subject := "VolumeAttachment " + attachment.Name
	var users []*topology.Pod
	if volume := snapshot.Volume(attachment.Volume); volume != nil && snapshot.Claim(volume.Claim) != nil {
		subject = "the disk of PVC " + volume.Claim.String()
		users = slices.DeleteFunc(slices.Clone(snapshot.PodsUsing(snapshot.Claim(volume.Claim))), func(p *topology.Pod) bool {
			return p.Node != attachment.Node || p.Finished
		})
	}
	switch {
	case attachment.DetachError != nil:
		return fmt.Sprintf("%s fails to detach: %s", subject, english.Shorten(attachment.DetachError.Message, 300))
	case attachment.Deleting():
		return subject + " is still being detached"
	case len(users) > 0:
		return subject + " is still attached for pod " + users[0].Key().String() + ": delete that pod to let it go"
	}
	return subject + " is still attached, and Kubernetes should detach it shortly"
}
