package fencing_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/csi-zonekeeper/csi-zonekeeper/topology/evacuation"
	"github.com/csi-zonekeeper/csi-zonekeeper/topology/fencing"
)

// notReady is Kubernetes giving a node up, and its pods with it.
func (w *world) notReady(name string) {
	ready := &w.machines[name].Status.Conditions[0]
	ready.Status, ready.LastTransitionTime = v1.ConditionUnknown, metav1.NewTime(w.now)
	for _, pod := range w.pods {
		if pod.Spec.NodeName == name {
			pod.Status.Conditions = []v1.PodCondition{{Type: v1.PodReady, Status: v1.ConditionFalse}}
		}
	}
}

// detached ends a detach from a1, and has Kubernetes notice once we have released the disk.
func (w *world) detached(volume string, writes ...string) {
	w.t.Helper()
	delete(w.attachments, volume+"@a1")
	w.expect(tick, writes...)
	status := &w.machines["a1"].Status
	status.VolumesAttached = slices.DeleteFunc(status.VolumesAttached, func(a v1.AttachedVolume) bool {
		return strings.HasSuffix(string(a.Name), "^"+volume)
	})
}

func (w *world) withoutLimit() {
	if err := w.config.Fencing.Max.Set("100%"); err != nil {
		w.t.Fatal(err)
	}
	w.restart()
}

func (w *world) ownedBy(pod, apiVersion, kind string) {
	w.pods[pod].OwnerReferences = []metav1.OwnerReference{{APIVersion: apiVersion, Kind: kind, Name: "set", Controller: new(true)}}
}

// addReplica adds a Ready pod of the StatefulSet named set.
func (w *world) addReplica(name, node string) {
	w.addPod(name, node)
	w.ownedBy(name, "apps/v1", "StatefulSet")
	w.pods[name].Status.Phase = v1.PodRunning
}

// replaceDB makes pod db again, on node a2.
func (w *world) replaceDB() *v1.Pod {
	const name, node = "db", "a2"
	w.pods[name] = &v1.Pod{ObjectMeta: meta(name), Spec: v1.PodSpec{NodeName: node}}
	w.pods[name].UID += "-next"
	w.ownedBy(name, "apps/v1", "StatefulSet")
	w.use(name, name)
	return w.pods[name]
}

func TestAReplacementThatLandsOnTheSilentNodeIsMovedToo(t *testing.T) {
	land := func(w *world) {
		w.failOver()
		next := w.replaceDB()
		next.Spec.NodeName, next.CreationTimestamp = "a1", metav1.NewTime(w.now)
		w.attach("db", "a1").UID += "-next"
		w.expect(9 * time.Second)
		w.expect(2*time.Second, deletePod)
	}
	story(t, "not as fast as it is made, and its VolumeAttachment stays while Kubernetes may be waiting for it", func(w *world) {
		land(w)
		w.expect(108 * time.Second)
		w.expect(2*time.Second, detach)
	})
	story(t, "that wait is over once the node's status lists the disk", func(w *world) {
		land(w)
		w.machines["a1"].Status.VolumesAttached = []v1.AttachedVolume{{Name: "kubernetes.io/csi/" + ebs + "^db"}}
		w.expect(time.Second, detach)
	})
}

