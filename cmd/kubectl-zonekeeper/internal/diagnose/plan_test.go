package diagnose

import (
	"fmt"
	"strings"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/csi-zonekeeper/csi-zonekeeper/topology/evacuation"
)

func TestPlan(t *testing.T) {
	for _, tc := range []struct {
		name    string
		arrange func(*world)
		// want starts the one pod's line: its name, verdict, node, whether it recovers, and why.
		want string
	}{
		{"healthy node", func(*world) {}, "db-0 moves a2 true []"},
		{"no spare", func(w *world) { w.nodes["a2"].Spec.Unschedulable = true }, "db-0 nowhere  false [claim data-db-0 is in zone a: add a node there a2: cordoned]"},
		{"toleration", func(w *world) { w.tolerate(v1.Toleration{Operator: v1.TolerationOpExists}) }, "db-0 stays  false [it tolerates every taint"},
		{"toleration, and already Terminating", func(w *world) { w.tolerate(v1.Toleration{Operator: v1.TolerationOpExists}); terminate(w.pod, 0) },
			"db-0 moves a2 true [but its replacement tolerates"},
		{"finalizer", func(w *world) { w.pod.Finalizers = []string{"x/y"} }, "db-0 blocked a2 false [finalizer x/y"},
		{"finalizer that keeps no name", func(w *world) { w.deploy(1); w.pod.Finalizers = []string{"x/y"} }, "db-0 moves a2 true"},
		{"finalizer of a pod whose operator reuses its name", func(w *world) { owned(w.pod, "CloneSet", "db").Finalizers = []string{"x/y"} },
			"db-0 blocked a2 false [finalizer x/y"},
		{"no controller", func(w *world) { w.pod.OwnerReferences = nil }, "db-0 moves a2 false [it has no controller"},
		{"nodeName", func(w *world) { w.set.Spec.Template.Spec.NodeName = "a1" }, "db-0 nowhere  false [sts/db ties it"},
		{"failover off", func(w *world) { w.class.Parameters = map[string]string{"zonekeeper/failover": "off"} }, "db-0 moves a2 true [csi-zonekeeper leaves it to Kubernetes]"},
		{"local volume", func(w *world) {
			w.volume.Spec.CSI, w.volume.Spec.NodeAffinity.Required = nil, selector(v1.LabelHostname, "a1")
		}, "db-0 nowhere  false [claim data-db-0 is on node a1"},
		{"replacement has the only room", func(w *world) { w.deploy(1); request(w.pod, "3"); terminate(w.sibling(), 0); w.kill("a1") }, "db-old moves a2 true [its replacement db-0"},
		{"only the disk is left", func(w *world) { w.kill("a1"); w.pend("a2") }, "db-0 moves a2 true [it is already there"},
	} {
		t.Run(tc.name, func(t *testing.T) {
			w := newWorld()
			tc.arrange(w)
			plan, err := w.cluster().Plan("a1")
			if err != nil || len(plan.Nodes[0].Pods) != 1 {
				t.Fatalf("%+v, %v", plan, err)
			}
			p := plan.Nodes[0].Pods[0]
			if got := fmt.Sprintf("%s %s %s %t %v", p.Name, p.Verdict, p.To, p.Recovers, p.Reasons); !strings.HasPrefix(got, tc.want) {
				t.Errorf("got  %s\nwant %s", got, tc.want)
			}
		})
	}
}

func TestPlanForAZoneSendsNoPodToAnotherOfItsNodes(t *testing.T) {
	c := newWorld().cluster()
	nodes, err := c.NodesIn("a")
	if err != nil {
		t.Fatal(err)
	}
	plan, err := c.Plan(nodes...)
	if err != nil || plan.Nodes[0].Pods[0].Verdict != evacuation.Nowhere || fmt.Sprint(plan.Warnings) != "[Afterwards zone a has no usable node.]" {
		t.Errorf("%+v, %v", plan, err)
	}
}

func TestLeftoversAreFromBeforeTheFence(t *testing.T) {
	for attachedAgo, want := range map[time.Duration]int{time.Hour: 1, time.Second: 0} {
		w := newWorld()
		taint := evacuation.Taint(v1.TaintEffectNoExecute)
		taint.TimeAdded = new(ago(time.Minute))
		w.taint("a1", taint)
		w.attachment.CreationTimestamp = ago(attachedAgo)
		if left, err := w.cluster().Leftovers("a1"); err != nil || len(left) != want {
			t.Errorf("attached %s ago: %v, %v, want %d", attachedAgo, left, err, want)
		}
	}
}

func TestPodsLeftToKubernetesShareTheRoomThatIsLeft(t *testing.T) {
	w := newWorld()
	w.class.Parameters = map[string]string{"zonekeeper/failover": "off"}
	w.addDisk("cache", "a")
	request(owned(w.addPod("cache-0", "a1", "cache"), "StatefulSet", "cache"), "3")
	request(w.pod, "3")

	plan, err := w.cluster().Plan("a1")

	if recovering, all := plan.Recovering(); err != nil || recovering != 1 || all != 2 {
		t.Errorf("two pods of 3 CPUs, and one node of 4: %+v, %v", plan, err)
	}
}
