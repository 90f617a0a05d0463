package failover

import (
	"cmp"
	"context"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/csi-zonekeeper/csi-zonekeeper/topology"
	"github.com/csi-zonekeeper/csi-zonekeeper/topology/evacuation"
)

const (
	// fencedPeriod and watchedPeriod are how often a fenced node, and any other that has a record, are looked at.
	fencedPeriod  = 2 * time.Second
	watchedPeriod = 10 * time.Second
)

// record is what is remembered of a node for as long as its UID and state stay the same. Losing it costs only time.
type record struct {
	uid   types.UID
	state evacuation.State
	// wasVirtual outlasts the Node.
	wasVirtual bool
	pulse      pulse
	// signalled is when a fencing signal was first seen.
	signalled time.Time
	// presumed means that the Node is deleted, and taken to be fenced.
	presumed bool
	progress progress
	// said holds when each Event was last written, and shown the causes that have a gauge.
	said  map[remark]time.Time
	shown sets.Set[evacuation.Cause]
}

// pass is one look at a node.
type pass struct {
	*controller
	*record
	name string
	now  time.Time
	// plan has no pods or attachments for a healthy node.
	plan evacuation.Plan
	// deleteAt is when each pod that leaves a fenced node may be deleted.
	deleteAt map[types.UID]time.Time
	blocks   []block
	// next is when to look again, or zero.
	next time.Time
}

func (c *controller) newPass(name string) *pass {
	p := &pass{controller: c, name: name, now: time.Now(), deleteAt: map[types.UID]time.Time{}}
	c.Cluster.View(func(s *topology.Snapshot) {
		node := s.Node(name)
		state := evacuation.StateOf(node)
		p.plan.Node = cmp.Or(node, &topology.Node{Name: name})
		if state != evacuation.Healthy {
			p.plan = evacuation.Decide(s, c.Drivers, p.plan.Node, s.PodsOn(name))
		}
		p.plan.State = state
		c.showOldestDetach(s, name)

		c.lock.Lock()
		defer c.lock.Unlock()
		p.record = c.recordOf(p.plan)
		// The snapshot may be ahead of the handler.
		c.evictions.Observe(s, name, p.now)
		for _, pod := range p.plan.Pods {
			if pod.Verdict != evacuation.Stays && (state == evacuation.Fenced || state == evacuation.Missing) {
				p.deleteAt[pod.Pod.UID] = c.evictions.DeleteAt(s, pod.Pod, p.now)
			}
		}
	})
	return p
}

// recordOf needs the lock held.
func (c *controller) recordOf(plan evacuation.Plan) *record {
	name := plan.Node.Name
	last := c.records[name]
	if last != nil && last.uid == plan.Node.UID && last.state == plan.State {
		return last
	}
	r := &record{uid: plan.Node.UID, state: plan.State, said: map[remark]time.Time{}}
	if last != nil {
		r.shown, r.wasVirtual = last.shown, last.state == evacuation.Virtual
		if last.uid == r.uid && last.state == evacuation.Unfenced {
			r.pulse = last.pulse
		}
	}
	c.records[name] = r
	c.admitted.Delete(name)
	return r
}

func (p *pass) run(ctx context.Context) error {
	var err error
	switch p.state {
	case evacuation.Fenced:
		if err = p.evacuate(ctx); err == nil {
			err = p.completeFence(ctx)
		}
	case evacuation.Missing:
		if err = p.presumeFenced(ctx); err == nil && p.presumed {
			err = p.evacuate(ctx)
		}
	case evacuation.Unfenced:
		err = p.fence(ctx)
	case evacuation.TaintedReady, evacuation.Healthy:
		err = p.unfence(ctx)
	case evacuation.Virtual:
	}
	if ctx.Err() != nil {
		return ctx.Err()
	}
	p.report()

	if p.state == evacuation.Healthy || p.state == evacuation.Missing && !p.holdsAnything() && !p.stillCounts() {
		p.lock.Lock()
		defer p.lock.Unlock()
		delete(p.records, p.name)
		p.admitted.Delete(p.name)
	} else {
		p.lookAgain(p.now.Add(watchedPeriod))
	}
	return err
}

func (p *pass) lookAgain(at time.Time) {
	if p.next.IsZero() || at.Before(p.next) {
		p.next = at
	}
}

// reached reports whether a time has come, and if not sees to a pass at that time.
func (p *pass) reached(at time.Time) bool {
	if at.After(p.now) {
		p.lookAgain(at)
		return false
	}
	return true
}

func (p *pass) holdsAnything() bool { return len(p.plan.Pods)+len(p.plan.Attachments) > 0 }

// leaving counts what has yet to go.
func (p *pass) leaving() (pods, attachments int) {
	return count(p.plan.Pods, func(pod evacuation.PodPlan) bool { return pod.Verdict != evacuation.Stays }),
		count(p.plan.Attachments, func(a evacuation.AttachmentPlan) bool { return a.Goes })
}

func count[T any](items []T, matches func(T) bool) (n int) {
	for _, item := range items {
		if matches(item) {
			n++
		}
	}
	return n
}
