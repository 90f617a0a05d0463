package e2e

import (
	"fmt"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/csi-zonekeeper/csi-zonekeeper/test/internal/controlplane"
	"github.com/csi-zonekeeper/csi-zonekeeper/test/internal/simdriver"
	"github.com/csi-zonekeeper/csi-zonekeeper/test/internal/testbed"
	"github.com/csi-zonekeeper/csi-zonekeeper/test/internal/timeline"
)

// In each test of this file, acting would do worse than Kubernetes alone. Each ends by showing that csi-zonekeeper does act.

// leaseSilence is how long a Lease must stand still before its kubelet counts as stopped.
const leaseSilence = 20 * time.Second

func (w *failoverWorld) expectNoWritesFor(d time.Duration) {
	w.t.Helper()
	w.Sleep(d)
	w.expectWrites()
}

func TestFailoverSparesAKubeletWithAWrongClock(t *testing.T) {
	t.Parallel()
	for name, skew := range map[string]time.Duration{"slow": -25 * time.Second, "fast": time.Hour} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w := newFailoverWorld(t, testbed.Options{})
			w.runDatabase(1)
			w.dead.SetSlowToStop(true)
			w.dead.SetClockSkew(skew)
			w.dead.RenewLease()
			w.dead.SetReady(false)

			w.dead.Fence(noSchedule)

			w.waitMetric(1, "zonekeeper_failover_blocked", failoverLabel(w.dead), `cause="node-alive"`)
			w.expectNoWritesFor(leaseSilence + 3*time.Second)
			w.dead.PowerOff()
			w.waitMoved(1)
		})
	}
}

func TestFailoverLeavesItsDisksToAPodThatCannotBeDeleted(t *testing.T) {
	t.Parallel()
	for _, effect := range []corev1.TaintEffect{noExecute, noSchedule} {
		t.Run(string(effect), func(t *testing.T) {
			t.Parallel()
			w := newFailoverWorld(t, testbed.Options{})
			w.runDatabase(1)
			var allowed atomic.Bool
			w.RefusePodDeletes(func(testbed.PodDelete) bool { return !allowed.Load() })
			w.dead.Partition()
			w.dead.MarkUnreachable()
			w.dead.WaitGivenUp()

			w.dead.Fence(effect)

			w.WaitEvent(w.dead.Name, "FailoverBlocked", "db-0", "forbidden")
			w.expectNoWritesFor(failoverQuiet)
			w.dead.Unfence()
			w.dead.PowerOn()
			w.WaitRunning("db-0")
			if writers := w.DiskOf("data-db-0").Writers; !slices.Equal(writers, []string{w.dead.Name}) {
				t.Fatalf("the pod is Ready, and its disk is written from %v", writers)
			}
			allowed.Store(true)
			w.fail(noSchedule)
			w.waitMoved(1)
		})
	}
}

// Each replacement of a pod with a nodeName lands on the fenced node again.
func TestFailoverDoesNotChaseAPodThatNamesItsNode(t *testing.T) {
	t.Parallel()
	w := newFailoverWorld(t, testbed.Options{})
	w.Cloud.AddDisk("named", "zone-a")
	volume, claim := w.StaticVolume("data-named-0", nil, "named")
	named := w.StatefulSet("named", 1, nil)
	named.Spec.Template.Spec.NodeName = w.dead.Name
	w.Create(volume, claim, named, w.StatefulSet("db", 1, w.class))
	w.settle(2)

	w.fail(noSchedule)

	w.waitOnSpare(1, "named-0")
	w.Consistently(failoverQuiet, "there is at most one replacement of each pod", func() error {
		if made := len(w.timeline.Times(timeline.Created)); made > 2 {
			return fmt.Errorf("there have been %d", made)
		}
		return nil
	})
	w.dead.Unfence()
	w.dead.PowerOn()
	w.WaitRunning("named-0")
}

// A disk that is detached ahead of its pod can be wanted on the same node again, and Kubernetes notices that only in a check
// that it makes once a minute. Here that check is off, so the pod would wait for ever.
func TestFailoverCostsNothingWhenTheFenceIsTakenBack(t *testing.T) {
	t.Parallel()
	w := newFailoverWorld(t, testbed.Options{
		Exclusive:    true,
		ControlPlane: controlplane.Options{ControllerManagerArgs: []string{"--disable-attach-detach-reconcile-sync", "--controllers=*,-podgc"}},
	})
	w.Create(w.StatefulSet("db", 1, w.class))
	w.WaitAllRunning(1)
	// This finds the moment after one of Kubernetes' looks at the nodes, so that the pod must wait for a second eviction.
	decoy := w.AddNodes("b1")[0]
	decoy.Kill()
	decoy.WaitGivenUp()

	w.dead.Kill()
	w.dead.Fence(noExecute)
	w.WaitEvent(w.dead.Name, "FailoverStarted")
	w.Sleep(500 * time.Millisecond)
	w.dead.Unfence()
	w.dead.PowerOn()

	w.WaitRunning("db-0")
	if writers := w.DiskOf("data-db-0").Writers; !slices.Equal(writers, []string{w.dead.Name}) {
		t.Errorf("the pod is Ready, and its disk is written from %v", writers)
	}
	if writes := w.writes(); len(writes) > 0 && !slices.Contains(writes, "delete pods/db-0") {
		t.Errorf("the disk was taken ahead of its pod: the sidecar's writes are %q", writes)
	}
}

// Kubernetes takes a disk for mounted when its attach ends, until the Node next changes. A simulated kubelet writes no
// status without a cause, so a replacement on the spare node would wait for ever.
func TestFailoverCostsNothingWhenTheFenceIsTakenBackDuringAnAttach(t *testing.T) {
	t.Parallel()
	w := newFailoverWorld(t, testbed.Options{AttacherArgs: []string{"--timeout=2m"}})
	release := w.Cloud.Hold(simdriver.Publish)
	w.Create(w.StatefulSet("db", 1, w.class))
	w.WaitCalls(simdriver.Publish, 1)
	w.AddNodes("a-spare")

	w.fail(noSchedule)
	w.WaitEvent(w.dead.Name, "FailoverBlocked", "still attaching")
	w.dead.Unfence()
	w.dead.PowerOn()
	release()

	w.WaitRunning("db-0")
	w.expectWrites()
}
