package chaos

import (
	"slices"
	"time"

	"github.com/csi-zonekeeper/csi-zonekeeper/test/internal/testbed"
)

const (
	samplePeriod = 5 * time.Second
	// allowedGrowth is from the second quarter of a soak to the last. The first is for warming up.
	allowedGrowth = 1.15
)

type usageLog struct {
	last    time.Time
	scrapes []testbed.Metrics
}

func (u *usageLog) sample(c *testbed.Controller) {
	if time.Since(u.last) >= samplePeriod {
		u.last, u.scrapes = time.Now(), append(u.scrapes, c.Metrics())
	}
}

func (u *usageLog) check(t testbed.T) {
	if len(u.scrapes) < 4 {
		t.Fatalf("the soak was too short to show a trend")
	}
	for _, figure := range []struct {
		name, metric string
		unit         float64
	}{
		{"RSS in MiB", "process_resident_memory_bytes", 1 << 20},
		{"heap in MiB", "go_memstats_heap_alloc_bytes", 1 << 20},
		{"goroutines", "go_goroutines", 1},
		{"open files", "process_open_fds", 1},
	} {
		var medians [4]float64
		for quarter := range medians {
			var values []float64
			for _, scrape := range u.scrapes[quarter*len(u.scrapes)/4 : (quarter+1)*len(u.scrapes)/4] {
				values = append(values, scrape.Sum(figure.metric)/figure.unit)
			}
			slices.Sort(values)
			medians[quarter] = values[len(values)/2]
		}
		t.Logf("%s, median of each quarter: %.1f", figure.name, medians)
		if medians[1] == 0 || medians[3] > allowedGrowth*medians[1] {
			t.Errorf("%s went from %.1f to %.1f", figure.name, medians[1], medians[3])
		}
	}
}
