// Command chaos runs random workloads under random faults.
package main

import (
	"flag"
	"math/rand/v2"
	"os"
	"strings"

	"github.com/csi-zonekeeper/csi-zonekeeper/test/internal/chaos"
	"github.com/csi-zonekeeper/csi-zonekeeper/test/internal/testbed"
)

func main() {
	config := chaos.Config{Trace: os.Stdout}
	flag.Uint64Var(&config.Seed, "seed", rand.Uint64N(1e6), "replay the steps of an earlier run")
	flag.IntVar(&config.Faults, "faults", 500, "how many faults to inject")
	flag.DurationVar(&config.Soak, "soak", 0, "run this long instead, never kill the sidecar, and check that it does not grow")
	flag.StringVar(&config.Without, "without", "", "build the sidecar without a guard, to see the run fail: "+strings.Join(chaos.Guards(), " or "))
	flag.Parse()
	if config.Soak > 0 {
		config.Faults = 0
	}
	os.Exit(testbed.Main(func(t testbed.T, bed *testbed.Bed) {
		t.Logf("seed %d", config.Seed)
		chaos.Run(t, bed, config)
	}))
}
