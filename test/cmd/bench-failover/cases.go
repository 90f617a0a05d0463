package main

import (
	"cmp"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/csi-zonekeeper/csi-zonekeeper/test/internal/testbed"
)

const noExecute = corev1.TaintEffectNoExecute

// row is a failure.
type row struct {
	name    string
	volumes int
	effect  corev1.TaintEffect
	// terminating has the pods evicted as unreachable before the taint comes, as they are when a person adds it.
	terminating bool
	// latency is the time of one attach or detach.
	latency time.Duration
	// baseline names the row whose stock arms stand in for this one's.
	baseline string
	// phase, if not 0, is how long after a round of pod garbage collection every taint comes.
	phase time.Duration
	// recheck, if not 0, is how often Kubernetes looks for attachments that have gone, in place of once a minute.
	recheck time.Duration
	// once limits the row to one trial.
	once bool
	// maxDetached is the target in detaches, and maxRunning as a share of tuned stock's time. Zero is no target.
	maxDetached, maxRunning float64
	// maxFreed is the target for the worst trial, in detaches.
	maxFreed float64
}

func (r row) String() string { return r.name }

// phases returns the moment of each trial's taint: the row's own, or else spread evenly over pod garbage collection's period.
func (r row) phases(trials int) []time.Duration {
	if r.once {
		trials = 1
	}
	phases := make([]time.Duration, trials)
	for i := range phases {
		phases[i] = cmp.Or(r.phase, gcPeriod*time.Duration(2*i+1)/time.Duration(2*trials))
	}
	return phases
}

func allRows() []row {
	return []row{
		{name: "1", volumes: 1, effect: noExecute, latency: time.Second, maxDetached: 1.2, maxRunning: 0.25},
		{name: "32", volumes: 32, effect: noExecute, latency: time.Second, maxDetached: 1.3, maxRunning: 0.6},
		{name: "32-terminating", volumes: 32, effect: noExecute, latency: time.Second, terminating: true, maxDetached: 1.3, maxRunning: 0.7},
		{name: "128", volumes: 128, effect: noExecute, latency: time.Second, maxDetached: 2, maxRunning: 0.85, maxFreed: 2.5},
		// Kubernetes then makes the attachments again in every trial, and not in one of four.
		{name: "128-recheck", volumes: 128, effect: noExecute, latency: time.Second, recheck: 3 * time.Second, baseline: "128", maxFreed: 2.5},
		// Garbage collection and eviction then both delete the same pods by name.
		{name: "128-terminating", volumes: 128, effect: noExecute, latency: time.Second, terminating: true, phase: gcPeriod - time.Second},
		{
			name: "128-noschedule", volumes: 128, effect: corev1.TaintEffectNoSchedule, latency: time.Second,
			baseline: "128", maxDetached: 2.5, maxRunning: 0.5,
		},
		{name: "32-slow-cloud", volumes: 32, effect: noExecute, latency: 10 * time.Second, once: true},
	}
}

// arm is an installation.
type arm struct {
	name  string
	mode  testbed.Mode
	tuned bool
}

func (a arm) String() string { return a.name }

const (
	tunedStock = "tuned"
	zonekeeper = "zonekeeper"
)

func allArms() []arm {
	return []arm{
		{"stock", testbed.Stock, false},
		{tunedStock, testbed.Stock, true},
		// As beside a managed driver, whose csi-attacher nobody can tune.
		{"standalone", testbed.Standalone, false},
		{"zonekeeper-untuned", testbed.Proxy, false},
		{zonekeeper, testbed.Proxy, true},
	}
}

// cell is one arm in one row. It has a control plane of its own.
type cell struct {
	row row
	arm arm
	// phases has one entry for each trial: how long after a round of pod garbage collection the taint comes.
	phases []time.Duration
	// rate is the control plane's API rate, or 0 for its defaults.
	rate    int
	results []result
}

func plan(rows []row, arms []arm, trials, rate int) []*cell {
	var cells []*cell
	for _, r := range rows {
		for _, a := range arms {
			if r.baseline == "" || a.mode != testbed.Stock {
				cells = append(cells, &cell{row: r, arm: a, phases: r.phases(trials), rate: rate})
			}
		}
	}
	return cells
}

// length is a guess at the cell's seconds, to start the longest first.
func (c *cell) length() int {
	if c.arm.tuned {
		return len(c.phases) * (25 + c.row.volumes/3)
	}
	return len(c.phases) * (25 + c.row.volumes)
}
