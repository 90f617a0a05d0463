// Command bench measures what csi-zonekeeper costs, and fails if a figure misses its target.
package main

import (
	"flag"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/csi-zonekeeper/csi-zonekeeper/test/internal/controlplane"
	"github.com/csi-zonekeeper/csi-zonekeeper/test/internal/testbed"
)

type bench struct {
	t      testbed.T
	bed    *testbed.Bed
	rows   []string
	missed []string
}

func main() {
	only := flag.String("only", "proxy,claims,wake,scale", "the parts to run")
	nodes := flag.Int("nodes", 1000, "the large cluster's nodes; each has 20 pods and 5 volumes")
	flag.Parse()
	if socket := os.Getenv(socketEnv); socket != "" {
		fmt.Fprintln(os.Stderr, serveBare(socket, os.Getenv(upstreamEnv)))
		os.Exit(1)
	}
	os.Exit(testbed.Main(func(t testbed.T, bed *testbed.Bed) {
		bed.SharedFlags = unthrottled()
		b := &bench{t: t, bed: bed}
		parts := map[string]func(){"proxy": b.proxy, "claims": b.claims, "wake": b.wake, "scale": func() { b.scale(*nodes) }}
		for name := range strings.SplitSeq(*only, ",") {
			if parts[name] == nil {
				t.Fatalf("-only: no part %q; choose from proxy, claims, wake and scale", name)
			}
			parts[name]()
		}
		fmt.Printf("\n| Figure | Measured | Target |\n|---|---|---|\n%s\n", strings.Join(b.rows, "\n"))
		if len(b.missed) > 0 {
			t.Errorf("missed: %s", strings.Join(b.missed, "; "))
		}
	}))
}

// inWorld runs body in a world that is gone when it returns.
func (b *bench) inWorld(options testbed.Options, body func(*testbed.World)) {
	err := testbed.Run(b.t.Context(), os.Stderr, func(t testbed.T) {
		w := b.bed.World(t, options)
		w.Patience = 10 * time.Minute
		body(w)
	})
	if err != nil {
		b.t.Fatalf("%v", err)
	}
}

func (b *bench) report(figure, measured, target string, met bool) {
	if !met {
		target += ": **missed**"
		b.missed = append(b.missed, figure)
	}
	b.t.Logf("%s: %s", figure, measured)
	b.rows = append(b.rows, fmt.Sprintf("| %s | %s | %s |", figure, measured, target))
}

func (b *bench) note(figure, measured string) { b.report(figure, measured, "none", true) }

func liftedRate() []string { return []string{"--kube-api-qps=1000", "--kube-api-burst=2000"} }

func unthrottled() controlplane.Options {
	return controlplane.Options{ControllerManagerArgs: liftedRate(), SchedulerArgs: liftedRate()}
}

func median(samples []time.Duration) time.Duration {
	return slices.Sorted(slices.Values(samples))[len(samples)/2]
}