func TestNeighboursOfASilentNode(t *testing.T) {
	story(t, "one that died with it is waited for, until it can get no replacement", func(w *world) {
		w.addNode("a4")
		w.expect(21 * time.Second)
		w.machines["a2"].renewed = w.now.Add(-time.Second) // Its Lease is not overdue when a1's countdown ends.
		w.expect(9 * time.Second)
		w.expect(9 * time.Second)
		w.set(false, false, "a1", "a2")
		w.expect(40 * time.Second)
		w.expectEvent(1, fencing.FailoverBlocked, "node a2 has stopped answering too")
		w.notReady("a2")
		w.expect(10 * time.Second)
		w.machines["a2"].Spec.Taints = []v1.Taint{{Key: v1.TaintNodeUnreachable, Effect: v1.TaintEffectNoSchedule}}
		w.expect(tick, taint, deletePod, detach)
	})
	story(t, "one that gets a pod just as it dies is failed over in turn", func(w *world) {
		w.addNode("a4")
		w.powerCut("a2")
		w.pass(5 * time.Second)
		w.addPod("web", "a2")
		w.expect(30*time.Second, "a2 has 1 taints", "force-delete pod web", "delete VolumeAttachment web@a2")
	})
	story(t, "one in a zone that the disk does not reach is not waited for", func(w *world) {
		w.powerCut("a1", "b1")
		w.expect(20*time.Second, taint, deletePod, detach)
	})
	story(t, "one that was lost long before does not count against the zone", func(w *world) {
		w.powerCut("a3")
		w.notReady("a3")
		w.expect(time.Minute)
		w.set(false, false, "a1")
		w.expect(20*time.Second, taint, deletePod, detach)
	})
	story(t, "those that Kubernetes gives up a moment sooner do count", func(w *world) {
		w.powerCut("a1", "a2", "a3")
		w.notReady("a2")
		w.notReady("a3")
		w.expect(2 * time.Minute)
		w.expectEvent(1, fencing.FailoverBlocked, "only 0 of the 2 other nodes of its zone")
	})
	alone := func(w *world) {
		delete(w.machines, "a2")
		delete(w.machines, "a3")
		w.volumes["db"].Spec.NodeAffinity = nil
	}
	story(t, "other zones speak for a node that is alone in its own", func(w *world) {
		alone(w)
		w.powerCut("a1")
		w.expect(20*time.Second, taint, deletePod, detach)
	})
	story(t, "and against it", func(w *world) {
		alone(w)
		w.powerCut("a1", "b1")
		w.expect(2 * time.Minute)
		w.expectEvent(1, fencing.FailoverBlocked, "only 0 of the 1 nodes asked in other zones")
	})
	story(t, "the first pool by name does not speak for the whole cluster", func(w *world) {
		delete(w.machines, "a2")
		delete(w.machines, "a3")
		w.volumes["db"].Spec.NodeAffinity.Required.NodeSelectorTerms[0].MatchExpressions[0].Values = []string{"a", "b"}
		cutOff := []string{"a1"}
		for _, digit := range strings.Split("123456789", "") {
			for _, pool := range []string{"b", "c", "d"} {
				w.addNode(pool + digit)
			}
			cutOff = append(cutOff, "c"+digit, "d"+digit)
		}
		w.powerCut(cutOff...)
		w.expect(time.Minute)
		w.expectEvent(1, fencing.FailoverBlocked, "of the 9 nodes asked in other zones")
	})
	story(t, "a successor at its address does not answer for it", func(w *world) {
		w.powerCut("a1")
		w.machines["a1"].answers = true
		w.addNode("a4")
		w.machines["a4"].Status.Addresses = w.machines["a1"].Status.Addresses
		w.expect(25*time.Second, taint, deletePod, detach)
	})
	story(t, "a connection with no handshake counts as silence once the node is not Ready", func(w *world) {
		w.powerCut("a1")
		w.machines["a1"].accepts = true
		w.expect(45 * time.Second)
		w.expectEvent(1, fencing.FailoverBlocked, "a service mesh accepts connections")
		w.notReady("a1")
		w.expect(tick, taint, deletePod, detach)
	})
}

