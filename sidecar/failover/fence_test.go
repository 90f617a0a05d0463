package failover_test

import (
	"errors"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	clienttesting "k8s.io/client-go/testing"

	"github.com/csi-zonekeeper/csi-zonekeeper/topology/evacuation"
	"github.com/csi-zonekeeper/csi-zonekeeper/topology/fencing"
)

const patchNode = "patch dead"

func (r *rig) shutDown(name string) {
	r.put(node(name, v1.ConditionUnknown, v1.Taint{Key: "node.cloudprovider.kubernetes.io/shutdown", Effect: noSchedule}))
}

func (r *rig) fenceOn(signals string) (stop func()) {
	r.must(r.Fencing.On.Set(signals))
	return r.start()
}

func (r *rig) expectFence(want ...v1.TaintEffect) {
	r.t.Helper()
	var got []v1.TaintEffect
	for _, taint := range r.node(dead).Spec.Taints {
		if taint.Key == v1.TaintNodeOutOfService {
			got = append(got, taint.Effect)
		}
	}
	if !slices.Equal(got, want) {
		r.t.Errorf("the node is fenced with %v, want %v", got, want)
	}
}

func (r *rig) comeBack(changes ...func(*v1.Node)) {
	n := r.node(dead)
	n.Status = node(dead, v1.ConditionTrue).Status
	for _, change := range changes {
		change(n)
	}
	r.put(n)
}

