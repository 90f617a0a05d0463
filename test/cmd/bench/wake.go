package main

import (
	"fmt"
	"time"

	"github.com/csi-zonekeeper/csi-zonekeeper/test/internal/simdriver"
	"github.com/csi-zonekeeper/csi-zonekeeper/test/internal/testbed"
)

const wakeTrials = 10

// wake times held claims from what they waited for until the driver is asked. The provisioner would not retry for an hour.
func (b *bench) wake() {
	options := testbed.Options{ProvisionerArgs: []string{"--retry-interval-start=1h", "--retry-interval-max=1h"}}
	b.inWorld(options, func(w *testbed.World) {
		w.AddNodes("a1")
		class := w.Class("disk", testbed.Immediate, pin)
		w.Create(class)
		untilCreate := func(claim, reason string, appear func()) time.Duration {
			w.WaitEvent(claim, reason)
			w.Sleep(time.Second)
			before, start := len(w.Cloud.Calls(simdriver.Create)), time.Now()
			appear()
			w.WaitBound(claim)
			return w.Cloud.Calls(simdriver.Create)[before].Start.Sub(start)
		}
		took := map[string][]time.Duration{}
		for i := range wakeTrials {
			early, picky := fmt.Sprint("early-", i), fmt.Sprint("picky-", i)
			w.Create(w.Claim(early, class))
			took["its pod"] = append(took["its pod"], untilCreate(early, "WaitingForPod", func() { w.Create(w.Pod(early, early)) }))

			pod := w.Pod(picky, picky)
			pod.Spec.NodeSelector = map[string]string{"pool": picky}
			w.Create(pod, w.Claim(picky, class))
			took["a node"] = append(took["a node"], untilCreate(picky, "NoEligibleZone", func() {
				w.AddNode(testbed.NodeSpec{Name: picky, Zone: "zone-b", Labels: pod.Spec.NodeSelector})
			}))
		}
		for _, what := range []string{"its pod", "a node"} {
			b.report("A held claim wakes, once "+what+" appears", spread(took[what]), "10 s", median(took[what]) <= 10*time.Second)
		}
	})
}
