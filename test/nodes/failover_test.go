package nodes

import (
	"fmt"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/csi-zonekeeper/csi-zonekeeper/test/internal/journal"
	"github.com/csi-zonekeeper/csi-zonekeeper/test/internal/realnodes"
)

// The database starts on a1 and fails over to a2. The controller runs on a3.
var oneZone = []string{"a1", "a2", "a3"}

func addDatabase(c *realnodes.Cluster, spec realnodes.DriverSpec, failover string, sidecarArgs ...string) *realnodes.Database {
	spec.Namespace, spec.ControllerNodes = "disk", []string{"a3"}
	d := c.AddDriver(spec)
	d.RollOut(d.Inject(d.Manifest, sidecarArgs...))
	return d.AddDatabase("db", d.AddClass("disk", firstConsumer, "zonekeeper/failover="+failover), "a1", "a2")
}

// Kubernetes alone would wait 5 minutes under NoSchedule, so it is csi-zonekeeper that moves the pod.
func TestPowerCutAndReboot(t *testing.T) {
	onNodes(t, oneZone, func(c *realnodes.Cluster) {
		db, node := addDatabase(c, realnodes.DriverSpec{}, "fast"), c.Node("a1")
		bootID := node.Get().Status.NodeInfo.BootID

		node.PowerOff()
		node.WaitReady(false)
		c.Kubectl("taint", "node", node.Name, corev1.TaintNodeOutOfService+"=nodeshutdown:NoSchedule")
		db.WaitWriting("a2")
		db.CheckData()

		node.PowerOn()
		node.WaitReady(true)
		if node.Get().Status.NodeInfo.BootID == bootID {
			t.Error("the reboot kept the boot ID")
		}
		node.Unfence()
		moveBack(t, c, db)
	})
}

// The operator is wrong: the machine runs on, and writes until its disk is pulled.
func TestPartitionAndReturnWithoutReboot(t *testing.T) {
	long(t)
	onNodes(t, oneZone, func(c *realnodes.Cluster) {
		db, node := addDatabase(c, realnodes.DriverSpec{}, "fast"), c.Node("a1")

		partitionAndFence(c, db, node)
		node.Reconnect()
		node.WaitReady(true)
		node.Unfence()
		moveBack(t, c, db)
	})
}

// The taint has evicted the node plugin, so the returning kubelet cannot unmount the disk that has left.
func TestUnfenceKeepsPodsOffAStaleMount(t *testing.T) {
	long(t)
	onNodes(t, oneZone, func(c *realnodes.Cluster) {
		db, node := addDatabase(c, realnodes.DriverSpec{Intolerant: true}, "fast"), c.Node("a1")

		partitionAndFence(c, db, node)
		node.Reconnect()
		node.WaitReady(true)
		waitLeaseRenewals(c, node, 2)
		_, err := c.Run("kubectl", "", "zonekeeper", "unfence", node.Name)
		if len(node.Mounts()) != 1 || !node.HasTaint(corev1.TaintNodeOutOfService) || err == nil || !strings.Contains(err.Error(), "--cordon") {
			t.Fatalf("with the mounts %q, unfence left the taints %v, and said: %v", node.Mounts(), node.Get().Spec.Taints, err)
		}

		t.Log(c.Kubectl("zonekeeper", "unfence", node.Name, "--cordon", "--timeout=5m"))
		if spec := node.Get().Spec; len(node.Mounts()) > 0 || spec.Unschedulable {
			t.Fatalf("the node has the mounts %q, and is %+v", node.Mounts(), spec)
		}
		moveBack(t, c, db)
	})
}

func partitionAndFence(c *realnodes.Cluster, db *realnodes.Database, node *realnodes.Node) {
	node.Partition()
	node.WaitReady(false)
	db.WaitWriting(node.Name)
	c.Kubectl("zonekeeper", "fence", node.Name, "--yes")
	db.WaitWriting("a2")
	db.Wait(journal.WriteFailed, node.Name, time.Now())
	db.CheckData()
}

// moveBack returns the database to a1, where every write must work.
func moveBack(t *testing.T, c *realnodes.Cluster, db *realnodes.Database) {
	t.Helper()
	since := time.Now()
	c.Kubectl("cordon", "a2")
	c.Kubectl("delete", "pod", db.Pod, "--wait=false")
	started := db.Wait(journal.Started, "a1", since)
	db.Wait(journal.Synced, "a1", started)
	if failures := db.Journal(journal.WriteFailed); len(failures) > 0 && failures[len(failures)-1].Time.After(started) {
		t.Errorf("a write failed on the node that returned: %+v", failures[len(failures)-1])
	}
	t.Logf("all %d synced records are on the disk", db.CheckData())
}

// waitLeaseRenewals lets a kubelet run for a while: it renews its Lease, and reports its status, every 10 s.
func waitLeaseRenewals(c *realnodes.Cluster, node *realnodes.Node, count int) {
	seen := map[string]bool{}
	c.Eventually(node.Name+" renews its Lease", func() error {
		seen[c.Kubectl("get", "lease", "-n", corev1.NamespaceNodeLease, node.Name, "-o", "jsonpath={.spec.renewTime}")] = true
		if len(seen) <= count {
			time.Sleep(2 * time.Second)
			return fmt.Errorf("it has done so %d times", len(seen)-1)
		}
		return nil
	})
}