func TestFencingOnShutdown(t *testing.T) {
	scenario(t, "by default it only asks", func(r *rig) {
		r.start()
		r.shutDown(dead)
		r.expect(15 * time.Minute)
		r.expectEvents(2, fencing.FenceNeeded, "kubectl taint node dead node.kubernetes.io/out-of-service=nodeshutdown:NoExecute")
		r.expectMetric(true, `unfenced_node_attachments{node="dead"} 1`)
		r.comeBack()
		r.expectMetric(false, "unfenced_node_attachments")
	})
	scenario(t, "fence, evacuate, evict, clean up", func(r *rig) {
		stop := r.fenceOn("cloud-shutdown")
		r.expect(time.Hour)
		r.shutDown(dead)
		r.expect(59 * time.Second)
		r.expect(time.Second, patchNode, detach, forceDelete)
		r.expect(5 * time.Second)
		r.expectFence(noSchedule)
		r.remove(attachment("db", dead))
		r.expect(2*time.Second, patchNode)
		r.expectFence(noSchedule, noExecute)

		stop()
		r.lead()
		r.comeBack(func(n *v1.Node) { n.Status.VolumesInUse = []v1.UniqueVolumeName{"db"} })
		r.expect(20 * time.Second)
		r.expectEvents(1, fencing.FailoverBlocked, "the mount of db")
		r.comeBack()
		r.expect(time.Minute, patchNode)
		r.expectFence()
		r.expectEvents(1, fencing.FenceRemoved, "")
		if left := r.node(dead).Annotations; len(left) != 1 || left["zonekeeper/last-fence"] == "" {
			t.Errorf("the annotations are %v, want only who fenced the node", left)
		}
	})
	scenario(t, "not while Kubernetes has yet to remove its own", func(r *rig) {
		r.fenceOn("cloud-shutdown")
		r.shutDown(dead)
		r.expect(time.Minute, patchNode, detach, forceDelete)
		r.remove(attachment("db", dead))
		notReady := v1.Taint{Key: v1.TaintNodeNotReady, Effect: noSchedule}
		r.comeBack(func(n *v1.Node) { n.Spec.Taints = append(n.Spec.Taints, notReady) })
		r.expect(time.Minute)
		r.comeBack(func(n *v1.Node) {
			n.Spec.Taints = slices.DeleteFunc(n.Spec.Taints, func(taint v1.Taint) bool { return taint == notReady })
		})
		r.expect(time.Second, patchNode)
		r.expectFence()
	})
	scenario(t, "a mount that outlasts the node plugin turns the taint into a cordon", func(r *rig) {
		r.fenceOn("cloud-shutdown")
		r.shutDown(dead)
		r.expect(time.Minute, patchNode, detach, forceDelete)
		r.remove(attachment("db", dead))
		r.comeBack(func(n *v1.Node) { n.Status.VolumesInUse = []v1.UniqueVolumeName{"db"} })
		r.expect(29 * time.Second)
		r.expect(time.Hour, patchNode)
		r.expectFence()
		if !r.node(dead).Spec.Unschedulable {
			t.Error("the node takes pods, with a stale mount")
		}
		r.comeBack()
		r.expect(time.Minute, patchNode)
		if n := r.node(dead); n.Spec.Unschedulable || n.Annotations[fencing.CordonedAnnotation] != "" {
			t.Errorf("the node is left cordoned, or with the annotations %v", n.Annotations)
		}
	})
	scenario(t, "an API outage is no silence", func(r *rig) {
		var down atomic.Bool
		r.react("get", "*", func(clienttesting.Action) (bool, runtime.Object, error) {
			return down.Load(), nil, errors.New("down")
		})
		r.fenceOn("cloud-shutdown")
		r.shutDown(dead)
		r.expect(3 * time.Second)
		down.Store(true)
		r.expect(5 * time.Minute)
		down.Store(false)
		r.expect(time.Minute)
		r.expect(2*time.Second, patchNode, detach, forceDelete)
	})
	scenario(t, "a stuck detach does not keep the other pods for ever", func(r *rig) {
		r.fenceOn("cloud-shutdown")
		r.shutDown(dead)
		r.expect(time.Minute, patchNode, detach, forceDelete)
		r.expect(30*time.Second, patchNode)
		r.comeBack()
		r.expect(time.Minute)
		r.expectEvents(1, fencing.FailoverBlocked, "gone: VolumeAttachment db@dead")
	})
	scenario(t, "a renewal starts the delay again", func(r *rig) {
		r.fenceOn("cloud-shutdown")
		r.shutDown(dead)
		r.expect(59 * time.Second)
		r.put(lease(dead, time.Now()))
		r.expect(time.Minute)
		r.expect(time.Second, patchNode, detach, forceDelete)
	})
	scenario(t, "someone else's taint is kept", func(r *rig) {
		r.fenceOn("cloud-shutdown")
		r.shutDown(dead)
		r.expect(time.Minute, patchNode, detach, forceDelete)
		r.remove(attachment("db", dead))
		r.comeBack(func(n *v1.Node) { n.Spec.Taints = []v1.Taint{evacuation.Taint(noSchedule)} })
		r.expect(time.Minute, patchNode)
		r.expectFence(noSchedule)
	})
	scenario(t, "a cache that still shows our annotation causes no second write", func(r *rig) {
		r.freeze("nodes")
		back := node(dead, v1.ConditionTrue)
		back.Annotations = map[string]string{"zonekeeper/fenced": driver + "/2000-01-01T00:00:00Z", "zonekeeper/fenced-by": "{}"}
		r.put(back)
		r.fenceOn("cloud-shutdown")
		r.expect(time.Minute, patchNode)
	})
	scenario(t, "the limit counts nodes that others fenced", func(r *rig) {
		r.put(node("other", v1.ConditionUnknown, evacuation.Taint(noExecute)))
		r.fenceOn("cloud-shutdown")
		r.shutDown(dead)
		r.expect(5 * time.Minute)
		r.expectEvents(1, fencing.FailoverBlocked, "--max-fenced=20% allows no more than the 1 of 3")
		r.put(node("other", v1.ConditionTrue))
		r.expect(10*time.Second, patchNode, detach, forceDelete)
	})
	scenario(t, "nodes that fail together share the limit", func(r *rig) {
		r.freeze("nodes")
		r.must(r.Fencing.Max.Set("2"))
		for _, name := range []string{"a", "b", "c", "d", "e"} {
			r.addDeadNode(name, name)
			r.shutDown(name)
		}
		r.fenceOn("cloud-shutdown")
		time.Sleep(5 * time.Minute)
		r.expectEvents(2, fencing.FenceAdded, "")
	})
	scenario(t, "a node with nothing of ours is left", func(r *rig) {
		r.fenceOn("cloud-shutdown")
		r.shutDown("spare")
		r.expect(time.Hour)
	})
	scenario(t, "a dry run only reports", func(r *rig) {
		r.DryRun = true
		r.fenceOn("cloud-shutdown")
		r.shutDown(dead)
		r.expect(5 * time.Minute)
		r.expectEvents(1, fencing.FenceAdded, "dry run")
	})
}

