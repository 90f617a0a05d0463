// Command bench-failover times a failover with stock Kubernetes and with csi-zonekeeper. docs/benchmarks.md has the method.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"slices"
	"strings"
	"sync"
	"syscall"

	"k8s.io/klog/v2"

	"github.com/csi-zonekeeper/csi-zonekeeper/test/internal/testbed"
)

func main() {
	klog.SetLogger(klog.Logger{})
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench-failover:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context) error {
	rows, arms := allRows(), allArms()
	flag.Func("rows", "the rows to run, of "+names(rows), func(list string) error { return choose(&rows, list) })
	flag.Func("arms", "the arms to run, of "+names(arms), func(list string) error { return choose(&arms, list) })
	trials := flag.Int("trials", 4, "trials of each row and arm, spread evenly over pod garbage collection's period")
	lanes := flag.Int("lanes", 4, "control planes side by side, for every arm but "+zonekeeper)
	sweeps := flag.Int("gc-sweep", 0,
		"only count the replacements that are killed in the rows of Terminating pods, in so many trials; 20 take about 25 minutes")
	rate := flag.Int("control-plane-qps", 0,
		"the API rate of the controller manager and the scheduler, to see what their throttles cost; 0 leaves the defaults")
	flag.Parse()
	if *trials < 1 || *lanes < 1 || flag.NArg() > 0 {
		return errors.New("-trials and -lanes must be 1 or more, and there are no other arguments")
	}

	if *sweeps > 0 {
		return sweep(ctx, os.Stdout, rows, *sweeps)
	}
	cells := plan(rows, arms, *trials, *rate)
	if len(cells) == 0 {
		return errors.New("none of these arms runs in these rows")
	}
	// Only the arm that is not held back by a throttle needs the machine to itself.
	alone := slices.DeleteFunc(slices.Clone(cells), func(c *cell) bool { return c.arm.name != zonekeeper })
	together := slices.DeleteFunc(slices.Clone(cells), func(c *cell) bool { return c.arm.name == zonekeeper })
	slices.SortStableFunc(together, func(a, b *cell) int { return b.length() - a.length() })
	err := errors.Join(measure(ctx, alone, 1), measure(ctx, together, *lanes))
	return errors.Join(err, report(os.Stdout, cells))
}

func measure(ctx context.Context, cells []*cell, lanes int) error {
	waiting := make(chan *cell, len(cells))
	for _, c := range cells {
		waiting <- c
	}
	close(waiting)
	errs := make([]error, min(lanes, len(cells)))
	var running sync.WaitGroup
	for i := range errs {
		running.Go(func() { errs[i] = runLane(ctx, waiting, os.Stderr) })
	}
	running.Wait()
	return errors.Join(errs...)
}

func runLane(ctx context.Context, cells <-chan *cell, progress io.Writer) error {
	bed, err := testbed.New(progress)
	if err != nil {
		return err
	}
	for c := range cells {
		if ctx.Err() != nil {
			break
		}
		if failure := testbed.Run(ctx, progress, func(t testbed.T) { c.run(t, bed) }); failure != nil {
			err = errors.Join(err, fmt.Errorf("%s, %s: %w", c.row, c.arm, failure))
		}
	}
	return errors.Join(err, bed.Close())
}

func names[T fmt.Stringer](all []T) string {
	list := make([]string, len(all))
	for i, item := range all {
		list[i] = item.String()
	}
	return strings.Join(list, ",")
}

func choose[T fmt.Stringer](all *[]T, list string) error {
	wanted := strings.Split(list, ",")
	for _, name := range wanted {
		if !slices.ContainsFunc(*all, func(item T) bool { return item.String() == name }) {
			return fmt.Errorf("there is no %q, use some of %s", name, names(*all))
		}
	}
	*all = slices.DeleteFunc(*all, func(item T) bool { return !slices.Contains(wanted, item.String()) })
	return nil
}