func TestAZoneWithLittleRoom(t *testing.T) {
	story(t, "anti-affinity by zone lets the pod move", func(w *world) {
		w.pods["db"].Labels = map[string]string{"app": "db"}
		apart := v1.PodAffinityTerm{TopologyKey: v1.LabelTopologyZone, LabelSelector: &metav1.LabelSelector{MatchLabels: w.pods["db"].Labels}}
		w.pods["db"].Spec.Affinity = &v1.Affinity{
			PodAntiAffinity: &v1.PodAntiAffinity{RequiredDuringSchedulingIgnoredDuringExecution: []v1.PodAffinityTerm{apart}},
		}
		w.failOver()
	})
	story(t, "a full zone gets a Pending pod once the node is not Ready", func(w *world) {
		w.roomFor("0")
		w.powerCut("a1")
		w.expect(45 * time.Second)
		w.notReady("a1")
		w.expect(tick, taint, deletePod, detach)
		w.expectEvent(1, fencing.FailoverStarted, "silent for 45.3s", "Pending until a node is added")
	})
	story(t, "but not a pod that no new node could run", func(w *world) {
		w.machines["a1"].Labels[v1.LabelHostname] = "a1"
		w.pods["db"].Spec.NodeSelector = map[string]string{v1.LabelHostname: "a1"}
		w.powerCut("a1")
		w.notReady("a1")
		w.expect(time.Minute)
		w.expectEvent(2, fencing.FailoverBlocked, "ties it to this node")
	})
	story(t, "a Terminating pod needs no room", func(w *world) {
		w.roomFor("0")
		w.pods["db"].DeletionTimestamp = new(metav1.NewTime(w.now))
		w.failOver()
	})
	story(t, "a pod that was left behind is judged again, also by a new leader", func(w *world) {
		w.addPod("web", "a1")
		w.roomFor("1")
		w.powerCut("a1")
		w.expect(20*time.Second, taint, deletePod, detach)
		w.replaceDB()
		w.detached("db", "a1 uses 1 disks")
		w.restart()
		w.expect(time.Minute)
		in := fencing.Input{Name: "a1", Now: w.now, Snapshot: w.snapshot(), Heartbeats: w.heartbeats}
		in.Live = &fencing.Live{Read: fencing.ReadPods, Node: in.Snapshot.Node("a1"), Lease: w.machines["a1"].lease()}
		if blocked := w.failover.Step(in).Gauges.Blocked; blocked["not-eligible"] != 1 {
			w.t.Errorf("the gauge shows %v", blocked)
		}
		w.notReady("a1")
		w.expect(tick, taint, "force-delete pod web", "delete VolumeAttachment web@a1")
		w.expectEvent(1, fencing.FailoverStarted, "auto/started")
	})
	story(t, "a recorded pod whose room has gone is reported", func(w *world) {
		w.powerCut("a1")
		w.writesLeft = 1
		w.expect(20*time.Second, taint)
		w.roomFor("0")
		w.restart()
		w.expect(time.Minute)
		w.expectEvent(2, fencing.FailoverBlocked, "it is not moved for now")
	})
}

func TestOrderedReplicas(t *testing.T) {
	ordered := func(name string, play func(*world)) {
		story(t, name, func(w *world) {
			w.volumes["db"].Spec.StorageClassName = ""
			w.addReplica("set-1", "a1")
			play(w)
		})
	}
	moved := []string{taint, "force-delete pod set-1", "delete VolumeAttachment set-1@a1"}
	ordered("one stays while an earlier one is Pending", func(w *world) {
		w.addReplica("set-0", "b1")
		w.pods["set-0"].Status.Phase = v1.PodPending
		w.powerCut("a1")
		w.notReady("a1")
		w.expect(time.Minute)
		w.expectEvent(2, fencing.FailoverBlocked, "while pod set-0 is not Ready")
		w.pods["set-0"].Status.Phase = v1.PodRunning
		w.expect(tick, moved...)
	})
	ordered("or is missing", func(w *world) {
		w.addReplica("set-0", "b1")
		delete(w.pods, "set-0")
		w.powerCut("a1")
		w.expect(time.Minute)
	})
	ordered("ordinals may start at 1", func(w *world) {
		w.powerCut("a1")
		w.expect(20*time.Second, moved...)
	})
	ordered("or was failing on the same node", func(w *world) {
		w.addReplica("set-0", "a1")
		w.pods["set-0"].Status.Phase = v1.PodPending
		w.powerCut("a1")
		w.notReady("a1")
		w.expect(20*time.Second, taint, "force-delete pod set-0", "delete VolumeAttachment set-0@a1")
	})
	ordered("two of one node move together", func(w *world) {
		w.addReplica("set-0", "a1")
		w.powerCut("a1")
		w.notReady("a1")
		w.expect(20*time.Second, taint, "force-delete pod set-0", moved[1], "delete VolumeAttachment set-0@a1", moved[2])
	})
}

