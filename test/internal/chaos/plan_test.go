package chaos

import (
	"fmt"
	"maps"
	"slices"
	"testing"
	"time"
)

func describe(config Config) (lines []string, kinds map[string]int) {
	kinds = map[string]int{}
	for _, s := range plan(config) {
		lines = append(lines, fmt.Sprint(s.at, s.text))
		if s.fault != "" {
			kinds[s.fault]++
		}
	}
	return lines, kinds
}

func TestSeedDecidesThePlan(t *testing.T) {
	first, _ := describe(Config{Seed: 1, Faults: 100})
	again, _ := describe(Config{Seed: 1, Faults: 100})
	other, _ := describe(Config{Seed: 2, Faults: 100})
	if !slices.Equal(first, again) || slices.Equal(first, other) {
		t.Errorf("same seed, same plan: %t; other seed, same plan: %t", slices.Equal(first, again), slices.Equal(first, other))
	}
}

func TestPlanHasEveryKindOfFault(t *testing.T) {
	_, kinds := describe(Config{Seed: 1, Faults: 500})
	total := 0
	for _, count := range kinds {
		total += count
	}
	if len(kinds) != 12 || total != 500 {
		t.Errorf("got %d faults of %d kinds, want 500 of 12: %v", total, len(kinds), kinds)
	}
}

func TestSoakSparesTheSidecar(t *testing.T) {
	if _, kinds := describe(Config{Seed: 1, Soak: time.Hour}); len(kinds) != 11 || kinds["csi-zonekeeper is killed"] > 0 {
		t.Errorf("faults = %v, want every kind but the sidecar's death", kinds)
	}
}

func TestCutsStillFitTheSource(t *testing.T) {
	for _, c := range slices.Concat(slices.Collect(maps.Values(cuts()))...) {
		if _, err := c.apply("../../.."); err != nil {
			t.Error(err)
		}
	}
}
