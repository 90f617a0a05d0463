package fencing_test

import (
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/csi-zonekeeper/csi-zonekeeper/topology/evacuation"
	"github.com/csi-zonekeeper/csi-zonekeeper/topology/fencing"
)

func (w *world) fence(effect v1.TaintEffect, record fencing.FenceRecord) {
	w.now = w.now.Add(time.Minute)
	record.Time = metav1.NewTime(w.now)
	w.patch(w.machines["a1"], fencing.Fence(w.snapshot().Node("a1"), effect, record).Patch)
}

func (w *world) expectFencedBy(want string) {
	w.t.Helper()
	if record, found := fencing.FenceRecordOf(w.snapshot().Node("a1")); found != (want != "") || found && record.User != want {
		w.t.Errorf("the record is %v, found = %t, want %q", record, found, want)
	}
}

func (w *world) unfence(mayCordon bool) fencing.UnfenceStep {
	unfencer := fencing.Unfencer{Name: "test", Removes: fencing.IsOutOfService, Uncordons: true, MayCordon: mayCordon}
	step := unfencer.Step(w.snapshot(), w.snapshot().Node("a1"))
	if step.Write != nil {
		w.patch(w.machines["a1"], step.Write.Patch)
	}
	return step
}

func (w *world) expectFree() {
	w.t.Helper()
	delete(w.machines["a1"].Annotations, "zonekeeper/last-fence")
	if node := w.machines["a1"]; node.Spec.Unschedulable || len(node.Spec.Taints)+len(node.Annotations) > 0 {
		w.t.Errorf("the node is left with %+v and %v", node.Spec, node.Annotations)
	}
}

func TestFenceRecords(t *testing.T) {
	story(t, "the first stands, and says nothing of a later taint", func(w *world) {
		w.fence(v1.TaintEffectNoSchedule, fencing.FenceRecord{User: "first"})
		w.fence(v1.TaintEffectNoExecute, fencing.FenceRecord{User: "second"})
		w.expectFencedBy("first")
		w.machines["a1"].Spec.Taints = []v1.Taint{evacuation.Taint(v1.TaintEffectNoExecute)}
		w.expectFencedBy("")
	})
	story(t, "a person's replaces the sidecar's", func(w *world) {
		w.fence(v1.TaintEffectNoSchedule, fencing.FenceRecord{User: "csi-zonekeeper", Installation: ebs})
		w.expectFencedBy("csi-zonekeeper")
		w.fence(v1.TaintEffectNoExecute, fencing.FenceRecord{User: "admin"})
		w.expectFencedBy("admin")
		w.unfence(false)
		w.expectFree()
	})
	storedByARelease := func(w *world, key, value string) {
		taint := evacuation.Taint(v1.TaintEffectNoExecute)
		taint.TimeAdded = new(metav1.NewTime(w.now))
		w.machines["a1"].Spec.Taints, w.machines["a1"].Annotations = []v1.Taint{taint}, map[string]string{key: value}
	}
	story(t, "a released plugin's is read", func(w *world) {
		storedByARelease(w, "zonekeeper/fenced-by", `{"user":"admin","reason":"off","time":"2026-01-01T00:00:00Z"}`)
		w.expectFencedBy("admin")
		record := w.machines["a1"].Annotations["zonekeeper/fenced-by"]
		w.unfence(false)
		if kept := w.machines["a1"].Annotations["zonekeeper/last-fence"]; kept != record {
			w.t.Errorf("who fenced the node is kept as %q, want %q", kept, record)
		}
		w.expectFree()
	})
	story(t, "a released sidecar's fence is ended", func(w *world) {
		storedByARelease(w, "zonekeeper/fenced", ebs+"/2026-01-01T00:00:00Z")
		if err := w.config.Fencing.On.Set("cloud-shutdown"); err != nil {
			w.t.Fatal(err)
		}
		w.restart()
		w.expect(time.Second, "a1 has 0 taints")
		w.expectFree()
	})
}

func TestAKubeletThatHasRestartedHidesItsMounts(t *testing.T) {
	comeBack := func(w *world, bootID string) {
		w.fence(v1.TaintEffectNoExecute, fencing.FenceRecord{})
		clear(w.pods)
		clear(w.attachments)
		w.machines["a1"].Status.VolumesAttached, w.machines["a1"].noPlugin = nil, true
		w.report(bootID)
	}
	story(t, "until the node plugin is back", func(w *world) {
		comeBack(w, "first")
		if step := w.unfence(false); step.Write != nil {
			w.t.Fatal("the node is taken for clean")
		}
		if swap, next := w.unfence(true), w.unfence(true); !swap.Cordons || !swap.Untaints || next.Write != nil {
			w.t.Fatalf("the steps are %+v and %+v", swap, next)
		}
		w.machines["a1"].noPlugin = false
		w.unfence(true)
		w.expectFree()
	})
	story(t, "but not after a reboot", func(w *world) {
		comeBack(w, "second")
		w.unfence(false)
		w.expectFree()
	})
}

func TestATaintStaysUntilKubernetesHasRemovedItsOwn(t *testing.T) {
	story(t, "unresponsive", func(w *world) {
		w.failOver()
		spec := &w.machines["a1"].Spec
		spec.Taints = append(spec.Taints, v1.Taint{Key: v1.TaintNodeUnreachable, Effect: v1.TaintEffectNoExecute})
		w.set(true, true, "a1")
		w.report("second")
		w.expect(30 * time.Second)
		spec.Taints = spec.Taints[:1]
		w.expect(time.Second, "a1 has 0 taints")
	})
}

func TestATaintStaysUntilKubernetesHasNoticedTheDetaches(t *testing.T) {
	story(t, "out-of-service", func(w *world) {
		w.fence(v1.TaintEffectNoSchedule, fencing.FenceRecord{})
		clear(w.pods)
		clear(w.attachments)
		if step := w.unfence(true); step.Write != nil || len(step.Left.Unnoticed) != 1 {
			w.t.Fatalf("the step is %+v", step)
		}
		// Neither a disk without a PV nor one of an in-tree plugin is waited for.
		w.machines["a1"].Status.VolumesAttached = []v1.AttachedVolume{{Name: "kubernetes.io/csi/" + ebs + "^gone"}, {Name: "kubernetes.io/fc/db"}}
		w.report("second")
		w.unfence(false)
		w.expectFree()
	})
	story(t, "unresponsive", func(w *world) {
		w.powerCut("a1")
		w.expect(20*time.Second, taint, deletePod, detach)
		delete(w.attachments, "db@a1")
		w.expect(tick, release)
		w.set(true, true, "a1")
		w.report("second")
		w.expect(30 * time.Second)
		w.machines["a1"].Status.VolumesAttached = nil
		w.expect(time.Second, "a1 has 0 taints")
	})
}
