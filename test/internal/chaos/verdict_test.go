package chaos

import (
	"fmt"
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/csi-zonekeeper/csi-zonekeeper/test/internal/simdriver"
)

func TestLagCountsOnlyWhileKubernetesAloneIsAhead(t *testing.T) {
	var l lags
	start := time.Now()
	for second, test := range []struct {
		alone, ours bool
		want        string
	}{
		{false, false, "false 0s"}, {true, false, "true 0s"}, {true, false, "true 1s"}, {true, false, "true 2s"},
		{true, true, "false 0s"}, {false, true, "false 0s"}, {true, false, "true 0s"}, {false, false, "false 0s"},
	} {
		z, lag, lagging := l.observe(start.Add(time.Duration(second)*time.Second), [comparedZones]bool{2: test.alone}, [comparedZones]bool{2: test.ours})
		if got := fmt.Sprint(lagging, lag); got != test.want || lagging && z != 2 {
			t.Errorf("at %d s: got %s in %s, want %s", second, got, z, test.want)
		}
	}
	if l.worst != 2*time.Second {
		t.Errorf("the worst lag is %s, want 2s", l.worst)
	}
}

func TestExtraHarm(t *testing.T) {
	harm := func(kind simdriver.HarmKind, disk string) []simdriver.Harm {
		return []simdriver.Harm{{Kind: kind, Disk: disk}}
	}
	detached := harm(simdriver.DetachedFromWriter, "zone-d/ours")
	for name, test := range map[string]struct {
		alone, ours []simdriver.Harm
		givenUp     [comparedZones]bool
		extra       bool
	}{
		"only under Kubernetes alone":       {alone: detached},
		"only with us":                      {ours: detached, extra: true},
		"the same in both":                  {alone: harm(simdriver.DetachedFromWriter, "zone-d/theirs"), ours: detached},
		"to another workload":               {alone: harm(simdriver.DetachedFromWriter, "zone-a/theirs"), ours: detached, extra: true},
		"of another kind":                   {alone: harm(simdriver.TwoWriters, "zone-d/theirs"), ours: detached, extra: true},
		"from a machine that was given up":  {ours: detached, givenUp: [comparedZones]bool{3: true}},
		"another zone's was given up":       {ours: detached, givenUp: [comparedZones]bool{4: true}, extra: true},
		"two writers, though it's given up": {ours: harm(simdriver.TwoWriters, "zone-d/ours"), givenUp: [comparedZones]bool{3: true}, extra: true},
	} {
		if extra := extraHarm(test.alone, test.ours, test.givenUp) != nil; extra != test.extra {
			t.Errorf("%s: extra = %t, want %t", name, extra, test.extra)
		}
	}
}

func describeScript(config Comparison) (lines []string, kinds map[string]int) {
	kinds = map[string]int{}
	for _, r := range script(config) {
		for _, s := range slices.Concat(r.steps, r.repairs) {
			lines = append(lines, fmt.Sprint(s.at, s.text))
			if s.fault != "" {
				kinds[s.fault]++
			}
		}
	}
	return lines, kinds
}

func TestBothWorldsGetTheSameScript(t *testing.T) {
	first, _ := describeScript(Comparison{Seed: 1, Faults: 200})
	again, _ := describeScript(Comparison{Seed: 1, Faults: 200})
	other, _ := describeScript(Comparison{Seed: 2, Faults: 200})
	if !slices.Equal(first, again) || slices.Equal(first, other) {
		t.Errorf("same seed, same script: %t; other seed, same script: %t", slices.Equal(first, again), slices.Equal(first, other))
	}
}

func TestScriptHasEveryKindOfFault(t *testing.T) {
	_, kinds := describeScript(Comparison{Seed: 1, Faults: 2000, OwnControlPlane: true})
	total := 0
	for _, count := range kinds {
		total += count
	}
	if len(kinds) != 30 || total != 2000 {
		t.Errorf("got %d faults of %d kinds, want 2000 of 30: %v", total, len(kinds), kinds)
	}
}

func TestScriptSparesASharedControlPlane(t *testing.T) {
	for _, r := range script(Comparison{Seed: 1, Faults: 2000}) {
		if i := slices.IndexFunc(r.steps, func(s step) bool { return s.once }); i >= 0 {
			t.Fatalf("it has the step %q", r.steps[i].text)
		}
	}
}

func TestScriptKeepsToTheKindsAskedFor(t *testing.T) {
	for only, want := range map[string]map[string]int{"instance": {"instance is deleted": 30}, "no such fault": {}} {
		if _, kinds := describeScript(Comparison{Seed: 1, Faults: 30, Only: only}); !maps.Equal(kinds, want) {
			t.Errorf("only %q: got %v, want %v", only, kinds, want)
		}
	}
}
