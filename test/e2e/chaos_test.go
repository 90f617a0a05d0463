package e2e

import (
	"strings"
	"testing"

	"github.com/csi-zonekeeper/csi-zonekeeper/test/internal/chaos"
)

func TestShortChaosRun(t *testing.T) {
	t.Parallel()
	var trace strings.Builder
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("steps:\n%s", &trace)
		}
	})
	chaos.Run(t, bed, chaos.Config{Seed: 1, Faults: 40, Trace: &trace})
}
