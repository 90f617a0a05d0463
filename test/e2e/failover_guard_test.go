package e2e

import (
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	corev1 "k8s.io/api/core/v1"

	"github.com/csi-zonekeeper/csi-zonekeeper/test/internal/simdriver"
	"github.com/csi-zonekeeper/csi-zonekeeper/test/internal/testbed"
)

// guardForEver keeps the guard's time-out from ending a hold that something else should end.
const guardForEver = "--attach-guard-timeout=1h"

// guardWorld has a free disk, db, with a detach from the cordoned node old that fails with a code.
type guardWorld struct {
	*failoverWorld
	old *testbed.Node
}

func newGuardWorld(t *testing.T, options testbed.Options, code codes.Code, attributes map[string]string) *guardWorld {
	t.Helper()
	w := &guardWorld{failoverWorld: newFailoverWorld(t, options)}
	w.old = w.AddNodes("a-old")[0]
	failoverCordon(w.old)
	w.Cloud.Inject(func(call simdriver.Call) simdriver.Fault {
		if call.Node != w.old.Name {
			return simdriver.Fault{}
		}
		return simdriver.Fault{Err: status.Error(code, "injected fault")}
	})
	w.Cloud.AddDisk("db", "zone-a")
	volume, claim := w.StaticVolume("data-db-0", nil, "db")
	volume.Spec.CSI.VolumeAttributes = attributes
	w.Create(volume, claim)
	w.LeaveAttachment(volume, w.old.Name)
	w.WaitCalls(simdriver.Unpublish, 1)
	return w
}

func failoverCordon(node *testbed.Node) {
	node.Update(func(n *corev1.Node) { n.Spec.Unschedulable = true })
}

// waitHeld starts the disk's pod, and waits until the guard refuses its attach and says so.
func (w *guardWorld) waitHeld() {
	w.t.Helper()
	w.Create(w.StatefulSet("db", 1, nil))
	w.WaitEvent("data-db-0", "AttachHeld", w.old.Name)
}

// waitRunsAllTheSame checks that it is not the end of the old detach that lets the pod run.
func (w *guardWorld) waitRunsAllTheSame() {
	w.t.Helper()
	w.WaitRunning("db-0")
	if len(w.old.Attachments()) != 1 {
		w.t.Error("the old attachment has gone, so the guard was not put to the test")
	}
}

func TestGuardStandsAsideWhenTheDriverKnowsNoSuchNode(t *testing.T) {
	t.Parallel()
	w := newGuardWorld(t, testbed.Options{SidecarArgs: []string{guardForEver}}, codes.NotFound, nil)

	w.Create(w.StatefulSet("db", 1, nil))

	w.waitRunsAllTheSame()
}

func TestGuardStandsAsideWhenTheOldNodeGoes(t *testing.T) {
	t.Parallel()
	w := newGuardWorld(t, testbed.Options{SidecarArgs: []string{guardForEver}}, codes.Internal, nil)
	w.waitHeld()

	w.old.PowerOff()
	w.old.Delete()

	w.waitRunsAllTheSame()
}

func TestGuardStandsAsideForADiskThatIsAttachedByForce(t *testing.T) {
	t.Parallel()
	options := testbed.Options{SidecarArgs: []string{guardForEver}, Driver: simdriver.Config{Name: "pd.csi.storage.gke.io"}}
	w := newGuardWorld(t, options, codes.Internal, map[string]string{"force-attach": "true"})

	w.Create(w.StatefulSet("db", 1, nil))

	w.waitRunsAllTheSame()
}

func TestGuardStandsAsideAfterItsTimeout(t *testing.T) {
	t.Parallel()
	const timeout = 15 * time.Second
	// Unless it is woken, the attacher does not try again.
	w := newGuardWorld(t, testbed.Options{
		SidecarArgs:  []string{"--attach-guard-timeout=" + timeout.String()},
		AttacherArgs: []string{"--retry-interval-start=1h", "--retry-interval-max=1h"},
	}, codes.Internal, nil)
	asked := w.old.Attachments()[0].DeletionTimestamp

	w.Create(w.StatefulSet("db", 1, nil))

	w.waitRunsAllTheSame()
	for _, call := range w.Cloud.Calls(simdriver.Publish) {
		if after := call.Start.Sub(asked.Time); call.Node != w.old.Name && after < timeout {
			t.Errorf("an attach reached the driver %s after the detach was asked for", after)
		}
	}
}

// The stuck attachment is from before the install, and the disk has been in use elsewhere since. Then that node is drained.
func TestGuardIgnoresALeftoverFromBeforeTheInstall(t *testing.T) {
	t.Parallel()
	w := newGuardWorld(t, testbed.Options{Mode: testbed.Stock, SidecarArgs: []string{guardForEver}}, codes.Internal, nil)
	w.Sleep(time.Second) // Timestamps have whole seconds.
	w.Create(w.StatefulSet("db", 1, nil))
	w.settle(1)
	w.Controller().Kill()
	w.SetMode(testbed.Proxy)
	w.NewController().Start()

	failoverCordon(w.dead)
	w.Delete(w.GetPod("db-0"))

	w.waitOnSpare(1)
	w.waitRunsAllTheSame()
}

func TestFailoverFromADeletedInstance(t *testing.T) {
	t.Parallel()
	w := newFailoverWorld(t, testbed.Options{SidecarArgs: []string{guardForEver}})
	w.runDatabase(1)
	w.dead.PowerOff()
	w.Cloud.DeleteMachine(w.dead.Name)

	w.fail(noSchedule)

	w.WaitEvent("data-db-0", "FailoverBlocked", "no machine "+w.dead.Name)
	if w.attachesEarly() {
		w.waitOnSpare(1)
	}
}

func TestFailoverReportsASlowDetach(t *testing.T) {
	t.Parallel()
	// Real drivers' manifests give the attacher minutes, so no error ever shows.
	w := newFailoverWorld(t, testbed.Options{AttacherArgs: []string{"--timeout=1h"}})
	w.runDatabase(1)
	release := w.Cloud.Hold(simdriver.Unpublish)

	w.fail(noSchedule)

	w.WaitEvent("data-db-0", "FailoverBlocked", "has been detaching for more than")
	w.waitMetric(1, "zonekeeper_failover_blocked", failoverLabel(w.dead), `cause="detach-slow"`)
	if a := w.dead.Attachments(); len(a) != 1 || a[0].Status.DetachError != nil || !slices.ContainsFunc(a[0].Finalizers, func(f string) bool {
		return strings.HasPrefix(f, "external-attacher/")
	}) {
		t.Errorf("want one attachment with its finalizer and no error, got %v", a)
	}
	release()
	w.waitMoved(1)
}

func TestFailoverWhenTheLeadersDriverDies(t *testing.T) {
	t.Parallel()
	w := newFailoverWorld(t, testbed.Options{Replicas: 2, Manual: true})
	first, second := w.NewController(), w.NewController()
	first.Start()
	w.runDatabase(1)
	second.Start()

	first.Driver.Kill()
	w.fail(noSchedule)
	w.Create(w.StatefulSet("new", 1, w.class))

	w.waitMoved(2)
	if leader := w.Leader("attacher"); leader != second {
		t.Errorf("the attacher's leader is %s", leader.Name)
	}
	if err := errors.Join(first.Health(""), first.Sidecar.Crashed()); err != nil {
		t.Errorf("csi-zonekeeper must outlive its driver: %v", err)
	}
}
