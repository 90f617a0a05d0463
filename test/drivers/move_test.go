package drivers

import (
	"testing"

	"github.com/csi-zonekeeper/csi-zonekeeper/test/internal/movetest"
	"github.com/csi-zonekeeper/csi-zonekeeper/test/internal/realdriver"
	"github.com/csi-zonekeeper/csi-zonekeeper/test/internal/testbed"
)

func TestMoveBehindEBS(t *testing.T) { moveWorkloads(t, realdriver.EBS) }

func TestMoveBehindGCE(t *testing.T) { moveWorkloads(t, realdriver.GCE) }

func moveWorkloads(t *testing.T, driver *realdriver.Driver) {
	t.Parallel()
	workloads := movetest.Workloads()
	if testing.Short() {
		workloads = workloads[:1]
	}
	for _, workload := range workloads {
		t.Run(workload.Name, func(t *testing.T) {
			workload.Run(movetest.New(t, bed.World(t, movetest.Options(testbed.Options{Real: driver, Mode: testbed.Stock}))))
		})
	}
}
