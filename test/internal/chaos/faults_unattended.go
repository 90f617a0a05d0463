package chaos

import (
	"time"

	"github.com/csi-zonekeeper/csi-zonekeeper/test/internal/testbed"
)

// The faults in this file add no taint. Each looks like a dead node in some way, and only the last two may move a pod.

// harmlessPause is the longest that a machine can stand still without being taken for dead: the Lease's
// silence of 20 s, less the 10 s that may have passed since its last renewal.
const harmlessPause = 10 * time.Second

// longSilence outlasts what an unattended failover waits for.
func (s *scriptwriter) longSilence() time.Duration { return s.between(24*time.Second, 30*time.Second) }

func powerOn(_ *arena, host *testbed.Node) { host.PowerOn() }

func (s *scriptwriter) crashKubelet() {
	lasts := oneOf(s.planner, s.between(time.Second, 5*time.Second), s.longSilence())
	s.strikeLiveHost("kubelet crashes", s.autoZone(), lasts, func(_ *arena, host *testbed.Node) { host.CrashKubelet() }, powerOn)
}

func (s *scriptwriter) cutKubeletOff() {
	s.strikeLiveHost("kubelet loses the API server", s.autoZone(), s.longSilence(), func(_ *arena, host *testbed.Node) { host.LoseAPI() }, powerOn)
}

func (s *scriptwriter) skewClock() {
	skew := s.skew()
	s.strikeLiveHost("node's clock is wrong", s.autoZone(), s.between(10*time.Second, 15*time.Second),
		func(_ *arena, host *testbed.Node) { host.SetClockSkew(skew) },
		func(_ *arena, host *testbed.Node) { host.SetClockSkew(0) })
}

// hidePorts also crashes the host's kubelet, so that only the state of the zone's other nodes speaks against a failover.
func (s *scriptwriter) hidePorts() {
	z := s.autoZone()
	hide := func(a *arena, hidden bool) {
		for _, node := range a.nodesIn(z) {
			node.HidePort(hidden)
		}
	}
	s.strikeLiveHost("network policy hides the kubelets", z, s.longSilence(), func(a *arena, host *testbed.Node) {
		hide(a, true)
		host.CrashKubelet()
	}, func(a *arena, host *testbed.Node) {
		hide(a, false)
		host.PowerOn()
	})
}

func (s *scriptwriter) partitionZone() {
	z := s.autoZone()
	s.strikeLiveHost("zone is cut off", z, s.longSilence(), func(a *arena, _ *testbed.Node) {
		for _, node := range a.nodesIn(z) {
			node.Partition()
		}
	}, func(a *arena, host *testbed.Node) {
		host.PowerOn()
		for _, node := range a.nodesIn(z) {
			node.PowerOn()
		}
	})
}

func (s *scriptwriter) pauseMachine() {
	s.silenceMachine("machine pauses", s.between(time.Second, harmlessPause-2*time.Second))
}

func (s *scriptwriter) partitionMachine() {
	s.silenceMachine("live machine is cut off", s.longSilence())
}

// silenceMachine goes by how long the machine really was silent, since other steps can hold up its end.
func (s *scriptwriter) silenceMachine(kind string, lasts time.Duration) {
	z := s.autoZone()
	var began time.Time
	s.strikeLiveHost(kind, z, lasts, func(_ *arena, host *testbed.Node) {
		began = time.Now()
		host.Partition()
	}, func(a *arena, host *testbed.Node) {
		if host.PowerOn(); z >= firstAutoZone && time.Since(began) >= harmlessPause {
			a.givenUp[z] = true
		}
	})
}

func (s *scriptwriter) cutPower() {
	s.strikeLiveHost("node dies unnoticed", s.autoZone(), s.longSilence(), func(_ *arena, host *testbed.Node) { host.PowerOff() }, powerOn)
}
