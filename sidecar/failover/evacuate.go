package failover

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/klog/v2"

	"github.com/csi-zonekeeper/csi-zonekeeper/sidecar/observe"
	"github.com/csi-zonekeeper/csi-zonekeeper/topology"
	"github.com/csi-zonekeeper/csi-zonekeeper/topology/evacuation"
)

const (
	// callsAtOnce is per node.
	callsAtOnce = 32
	// confirmedFor is how long after the live reads a write may still start.
	confirmedFor = time.Second
	// attachTimeout is how long Kubernetes waits for an attachment that it has made, even if that has been deleted.
	attachTimeout = 2 * time.Minute
	// statusLag is how long a node's status may list a disk that Kubernetes is attaching anew.
	statusLag = 2 * time.Second
)

// progress is how far a fenced node's evacuation has come.
type progress struct {
	// began is when there was first something to move, and zero while there is nothing.
	began   time.Time
	started bool
	// again means that the node has been emptied before.
	again bool
	// active is when there last was something to move.
	active time.Time
	// deleted holds what we have deleted, which the cache may not show yet.
	deleted sets.Set[types.UID]
	// seen is when each attachment was first seen.
	seen map[types.UID]time.Time
	// retryAt is when to wake the attacher for each failing detach.
	retryAt map[types.UID]time.Time
	// claims are those of the pods that have left, until a replacement has a node.
	claims sets.Set[types.NamespacedName]
}

// step is one write.
type step struct {
	what    string
	subject klog.ObjectRef
	// detaches is the attachment that the step deletes, if it does.
	detaches *topology.Attachment
	write    func(context.Context) error
	done     func()
}

func (p *pass) evacuate(ctx context.Context) error {
	p.lookAgain(p.now.Add(fencedPeriod))
	pods, attachments := p.leaving()
	if pods+attachments == 0 {
		p.finish()
		return nil
	}
	if p.progress.began.IsZero() {
		p.progress = progress{
			began: p.now, again: !p.progress.active.IsZero(), claims: p.progress.claims.Clone(),
			deleted: sets.New[types.UID](), seen: map[types.UID]time.Time{}, retryAt: map[types.UID]time.Time{},
		}
	}
	p.progress.active = p.now
	p.followClaims()

	// Attachments go first: the cloud is the slowest part.
	steps := slices.Concat(p.attachmentSteps(), p.podSteps())
	if len(steps) == 0 && p.progress.started {
		return nil
	}
	live, err := p.witness(ctx, slices.ContainsFunc(steps, func(s step) bool { return s.detaches != nil }))
	if err != nil || !p.agrees(live) {
		return err
	}
	if !p.reached(p.pulse.silentAt(live.node)) {
		p.block(p.plan.Node, nodeAlive, "its kubelet has renewed its Lease in the last %s, so the machine may be running", leaseSilence)
		return nil
	}
	if !p.progress.started {
		p.progress.started = true
		p.emit(p.plan.Node, observe.FailoverStarted, "Moving %s and %s off the node%s", plural(pods, "pod"), plural(attachments, "disk"), p.staying())
	}
	return p.take(ctx, p.borneOut(steps, live))
}

func (p *pass) finish() {
	if p.progress.started {
		took := p.now.Sub(p.progress.began)
		p.Metrics.FailoverSeconds.Observe(took.Seconds())
		p.emit(p.plan.Node, observe.FailoverComplete, "Pods and disks left the node in %s%s", took.Round(time.Millisecond), p.staying())
	}
	p.progress = progress{active: p.progress.active, claims: p.progress.claims}
}

func (p *pass) followClaims() {
	for _, pod := range p.plan.Pods {
		for _, claim := range pod.Pod.Claims {
			if pod.Verdict != evacuation.Stays {
				p.progress.claims.Insert(types.NamespacedName{Namespace: pod.Pod.Namespace, Name: claim})
			}
		}
	}
}

func (p *pass) attachmentSteps() []step {
	var steps []step
	for _, planned := range p.plan.Attachments {
		attachment := planned.Attachment
		switch {
		case !planned.Goes:
		case !attachment.Deleting() && !p.progress.deleted.Has(attachment.UID):
			if p.settled(attachment) {
				steps = append(steps, p.deleteAttachment(attachment))
			}
		case attachment.Deleting() && attachment.DetachError != nil && p.reached(p.retryAt(attachment)):
			steps = append(steps, p.retryDetach(attachment))
		}
	}
	return steps
}

// awaited reports whether Kubernetes may still be waiting for an attachment. Deleting it then would stall every
// operation on its disk until attachTimeout, so it is left until the node's status shows that the wait is over.
// Kubernetes makes such an attachment anew if it misses one of ours before the old pod has gone.
func (p *pass) awaited(attachment *topology.Attachment) bool {
	return p.now.Sub(attachment.Created) < attachTimeout
}

// settled is what the cache can tell of that. borneOut does the rest.
func (p *pass) settled(attachment *topology.Attachment) bool {
	seen, known := p.progress.seen[attachment.UID]
	if !known {
		seen, p.progress.seen[attachment.UID] = p.now, p.now
	}
	original := !p.progress.again && seen.Equal(p.progress.began)
	return !p.awaited(attachment) || attachment.Attached && (original || p.reached(seen.Add(statusLag)))
}

