package nodes

import (
	"testing"

	"github.com/csi-zonekeeper/csi-zonekeeper/test/internal/realnodes"
)

// The command needs no sidecar, so none is installed.
func TestMoveToAnotherZone(t *testing.T) {
	long(t)
	onNodes(t, []string{"a1", "b1"}, func(c *realnodes.Cluster) {
		d := c.AddDriver(realnodes.DriverSpec{Namespace: "disk", ControllerNodes: []string{"a1"}, Snapshots: true})
		d.RollOut(d.Manifest)
		db := d.AddDatabase("db", d.AddClass("disk", firstConsumer), "a1", "b1")
		old := db.Handle()

		t.Log(c.Kubectl("zonekeeper", "move", db.Pod, "--to", "zone-b", "--yes"))
		db.WaitWriting("b1")
		t.Logf("all %d synced records are on the new disk", db.CheckData())
		if _, kept := d.Cloud.Disk(old); !kept || db.Handle() == old {
			t.Errorf("the database went from %s to %s, and the old disk has exists=%t", old, db.Handle(), kept)
		}

		t.Log(c.Kubectl("zonekeeper", "move", db.Pod, "--finish", "--yes"))
		db.WaitWriting("b1")
		db.CheckData()
		d.CheckLedger()
	})
}