func TestAnOwnerThatPromotesAStandby(t *testing.T) {
	operated := func(name string, play func(*world)) {
		story(t, name, func(w *world) {
			w.ownedBy("db", "postgresql.cnpg.io/v1", "Cluster")
			w.powerCut("a1")
			play(w)
		})
	}
	operated("loses its pod only once the disk has detached", func(w *world) {
		w.expect(20*time.Second, taint, detach)
		w.roomFor("0") // There is no way back.
		w.restart()
		w.expect(time.Minute)
		w.detached("db", deletePod, release)
	})
	operated("waits for all of its disks", func(w *world) {
		w.addPod("wal", "a1")
		delete(w.pods, "wal")
		w.use("db", "wal")
		w.expect(20*time.Second, taint, detach, "delete VolumeAttachment wal@a1")
		w.detached("wal")
		w.detached("db", deletePod, "a1 uses 1 disks")
	})
	operated("has a failing detach retried", func(w *world) {
		w.expect(20*time.Second, taint, detach)
		w.attachments["db@a1"].Status.DetachError = &storagev1.VolumeError{Message: "busy"}
		w.expect(5*time.Second, "retry the detach of VolumeAttachment db@a1")
	})
	operated("is not left on a dead mount when the node returns", func(w *world) {
		w.expect(20*time.Second, taint, detach)
		w.set(true, true, "a1")
		w.expect(time.Minute)
		w.attach("db", "a1").UID = "attached again"
		w.expect(tick, deletePod)
	})
	operated("keeps it if the node returns before the detach", func(w *world) {
		w.writesLeft = 1
		w.expect(20*time.Second, taint)
		w.set(true, true, "a1")
		w.restart()
		w.expect(time.Minute, untaint)
	})
	operated("keeps the disk of a pod that can no longer be deleted", func(w *world) {
		w.writesLeft = 1
		w.expect(20*time.Second, taint)
		w.deletesRefused = true
		w.restart()
		w.expect(time.Minute)
	})
	operated("an unknown owner that has opted in may be one", func(w *world) {
		w.ownedBy("db", "example.com/v1", "Database")
		w.pods["db"].Labels = map[string]string{fencing.RecreatedLabel: "true"}
		w.expect(20*time.Second, taint, detach)
		w.detached("db", deletePod, release)
	})
}

func TestAStuckFailoverHoldsOthersUpForAMinute(t *testing.T) {
	other := []string{"b1 has 1 taints", "force-delete pod web", "delete VolumeAttachment web@b1"}
	stuck := func(name string, play func(*world)) {
		story(t, name, func(w *world) {
			w.addNode("b2")
			w.addPod("web", "b1")
			w.withoutLimit()
			play(w)
		})
	}
	stuck("a detach that never ends", func(w *world) {
		w.powerCut("a1", "b1")
		w.expect(20*time.Second, taint, deletePod, detach)
		w.expect(time.Minute - tick)
		w.expect(tick, other...)
	})
	stuck("a fenced node that keeps a pod with a finalizer", func(w *world) {
		pod := w.pods["db"]
		pod.Finalizers, pod.DeletionTimestamp, pod.DeletionGracePeriodSeconds = []string{"hold"}, new(metav1.NewTime(w.now)), new(int64(0))
		w.powerCut("a1")
		w.notReady("a1")
		w.machines["a1"].Spec.Taints = []v1.Taint{evacuation.Taint(v1.TaintEffectNoExecute)}
		w.pass(2 * time.Minute)
		w.log = nil
		w.set(false, false, "b1")
		w.expect(20*time.Second, other...)
	})
	story(t, "a force delete that was cut short is made again", func(w *world) {
		w.powerCut("a1")
		w.pods["db"].DeletionTimestamp, w.pods["db"].DeletionGracePeriodSeconds = new(metav1.NewTime(w.now)), new(int64(0))
		w.expect(20*time.Second, taint, deletePod, detach)
	})
	story(t, "a Job's pod that its finalizer keeps is ended, and frees its disk", func(w *world) {
		w.ownedBy("db", "batch/v1", "Job")
		w.pods["db"].Finalizers = []string{"batch.kubernetes.io/job-tracking"}
		w.powerCut("a1")
		w.expect(20*time.Second, taint, deletePod, "set phase Failed on pod db", detach)
	})
}