func (p *pass) podSteps() []step {
	var steps []step
	for _, planned := range p.plan.Pods {
		pod := planned.Pod
		if planned.Verdict != evacuation.Stays && !pod.Forced && !p.progress.deleted.Has(pod.UID) && p.reached(p.deleteAt[pod.UID]) {
			steps = append(steps, p.deletePod(pod))
		}
	}
	return steps
}

func (p *pass) deleteAttachment(attachment *topology.Attachment) step {
	options := metav1.DeleteOptions{Preconditions: &metav1.Preconditions{UID: &attachment.UID}}
	return step{
		what: "delete VolumeAttachment", subject: klog.KRef("", attachment.Name), detaches: attachment,
		write: func(ctx context.Context) error {
			return p.Client.StorageV1().VolumeAttachments().Delete(ctx, attachment.Name, options)
		},
		done: func() { p.progress.deleted.Insert(attachment.UID) },
	}
}

// deletePod deletes only the very pod that was decided on: a pod can gain tolerations, and garbage collection can reach it.
func (p *pass) deletePod(pod *topology.Pod) step {
	options := metav1.DeleteOptions{
		GracePeriodSeconds: new(int64(0)),
		Preconditions:      &metav1.Preconditions{UID: &pod.UID, ResourceVersion: &pod.ResourceVersion},
	}
	return step{
		what: "force-delete pod", subject: klog.KRef(pod.Namespace, pod.Name),
		write: func(ctx context.Context) error {
			return p.Client.CoreV1().Pods(pod.Namespace).Delete(ctx, pod.Name, options)
		},
		done: func() { p.progress.deleted.Insert(pod.UID) },
	}
}

func (p *pass) retryAt(attachment *topology.Attachment) time.Time {
	if _, known := p.progress.retryAt[attachment.UID]; !known {
		// The attacher may be deep in its backoff already. Its clock may also be ahead of ours.
		waited := max(0, p.now.Sub(attachment.DetachError.Time.Time))
		p.progress.retryAt[attachment.UID] = p.now.Add(max(0, p.DetachRetryMax-waited))
	}
	return p.progress.retryAt[attachment.UID]
}

func (p *pass) retryDetach(attachment *topology.Attachment) step {
	return step{
		what: "retry the detach of VolumeAttachment", subject: klog.KRef("", attachment.Name),
		write: func(ctx context.Context) error { return wake(ctx, p.Client, attachment) },
		done: func() {
			p.progress.retryAt[attachment.UID] = p.now.Add(p.DetachRetryMax)
			p.lookAgain(p.progress.retryAt[attachment.UID])
		},
	}
}

// borneOut drops the detaches that the live reads stand against: a pod that the cache lacks, or an unfinished attach.
func (p *pass) borneOut(steps []step, live witness) []step {
	goes := sets.New[types.UID]()
	p.Cluster.View(func(s *topology.Snapshot) {
		for _, planned := range evacuation.Decide(s, p.Drivers, p.plan.Node, live.pods).Attachments {
			if a := planned.Attachment; planned.Goes && (!p.awaited(a) || live.node == nil || listed(live.node, s.DiskOf(a))) {
				goes.Insert(a.UID)
			}
		}
	})
	return slices.DeleteFunc(steps, func(s step) bool { return s.detaches != nil && !goes.Has(s.detaches.UID) })
}

func listed(node *v1.Node, disk topology.Disk) bool {
	name := v1.UniqueVolumeName("kubernetes.io/csi/" + disk.Driver + "^" + disk.Handle)
	return slices.ContainsFunc(node.Status.VolumesAttached, func(v v1.AttachedVolume) bool { return v.Name == name })
}

// take carries steps out, for as long as the live reads are fresh and the node is as it was.
func (p *pass) take(ctx context.Context, steps []step) error {
	logger := klog.FromContext(ctx).WithValues("node", p.name, "dryRun", p.DryRun)
	stale := time.Now().Add(confirmedFor)
	tried, errs := make([]bool, len(steps)), make([]error, len(steps))
	workqueue.ParallelizeUntil(ctx, callsAtOnce, len(steps), func(i int) {
		if tried[i] = time.Now().Before(stale) && p.current(); tried[i] && !p.DryRun {
			ctx, cancel := context.WithTimeout(ctx, callTimeout)
			defer cancel()
			errs[i] = steps[i].write(ctx)
		}
	})
	var failure error
	for i, s := range steps {
		switch err := errs[i]; {
		case !tried[i]:
			p.lookAgain(p.now)
		case err == nil:
			logger.Info("Failover step", "step", s.what, "object", s.subject)
			s.done()
		case apierrors.IsNotFound(err):
			s.done()
		case apierrors.IsConflict(err):
			// The cache is behind, and its next change brings another pass.
		default:
			failure = cmp.Or(failure, fmt.Errorf("cannot %s %s: %w", s.what, s.subject, err))
		}
	}
	if failure != nil {
		p.block(p.plan.Node, apiError, "%v", failure)
	}
	return failure
}
