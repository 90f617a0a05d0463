// Command bench-move times how long kubectl zonekeeper move keeps a pod down. docs/benchmarks.md has the method.
package main

import (
	"bytes"
	"flag"
	"fmt"
	"os"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/csi-zonekeeper/csi-zonekeeper/test/internal/movetest"
	"github.com/csi-zonekeeper/csi-zonekeeper/test/internal/simdriver"
	"github.com/csi-zonekeeper/csi-zonekeeper/test/internal/testbed"
)

// What the simulated cloud takes. A simulated pod stops at once.
const (
	attach       = time.Second
	lastSnapshot = 5 * time.Second
	restore      = 2 * time.Second

	cloudSteps = attach + lastSnapshot + restore + attach
	allowance  = 10 * time.Second
)

type row struct {
	workload      string
	firstSnapshot time.Duration
}

func main() {
	trials := flag.Int("trials", 3, "trials of each row")
	verbose := flag.Bool("v", false, "show what the command prints")
	flag.Parse()
	os.Exit(testbed.Main(func(t testbed.T, bed *testbed.Bed) {
		if *trials < 1 || flag.NArg() > 0 {
			t.Fatalf("-trials must be 1 or more, and there are no other arguments")
		}
		fmt.Printf("The cloud's own steps take %s of each downtime.\n\n", cloudSteps)
		fmt.Println("| Workload | First snapshot | Downtime, median (range) | Beyond the cloud's steps | Whole command |\n|---|---|---|---|---|")
		for _, r := range []row{{"StatefulSet", 5 * time.Second}, {"StatefulSet", time.Minute}, {"Deployment", 5 * time.Second}} {
			var down, whole []float64
			for range *trials {
				if err := testbed.Run(t.Context(), os.Stderr, func(t testbed.T) {
					d, w := r.trial(t, bed, *verbose)
					down, whole = append(down, d.Seconds()), append(whole, w.Seconds())
				}); err != nil {
					t.Fatalf("%v", err)
				}
			}
			beyond := median(down) - cloudSteps.Seconds()
			fmt.Printf("| %s | %.0f s | %.1f s (%.1f to %.1f) | %.1f s | %.0f s |\n",
				r.workload, r.firstSnapshot.Seconds(), median(down), slices.Min(down), slices.Max(down), beyond, median(whole))
			if beyond > allowance.Seconds() {
				t.Errorf("%s: the downtime is more than %s beyond the cloud's steps", r.workload, allowance)
			}
		}
	}))
}

func median(values []float64) float64 {
	sorted := slices.Sorted(slices.Values(values))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}

// trial watches the pods itself, and does not rely on the time that the command reports.
func (r row) trial(t testbed.T, bed *testbed.Bed, verbose bool) (down, whole time.Duration) {
	latency := simdriver.AttachLatency(attach)
	latency[simdriver.Create] = restore
	s := movetest.New(t, bed.World(t, movetest.Options(testbed.Options{
		Mode: testbed.Stock, Driver: simdriver.Config{Latency: latency, FirstSnapshot: r.firstSnapshot, NextSnapshot: lastSnapshot},
	})))
	s.Patience = 10 * time.Minute
	claim := "data-db-0"
	if r.workload == "Deployment" {
		s.StartInA(1, s.Claim(claim, s.Class), s.Deployment("db", appsv1.RecreateDeploymentStrategyType, claim))
	} else {
		s.StartInA(1, s.Set("db", 1, "data"))
	}
	data := s.Write(claim)

	var output bytes.Buffer
	cmd := s.Command("kubectl-zonekeeper", "move", "pvc/"+claim, "--yes")
	cmd.Stdout, cmd.Stderr = &output, &output
	began := time.Now()
	s.Must(cmd.Start())
	runs := func() bool {
		return slices.ContainsFunc(s.Pods(), func(pod corev1.Pod) bool { return testbed.IsRunning(&pod) })
	}
	s.Time("the pod stops", func() bool { return !runs() })
	down = s.Time("the pod runs again", runs)
	if err := cmd.Wait(); err != nil {
		t.Fatalf("%v: %s", err, &output)
	}
	whole = time.Since(began)
	if verbose {
		t.Logf("%s", &output)
	}
	s.Arrived(data)
	return down, whole
}
