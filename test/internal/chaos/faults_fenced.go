package chaos

import (
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/csi-zonekeeper/csi-zonekeeper/test/internal/testbed"
)

// The faults in this file involve the out-of-service taint.

func (s *scriptwriter) effect() corev1.TaintEffect {
	return oneOf(s.planner, corev1.TaintEffectNoExecute, corev1.TaintEffectNoSchedule)
}

func (s *scriptwriter) killHost() {
	down, fenceAfter := s.between(3*time.Second, 12*time.Second), s.between(0, 2*time.Second)
	s.killAndFence("node dies and is fenced", down, fenceAfter, s.between(fenceAfter, down+2*time.Second))
}

func (s *scriptwriter) fenceBriefly() {
	lasts := s.between(100*time.Millisecond, time.Second)
	s.killAndFence("fence is taken back at once", lasts, 0, lasts)
}

func (s *scriptwriter) killAndFence(kind string, down, fenceAfter, unfenceAfter time.Duration) {
	z, effect := s.zone(), s.effect()
	if z == pinnedZone { // On a Ready node Kubernetes itself would evict and make the pod without end.
		unfenceAfter = min(unfenceAfter, down)
	}
	if !s.reserve(z.String()+"'s nodes", max(down, unfenceAfter)) {
		return
	}
	var host *testbed.Node
	s.fault(kind, z.String()+"'s host dies", func(a *arena) {
		host = a.host(z)
		host.Crash()
	})
	s.later(fenceAfter, fmt.Sprintf("%s's dead node is fenced with %s", z, effect), func(*arena) { host.Fence(effect) })
	s.later(unfenceAfter, z.String()+"'s node is unfenced", func(*arena) { host.Unfence() })
	s.later(down, z.String()+"'s dead node boots", func(*arena) { host.PowerOn() })
}

func (s *scriptwriter) fenceDeadHost() { s.loseHost("node dies for good", false) }

func (s *scriptwriter) deleteInstance() { s.loseHost("instance is deleted", true) }

func (s *scriptwriter) loseHost(kind string, deleted bool) {
	z := s.movableZone()
	if !s.reserve(z.String()+"'s nodes", untilRepair) {
		return
	}
	// Kubernetes has one backoff for all detaches of a disk. While one fails for ever, chance decides when another gets its turn.
	if deleted {
		s.busyUntil[z.pod()] = untilRepair
	}
	var host *testbed.Node
	s.fault(kind, fmt.Sprintf("%s's host is lost and fenced: %s", z, kind), func(a *arena) {
		host = a.host(z)
		if host.Crash(); deleted {
			a.Cloud.DeleteMachine(host.Name)
		}
		host.Fence(corev1.TaintEffectNoExecute)
	})
	s.repair(z.String()+"'s lost node is replaced", func(a *arena) {
		a.Cloud.AddMachine(host.Name, host.Zone)
		host.Unfence()
		host.PowerOn()
	})
}

// strikeLiveHost plans a fault for the time of which the zone's pod is left alone.
func (s *scriptwriter) strikeLiveHost(kind string, z zone, lasts time.Duration, begin, end func(*arena, *testbed.Node)) {
	if s.now <= s.busyUntil[z.pod()] || !s.reserve(z.String()+"'s nodes", lasts) {
		return
	}
	s.reserve(z.pod(), lasts)
	var host *testbed.Node
	s.fault(kind, fmt.Sprintf("in %s: %s", z, kind), func(a *arena) {
		host = a.host(z)
		begin(a, host)
	})
	s.later(lasts, fmt.Sprintf("in %s, the end of: %s", z, kind), func(a *arena) { end(a, host) })
}

func (s *scriptwriter) fenceReadyHost() {
	s.strikeLiveHost("Ready node is fenced", s.zone(), s.between(time.Second, 5*time.Second), func(_ *arena, host *testbed.Node) {
		host.SetSlowToStop(true)
		host.Fence(corev1.TaintEffectNoSchedule)
	}, func(_ *arena, host *testbed.Node) {
		host.Unfence()
		host.SetSlowToStop(false)
	})
}

func (s *scriptwriter) skew() time.Duration {
	sign := oneOf(s.planner, -1, -1, 1)
	return time.Duration(sign) * s.between(25*time.Second, 5*time.Minute)
}

// fenceSkewedHost fences a node whose kubelet lives, and says that it is not Ready.
func (s *scriptwriter) fenceSkewedHost() {
	skew := s.skew()
	s.strikeLiveHost("live node with a wrong clock is fenced", s.zone(), s.between(3*time.Second, 15*time.Second), func(_ *arena, host *testbed.Node) {
		host.SetSlowToStop(true)
		host.SetClockSkew(skew)
		host.RenewLease()
		host.SetReady(false)
		host.Fence(corev1.TaintEffectNoSchedule)
	}, func(_ *arena, host *testbed.Node) {
		host.Unfence()
		host.SetReady(true)
		host.SetClockSkew(0)
		host.SetSlowToStop(false)
	})
}

// refuseDeletes fences a node that is only cut off. Kubernetes cannot delete its pod, and so never takes its disks.
func (s *scriptwriter) refuseDeletes() {
	z, effect, fault := s.zone(), s.effect(), s.faults
	s.strikeLiveHost("pod that cannot be deleted is fenced", z, s.between(3*time.Second, 12*time.Second), func(a *arena, host *testbed.Node) {
		a.protected.Store(z, fault)
		if a.serving()[z] {
			host.Partition()
		} else { // A pod that is on its way out is not protected, and must not be writing.
			host.PowerOff()
		}
		host.MarkUnreachable()
		host.Fence(effect)
	}, func(a *arena, host *testbed.Node) {
		host.Unfence()
		host.PowerOn()
		// An eviction may be on its way. By then a later fault may have protected the pod anew.
		time.AfterFunc(2*time.Second, func() { a.protected.CompareAndDelete(z, fault) })
	})
}

// leaveAttachment shows csi-zonekeeper what it can find when it is installed: a detach from a long-gone instance that never ends.
func (s *scriptwriter) leaveAttachment() {
	z, gone := s.movableZone(), fmt.Sprint("gone-", s.faults)
	if !s.reserve(sidecar, 0) {
		return
	}
	s.fault("attachment is left from before the install", z.String()+"'s disk has an attachment from before the install", func(a *arena) {
		claim := a.GetClaim(a.workloads[z].claimNames()[0])
		if claim.Status.Phase != corev1.ClaimBound {
			return
		}
		a.eachSidecar(func(c *testbed.Controller) { c.Sidecar.Kill() })
		a.Cloud.DeleteMachine(a.Name(gone))
		a.LeaveAttachment(a.WaitBound(claim.Name), a.Name(gone))
		a.eachSidecar(func(c *testbed.Controller) { a.Must(c.Sidecar.Start()) })
	})
	s.drainIn(z)
	s.repair("the detach from "+gone+" succeeds", func(a *arena) { a.Cloud.AddMachine(a.Name(gone), z.String()) })
}