func TestFencingOnDeletion(t *testing.T) {
	scenario(t, "not without its signal", func(r *rig) {
		r.fenceOn("cloud-shutdown")
		r.remove(r.node(dead))
		r.expect(5 * time.Minute)
		r.expectEvents(1, fencing.FenceNeeded, "deleted")
	})
	deletionScenario(t, "with a tombstone, also for a new leader", func(r *rig) {
		r.fenceOn("node-deleted")
		r.remove(r.node(dead))
		r.expect(59 * time.Second)
		r.expect(time.Second, tombstone, detach, forceDelete)
	})
	scenario(t, "after the delay, and within the limit", func(r *rig) {
		r.addDeadNode("next", "web")
		r.fenceOn("node-deleted")
		r.remove(r.node(dead))
		r.expect(59 * time.Second)
		r.remove(r.node("next"))
		r.expect(time.Second, detach, forceDelete)
		r.remove(attachment("db", dead))
		r.expect(4 * time.Minute)
		r.expect(2*time.Minute, "delete web", "delete web@next")
	})
	scenario(t, "a Ready node's kubelet gets the time to stop its pods, whatever the delay", func(r *rig) {
		r.Fencing.Delay = time.Second
		r.put(node(dead, v1.ConditionTrue))
		r.fenceOn("node-deleted")
		r.remove(r.node(dead))
		r.remove(lease(dead, time.Now()))
		r.expect(time.Hour)
		r.remove(pod("db", "db", dead))
		r.expect(59 * time.Second)
		r.expect(time.Second, detach)
	})
	scenario(t, "a new leader does not start the limit afresh", func(r *rig) {
		r.addDeadNode("next", "web")
		stop := r.fenceOn("node-deleted")
		r.remove(r.node(dead))
		r.expect(time.Second)
		r.expect(time.Minute, detach, forceDelete)
		r.remove(attachment("db", dead))
		r.expectEvents(1, fencing.FenceAdded, "deleted")
		r.put(nodeEvent(dead, fencing.FenceAdded))
		stop()
		r.lead()
		r.remove(r.node("next"))
		r.expect(299 * time.Second)
		r.expectEvents(1, fencing.FailoverBlocked, "--max-fenced=20% allows no more than the 1 of 3")
		r.expect(3*time.Second, "delete web", "delete web@next")
	})
	scenario(t, "not while its kubelet lives", func(r *rig) {
		r.fenceOn("node-deleted")
		r.remove(r.node(dead))
		for range 30 {
			r.put(lease(dead, time.Now()))
			r.expect(10 * time.Second)
		}
	})
	scenario(t, "not if it registers again", func(r *rig) {
		r.freeze("nodes")
		r.remove(r.node(dead))
		r.remove(pod("db", "db", dead))
		r.must(r.Fencing.On.Set("node-deleted"))
		r.must(r.Fencing.Max.Set("100%"))
		r.start()
		r.expect(59 * time.Second)
		r.put(node(dead, v1.ConditionFalse))
		r.expect(time.Hour)
	})
	scenario(t, "not if it was virtual", func(r *rig) {
		r.put(node(dead, v1.ConditionUnknown, v1.Taint{Key: "virtual-kubelet.io/provider"}))
		r.fenceOn("node-deleted")
		r.remove(r.node(dead))
		r.expect(time.Hour)
	})
}
