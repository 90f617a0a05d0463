package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/csi-zonekeeper/csi-zonekeeper/test/internal/testbed"
	"github.com/csi-zonekeeper/csi-zonekeeper/test/internal/timeline"
)

// report prints the cells that have results, and returns an error if a target was missed.
func report(out io.Writer, cells []*cell) error {
	cells = slices.DeleteFunc(slices.Clone(cells), func(c *cell) bool { return len(c.results) == 0 })
	var (
		times, targets, where [][]string
		missed                error
	)
	for _, c := range cells {
		times = append(times, []string{
			c.row.name, c.arm.name, fmt.Sprint(len(c.results)), spread(c.freed()),
			spread(c.seconds(timeline.Detached)), spread(c.seconds(timeline.Running)),
			fmt.Sprint(c.killed()), fmt.Sprint(c.reattached()),
		})
		if c.arm.mode != testbed.Stock {
			missed = errors.Join(missed, c.checkHarm(c.tunedStock(cells)))
		}
		if c.arm.name == zonekeeper {
			line, err := c.againstTargets(c.tunedStock(cells))
			targets, missed = append(targets, line), errors.Join(missed, err)
		}
		if c.arm.tuned {
			where = append(where, c.whereTimeGoes())
		}
	}
	header := []string{"row", "arm"}
	for _, stage := range stages() {
		header = append(header, string(stage))
	}
	return errors.Join(missed,
		table(out, "Seconds from the taint: median (worst)", []string{
			"row", "arm", "trials", "disks free", "attachments gone", "all pods running", "replacements killed", "disks attached again",
		}, times),
		table(out, zonekeeper+" against the targets", []string{
			"row", "median attachments gone / one detach", "worst disks free / one detach", "median pods running / tuned stock",
		}, targets),
		table(out, "Where the time goes: median seconds until the last pod or disk got this far", append(header, "sidecar CPU"), where),
	)
}

// tunedStock returns the cell to compare with, or nil if it was not run.
func (c *cell) tunedStock(cells []*cell) *cell {
	for _, other := range cells {
		if other.arm.name == tunedStock && other.row.name == cmp.Or(c.row.baseline, c.row.name) {
			return other
		}
	}
	return nil
}

// checkHarm allows for killed replacements only where Kubernetes has a race of its own. None may follow a delete of
// ours. Their count may pass Kubernetes' by no more than half, nor than two standard deviations of Poisson counts.
func (c *cell) checkHarm(stock *cell) (err error) {
	switch killed := c.killed(); {
	case c.killedAfterUs() > 0, !c.row.terminating && killed > 0:
		err = fmt.Errorf("%s, %s: %d replacement pods were killed, and not all by Kubernetes' own race", c.row, c.arm, killed)
	case stock != nil && float64(killed-stock.killed()) > min(float64(stock.killed())/2, 2*math.Sqrt(float64(killed+stock.killed()))):
		err = fmt.Errorf("%s, %s: %d replacement pods were killed, and %d under Kubernetes alone", c.row, c.arm, killed, stock.killed())
	}
	if c.reattached() > 0 {
		err = errors.Join(err, fmt.Errorf("%s, %s: %d disks were attached to the dead node again", c.row, c.arm, c.reattached()))
	}
	return err
}

func (c *cell) againstTargets(stock *cell) (line []string, missed error) {
	judge := func(what string, ratio, target float64) string {
		switch {
		case target == 0:
			return fmt.Sprintf("%.2f", ratio)
		case ratio <= target:
			return fmt.Sprintf("%.2f (at most %v: met)", ratio, target)
		}
		missed = errors.Join(missed, fmt.Errorf("%s: %s is %.2f, and the target %v", c.row, what, ratio, target))
		return fmt.Sprintf("%.2f (at most %v: MISSED)", ratio, target)
	}
	detached := judge("attachments gone", median(c.seconds(timeline.Detached))/c.row.latency.Seconds(), c.row.maxDetached)
	running := "tuned stock was not run"
	freed := judge("the worst disks free", slices.Max(c.freed())/c.row.latency.Seconds(), c.row.maxFreed)
	if stock != nil {
		running = judge("pods running", median(c.seconds(timeline.Running))/median(stock.seconds(timeline.Running)), c.row.maxRunning)
	}
	return []string{c.row.name, detached, freed, running}, missed
}

func (c *cell) whereTimeGoes() []string {
	line := []string{c.row.name, c.arm.name}
	for _, stage := range stages() {
		line = append(line, fmt.Sprintf("%.2f", median(c.seconds(stage))))
	}
	return append(line, fmt.Sprintf("%.2f", median(c.sorted(func(r result) float64 { return r.cpu }))))
}

func (c *cell) seconds(stage timeline.Stage) []float64 {
	return c.sorted(func(r result) float64 { return r.last[stage].Seconds() })
}

func (c *cell) sorted(value func(result) float64) []float64 {
	values := make([]float64, len(c.results))
	for i, r := range c.results {
		values[i] = value(r)
	}
	slices.Sort(values)
	return values
}

func (c *cell) sum(value func(result) int) (sum int) {
	for _, r := range c.results {
		sum += value(r)
	}
	return sum
}

func (c *cell) killed() int { return c.sum(func(r result) int { return r.killed }) }

func (c *cell) killedAfterUs() int { return c.sum(func(r result) int { return r.killedAfterUs }) }

func (c *cell) freed() []float64 {
	return c.sorted(func(r result) float64 { return r.freed.Seconds() })
}

func (c *cell) reattached() int { return c.sum(func(r result) int { return r.reattached }) }

func median(sorted []float64) float64 { return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2 }

func spread(sorted []float64) string {
	return fmt.Sprintf("%.2f (%.2f)", median(sorted), slices.Max(sorted))
}

func table(out io.Writer, title string, header []string, lines [][]string) error {
	if len(lines) == 0 {
		return nil
	}
	text := "\n" + title + "\n"
	for _, line := range append([][]string{header}, lines...) {
		text += strings.Join(line, "\t") + "\n"
	}
	columns := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	_, err := io.WriteString(columns, text)
	return errors.Join(err, columns.Flush())
}
