package chaos

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/csi-zonekeeper/csi-zonekeeper/test/internal/simdriver"
)

// lags follows how long each workload has been down with csi-zonekeeper while it ran without.
type lags struct {
	since [comparedZones]time.Time
	worst time.Duration
}

// observe returns the zone that has lagged the longest, if any does.
func (l *lags) observe(now time.Time, alone, ours [comparedZones]bool) (z zone, lag time.Duration, lagging bool) {
	for i := range l.since {
		if !alone[i] || ours[i] {
			l.since[i] = time.Time{}
			continue
		}
		if l.since[i].IsZero() {
			l.since[i] = now
		}
		if d := now.Sub(l.since[i]); d >= lag {
			z, lag, lagging = zone(i), d, true
		}
	}
	l.worst = max(l.worst, lag)
	return z, lag, lagging
}

// extraHarm returns the harm in our ledger that the same workload did not suffer under Kubernetes alone. A class that has
// opted in accepts one kind: the disks of a machine that has been given up are detached, even if it writes on.
func extraHarm(alone, ours []simdriver.Harm, givenUp [comparedZones]bool) error {
	var extra []error
	for _, harm := range ours {
		z := zoneOf(harm.Disk)
		same := func(other simdriver.Harm) bool { return other.Kind == harm.Kind && zoneOf(other.Disk) == z }
		accepted := harm.Kind == simdriver.DetachedFromWriter && givenUp[z]
		if !accepted && !slices.ContainsFunc(alone, same) {
			extra = append(extra, harm)
		}
	}
	return errors.Join(extra...)
}

// spareReplacements is how many more pods a workload may go through in a round. We replace sooner, and so more often.
const spareReplacements = 20

func extraPods(alone, ours [comparedZones]int) error {
	for z := range zone(comparedZones) {
		if ours[z] > alone[z]+spareReplacements {
			return fmt.Errorf("the workload in %s went through %d pods, and %d under Kubernetes alone", z, ours[z], alone[z])
		}
	}
	return nil
}
