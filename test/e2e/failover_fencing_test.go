package e2e

import (
	"fmt"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/csi-zonekeeper/csi-zonekeeper/test/internal/testbed"
)

const cloudShutdownTaint = "node.cloudprovider.kubernetes.io/shutdown"

func (w *failoverWorld) waitFence(node *testbed.Node, want ...corev1.TaintEffect) {
	w.t.Helper()
	w.Eventually(fmt.Sprintf("%s is fenced with %v", node.Name, want), func() error {
		var got []corev1.TaintEffect
		for _, taint := range node.Get().Spec.Taints {
			if taint.Key == corev1.TaintNodeOutOfService {
				got = append(got, taint.Effect)
			}
		}
		if !slices.Equal(got, want) {
			return fmt.Errorf("it has %v", got)
		}
		return nil
	})
}

func TestFailoverAsksForATaint(t *testing.T) {
	t.Parallel()
	w := newFailoverWorld(t, testbed.Options{})
	w.runDatabase(2)

	w.dead.Kill()
	w.dead.Taint(cloudShutdownTaint, noSchedule)

	w.WaitEvent(w.dead.Name, "FenceNeeded", "2 disks", "kubectl taint node "+w.dead.Name)
	w.waitMetric(2, "zonekeeper_unfenced_node_attachments", failoverLabel(w.dead))
	w.expectWrites()
	w.dead.Fence(noSchedule)
	w.waitMetric(0, "zonekeeper_unfenced_node_attachments", failoverLabel(w.dead))
	w.waitMoved(2)
}

func TestFailoverFencesOnCloudShutdown(t *testing.T) {
	t.Parallel()
	// The limit counts all nodes: of these three, 20% is one.
	w := newFailoverWorld(t, testbed.Options{Exclusive: true, SidecarArgs: []string{"--fence-on=cloud-shutdown", "--fence-delay=2s"}})
	w.Create(w.Pod("diskless"))
	w.Create(w.StatefulSet("db", 1, w.class))
	w.settle(2)
	first, second := w.dead, w.spare

	first.Kill()
	first.Taint(cloudShutdownTaint, noSchedule)

	w.WaitEvent(first.Name, "FenceAdded")
	w.waitFence(first, noSchedule, noExecute)
	if pod := w.GetPod("db-0"); pod != nil && pod.Spec.NodeName == first.Name || len(first.Attachments()) > 0 {
		t.Error("NoExecute came before the evacuation was over")
	}
	w.WaitRunning("db-0")
	w.WaitEvent("diskless", "TaintManagerEviction")

	third := w.AddNodes("a3")[0]
	second.Kill()
	second.Taint(cloudShutdownTaint, noSchedule)
	w.WaitEvent(second.Name, "FailoverBlocked", "--max-fenced=20%")
	w.waitFence(second)

	first.Update(func(node *corev1.Node) { node.Spec.Unschedulable = true })
	first.PowerOn()
	w.WaitEvent(first.Name, "FenceRemoved")
	w.waitFence(first)
	if annotation, found := first.Get().Annotations["zonekeeper/fenced"]; found {
		t.Errorf("the annotation is left: %q", annotation)
	}
	second.WaitDetached()
	w.waitFence(second, noSchedule, noExecute)
	if pod := w.WaitRunning("db-0"); pod.Spec.NodeName != third.Name {
		t.Errorf("db-0 runs on %s, want %s", pod.Spec.NodeName, third.Name)
	}
}

func TestFailoverFencesOnNodeDeletion(t *testing.T) {
	t.Parallel()
	w := newFailoverWorld(t, testbed.Options{
		Roles:       []string{"failover"},
		Mode:        testbed.Standalone,
		SidecarArgs: []string{"--fence-on=node-deleted", "--fence-delay=2s", "--max-fenced=100%"},
	})
	w.runDatabase(1)

	w.dead.Kill()
	w.dead.Delete()

	w.WaitEvent(w.dead.Name, "FenceAdded", "deleted")
	w.waitMoved(1)
	w.expectWrites("delete pods/db-0", "delete volumeattachments/"+w.attachmentOf("data-db-0"))
}
