package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
)

// sweep counts the replacements that are killed where the pods are already Terminating. The machine's load may change that
// count, so the arms of a row run at the same time.
func sweep(ctx context.Context, out io.Writer, rows []row, trials int) (err error) {
	rows = slices.DeleteFunc(rows, func(r row) bool { return !r.terminating })
	if len(rows) == 0 {
		return errors.New("-gc-sweep needs a row whose pods are Terminating")
	}
	for _, r := range rows {
		cells := planSweep(r, trials)
		err = errors.Join(err, measure(ctx, cells, len(cells)), reportSweep(out, cells))
	}
	return err
}

// planSweep has the same phases with and without csi-zonekeeper. Each arm has two control planes.
func planSweep(r row, trials int) []*cell {
	var cells []*cell
	for _, a := range allArms() {
		if !a.tuned {
			continue
		}
		halves := []*cell{{row: r, arm: a}, {row: r, arm: a}}
		for i, phase := range r.phases(trials) {
			halves[i%2].phases = append(halves[i%2].phases, phase)
		}
		cells = append(cells, halves[:min(2, trials)]...)
	}
	return cells
}

// reportSweep prints the replacements that were killed at each phase, and judges the totals as checkHarm does.
func reportSweep(out io.Writer, cells []*cell) error {
	arms := map[string]*cell{}
	for _, c := range cells {
		all := cmp.Or(arms[c.arm.name], &cell{row: c.row, arm: c.arm})
		all.results, arms[c.arm.name] = append(all.results, c.results...), all
	}
	stock, ours := arms[tunedStock], arms[zonekeeper]
	if len(stock.results) != len(ours.results) {
		return errors.New("the arms did not finish the same phases")
	}
	for _, c := range arms {
		slices.SortFunc(c.results, func(a, b result) int { return cmp.Compare(a.phase, b.phase) })
	}
	var lines [][]string
	for i, r := range ours.results {
		lines = append(lines, []string{r.phase.String(), fmt.Sprint(stock.results[i].killed), fmt.Sprint(r.killed), fmt.Sprint(r.killedAfterUs)})
	}
	lines = append(lines, []string{"all", fmt.Sprint(stock.killed()), fmt.Sprint(ours.killed()), fmt.Sprint(ours.killedAfterUs())})
	header := []string{"taint after a round of garbage collection", "Kubernetes alone", zonekeeper, "of those, after our delete"}
	title := fmt.Sprintf("Replacements killed, of %d in each trial", ours.row.volumes)
	return errors.Join(table(out, title, header, lines), ours.checkHarm(stock))
}
