package fencing

import (
	"slices"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/csi-zonekeeper/csi-zonekeeper/topology"
	"github.com/csi-zonekeeper/csi-zonekeeper/topology/evacuation"
)

const (
	shutdownTaint  = "node.cloudprovider.kubernetes.io/shutdown"
	shutdownReason = "the cloud reports the machine as shut down"

	// cacheLag lets the controller manager see that our pods are gone before NoExecute has it evict them by name.
	cacheLag = 2 * time.Second
	// evacuationTimeout is how long a blocked evacuation may keep NoExecute from the node's other pods.
	evacuationTimeout = 30 * time.Second
	// unmountTimeout is how long a returned kubelet gets to unmount before its node plugin is taken to be missing.
	unmountTimeout = 30 * time.Second
)

// fenceShutDown adds NoSchedule to a node that the cloud reports as shut down.
func (s *step) fenceShutDown() {
	shutDown := slices.ContainsFunc(s.node.Taints, func(t v1.Taint) bool { return t.Key == shutdownTaint })
	lasted := s.timeSignal(s.Fencing.On.cloudShutdown && shutDown, s.Fencing.Delay)
	if !lasted {
		return
	}
	s.admit()
	if !s.admitted {
		return
	}
	if s.taintTime.IsZero() {
		s.taintTime = s.Now
	}
	s.addTaint(v1.TaintEffectNoSchedule, s.taintTime, newEvent(s.node, FenceAdded,
		"Adding the out-of-service taint: %s, and its Lease has not been renewed for %s", shutdownReason, rounded(s.lease.still)))
}

func (s *step) addTaint(effect v1.TaintEffect, at time.Time, event *Event) {
	record := FenceRecord{User: topology.FieldManager, Reason: shutdownReason, Time: metav1.NewTime(at), Installation: s.Drivers[0]}
	if write := Fence(s.Live.Node, effect, record); write != nil {
		write.event = event
		s.write(*write)
	}
}

// timeSignal starts, resets or runs the clock of a signal of --fence-on. It returns true once the signal has lasted for
// the delay with no sign of life.
func (s *step) timeSignal(signal bool, delay time.Duration) (lasted bool) {
	if pods, attachments := s.leaving(); !signal || pods+attachments == 0 {
		s.signalled, s.taintTime, s.admitted = time.Time{}, time.Time{}, false
		return false
	}
	if s.signalled.IsZero() {
		s.signalled, s.lease.still = s.Now, 0
	}
	s.requestLive(ReadNodeAndLease)
	if s.lease.still < delay {
		s.wakeAfter(delay - s.lease.still)
		return false
	}
	s.awaitPowerOff()
	return s.takenForOff()
}

// admit sets admitted if --max-fenced leaves room for the node. Every node that is fenced or unresponsive counts,
// whoever tainted it.
func (s *step) admit() {
	fenced := sets.New(s.fencedLately()...)
	machines := fenced.Clone().Insert(s.Name)
	for name, m := range s.nodes {
		if m.countsAgainstLimit() {
			fenced.Insert(name)
			machines.Insert(name)
		}
	}
	for _, node := range s.Snapshot.Nodes() {
		if evacuation.StateOf(node) == evacuation.Fenced || slices.ContainsFunc(node.Taints, isUnresponsiveTaint) {
			fenced.Insert(node.Name)
		}
		if !node.Virtual() {
			machines.Insert(node.Name)
		}
	}
	s.admitted = fenced.Has(s.Name) || len(fenced) < s.Fencing.Max.of(len(machines))
	if !s.admitted {
		s.block(s.node, fenceLimit, "--max-fenced=%s allows no more than the %d of %d nodes that are fenced; "+
			"if this machine is off, run: kubectl zonekeeper fence %s", s.Fencing.Max, len(fenced), len(machines), s.Name)
	}
}

// addNoExecute completes our own taint once our pods have left, so that Kubernetes moves the others.
func (s *step) addNoExecute() {
	if !slices.ContainsFunc(s.node.Taints, s.isOurs) || HasFence(s.node, v1.TaintEffectNoExecute) {
		return
	}
	at := s.progress.active.Add(cacheLag)
	if !s.progress.began.IsZero() {
		at = s.progress.began.Add(evacuationTimeout)
	}
	s.wakeAt(at)
	// Eviction would hit the replacement of a pod that we have yet to delete.
	undeleted := slices.ContainsFunc(s.plan.Pods, func(pod evacuation.PodPlan) bool {
		return pod.Verdict != evacuation.Stays && !pod.Pod.Forced && s.deletable(pod.Pod)
	})
	if undeleted || !s.passed(at) {
		return
	}
	s.awaitPowerOff()
	if fencedAt, _ := s.fencedAt(); s.takenForOff() {
		s.addTaint(v1.TaintEffectNoExecute, fencedAt, nil)
	}
}

// unfence takes our taints, our cordon and our annotations off a node that is Ready, as soon as it is clean.
func (s *step) unfence() {
	_, fenced := s.fencedAt()
	cordoned := s.Fencing.On.cloudShutdown && slices.Contains(s.Drivers, s.node.Annotations[CordonedAnnotation])
	if !fenced && !cordoned {
		return
	}
	s.requestLive(ReadNodeAndLease)
	if !s.liveAgrees() {
		return
	}
	if s.mountsSince.IsZero() || !LeftoversOn(s.Snapshot, s.Live.Node).NeedNodePlugin() {
		s.mountsSince = s.Now
	}
	cordonAt := s.mountsSince.Add(unmountTimeout)
	s.wakeAt(cordonAt)
	next := Unfencer{Name: s.Drivers[0], Removes: s.isOurs, Uncordons: cordoned, MayCordon: s.passed(cordonAt)}.Step(s.Snapshot, s.Live.Node)
	switch {
	case next.Write == nil:
		s.block(s.node, notClean, "it is Ready again, but takes no pods until these are gone: %s", next.Left)
		return
	case taintedAsDown(s.Live.Node):
		return
	case next.Uncordons:
		next.Write.event = newEvent(s.node, FenceRemoved, "Uncordoning the node: it is Ready and clean")
	case next.Untaints && next.Left.Clean():
		next.Write.event = newEvent(s.node, FenceRemoved, "Removing our out-of-service taint: the node is Ready and clean")
	case next.Untaints:
		next.Write.event = newEvent(s.node, FenceRemoved,
			"Replacing our out-of-service taint with a cordon, so that the driver's node plugin can return and end %s", next.Left)
	}
	s.write(*next.Write)
}

// fencedAt returns when this installation tainted the node. With fencing switched off it may change no node, and owns nothing.
func (s *step) fencedAt() (time.Time, bool) {
	driver, text, _ := strings.Cut(s.node.Annotations[ownerAnnotation], "/")
	at, err := time.Parse(time.RFC3339, text)
	return at, err == nil && s.Fencing.On.cloudShutdown && slices.Contains(s.Drivers, driver)
}

func (s *step) isOurs(taint v1.Taint) bool {
	at, ours := s.fencedAt()
	return ours && IsOutOfService(taint) && taint.TimeAdded != nil && taint.TimeAdded.Time.Equal(at)
}