func TestADiskThatItsPodHasLeft(t *testing.T) {
	story(t, "is freed for the replacement", func(w *world) {
		w.expect(30 * time.Second)
		w.notReady("a1")
		w.replaceDB()
		w.powerCut("a1")
		w.expect(20*time.Second, taint, detach)
		w.detached("db", release)
	})
	story(t, "stays while nothing waits for it", func(w *world) {
		delete(w.pods, "db")
		w.powerCut("a1")
		w.expect(time.Minute)
	})
	story(t, "stays if it is all that keeps the replacement from a share", func(w *world) {
		pod := w.replaceDB()
		pod.Spec.Volumes = append(pod.Spec.Volumes, v1.Volume{VolumeSource: v1.VolumeSource{NFS: &v1.NFSVolumeSource{}}})
		w.powerCut("a1")
		w.expect(time.Minute)
		w.expectEvent(2, fencing.FailoverBlocked, "inline network")
	})
}

func TestVolumesThatDoNotMatter(t *testing.T) {
	story(t, "an inline volume that is read only", func(w *world) {
		secrets := v1.Volume{VolumeSource: v1.VolumeSource{CSI: &v1.CSIVolumeSource{ReadOnly: new(true)}}}
		w.pods["db"].Spec.Volumes = append(w.pods["db"].Spec.Volumes, secrets)
		w.failOver()
	})
	story(t, "a generic ephemeral volume opts no pod in", func(w *world) {
		w.claimOwners = []metav1.OwnerReference{{APIVersion: "v1", Kind: "Pod", Name: "db", Controller: new(true)}}
		w.powerCut("a1")
		w.expect(time.Minute)
	})
}

func TestStoredRecords(t *testing.T) {
	store := func(w *world, driver, disks string) {
		at := w.machines["a1"].renewed.Format(time.RFC3339)
		w.machines["a1"].Spec.Taints = []v1.Taint{fencing.UnresponsiveTaint()}
		w.machines["a1"].Annotations = map[string]string{
			fencing.UnresponsiveKey: `{"driver":"` + driver + `","disks":["` + disks + `"],"bootID":"first","renewed":"` + at +
				`","heartbeat":"2026-01-01T00:00:00Z"}`,
		}
	}
	story(t, "that of the last release is carried on", func(w *world) {
		w.powerCut("a1")
		store(w, ebs, string(dbDisk))
		w.restart()
		w.expect(tick, deletePod, detach)
		w.detached("db", release)
		w.set(true, true, "a1")
		w.report("second")
		w.expect(time.Minute, untaint)
	})
	story(t, "another installation's is left as it is, and keeps the taint", func(w *world) {
		w.powerCut("a1")
		store(w, "cinder.csi.openstack.org", "other")
		theirs := w.machines["a1"].Annotations[fencing.UnresponsiveKey]
		w.expect(20*time.Second, taint, deletePod, detach)
		if record, _ := fencing.RecordOf(w.snapshot().Node("a1")); !slices.Equal(record.Disks, []v1.UniqueVolumeName{"other", dbDisk}) {
			w.t.Errorf("the guard sees the disks %v", record.Disks)
		}
		w.detached("db", release)
		w.set(true, true, "a1")
		w.report("second")
		w.expect(time.Minute, taint)
		if left := w.machines["a1"].Annotations; len(left) != 1 || left[fencing.UnresponsiveKey] != theirs {
			w.t.Errorf("the annotations are %v", left)
		}
	})
}
