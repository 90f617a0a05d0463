package chaos

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"
)

const (
	faultsPerRound = 25
	// Only a script of few kinds of fault reaches these.
	longestRound, emptyRounds = 40 * time.Second, 100
	// Every third round adds no taint, since a fenced node keeps an unattended failover from starting.
	unattendedEvery = 3
	// untilRepair reserves a target for the rest of its round.
	untilRepair = time.Hour
)

// round is a burst of faults. Most end by themselves. The others last until the worlds have been compared,
// and each of those is one that Kubernetes alone recovers from.
type round struct {
	steps, repairs []step
}

// scriptwriter plans the rounds of a comparison.
type scriptwriter struct {
	*planner
	config    Comparison
	repairs   []step
	apiKilled bool
}

// script depends on the configuration alone. Its steps hold state, so each world needs its own.
func script(config Comparison) []round {
	s := &scriptwriter{planner: newPlanner(config.Seed, replicas), config: config}
	var rounds []round
	for i, empty := 1, 0; s.faults < config.Faults && empty < emptyRounds; i++ {
		menu, before := s.menu(i%unattendedEvery == 0), s.faults
		s.now, s.steps, s.repairs = 0, nil, nil
		clear(s.busyUntil)
		for s.faults < min(before+faultsPerRound, config.Faults) && s.now < longestRound {
			s.now += s.between(0, 900*time.Millisecond)
			s.try(oneOf(s.planner, menu...))
		}
		if empty++; s.faults > before {
			rounds, empty = append(rounds, round{s.sorted(), s.repairs}), 0
		}
	}
	return rounds
}

// try plans something, and takes it back if it is a fault that Comparison.Only leaves out.
func (s *scriptwriter) try(plan func()) {
	planner, writer := *s.planner, *s
	planner.busyUntil = maps.Clone(s.busyUntil)
	plan()
	if s.faults > planner.faults && !strings.Contains(s.steps[len(planner.steps)].fault, s.config.Only) {
		*s, *s.planner = writer, planner
	}
}

func (s *scriptwriter) menu(unattended bool) []func() {
	times := func(n int, choices ...func()) []func() { return slices.Repeat(choices, n) }
	menu := slices.Concat(
		times(10, s.breakCalls),
		times(3, s.replaceInZone, s.drain),
		times(1, s.stockOut, s.killDriver, s.killStockSidecar, s.killSidecar, s.cutSidecarOff),
	)
	if s.config.OwnControlPlane {
		menu = append(menu, func() { s.stopControlPlane(unattended) })
	}
	if unattended {
		return slices.Concat(menu,
			times(2, s.crashKubelet, s.cutKubeletOff, s.hidePorts, s.partitionZone, s.cutPower),
			times(4, s.pauseMachine, s.skewClock, s.partitionMachine),
		)
	}
	return slices.Concat(menu,
		times(6, s.killHost),
		times(2, s.fenceBriefly, s.fenceReadyHost, s.fenceSkewedHost, s.refuseDeletes),
		times(2, s.deleteInstance),
		times(1, s.fenceDeadHost, s.leaveAttachment, s.killLeadersDriver),
	)
}

func (s *scriptwriter) repair(text string, do func(*arena)) {
	s.repairs = append(s.repairs, step{text: text, do: do})
}

func (s *scriptwriter) replaceInZone() {
	if z := s.zone(); s.reserve(z.pod(), 0) && s.reserve(z.String()+"'s workload", untilRepair) {
		s.created++
		w := z.workload(s.created, 1+s.IntN(2), s.IntN(3) == 0)
		s.later(0, fmt.Sprintf("%s's workload becomes %+v", z, w), func(a *arena) { a.replace(int(z), w) })
	}
}

func (s *scriptwriter) drain() { s.drainIn(s.zone()) }

// drainIn is no fault, but it gives the faults a detach and an attach to act on.
func (s *scriptwriter) drainIn(z zone) {
	const lasts = 2 * time.Second
	if !s.reserve(z.pod(), lasts) {
		return
	}
	var uncordon func()
	s.later(0, z.String()+"'s host is drained", func(a *arena) {
		uncordon = cordon(a.host(z))
		a.deletePod(int(z))
	})
	s.later(lasts, z.String()+"'s drained node takes pods again", func(*arena) { uncordon() })
}
