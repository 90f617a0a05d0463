package e2e

import (
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"strconv"
	"testing"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/csi-zonekeeper/csi-zonekeeper/test/internal/controlplane"
	"github.com/csi-zonekeeper/csi-zonekeeper/test/internal/testbed"
)

var (
	oracleClusters = flag.Int("oracle-clusters", 12, "how many random clusters to check against the scheduler")
	oracleSeed     = flag.Uint64("oracle-seed", 1, "seed of the first random cluster; each next one adds 1")
)

const podsPerRandomCluster = 4

// The real scheduler is the oracle: a pod that it can schedule with no volume, it must also be able to schedule once we
// have chosen its disk's zone.
func TestWeChooseAZoneWhereTheSchedulerCanPutThePod(t *testing.T) {
	t.Parallel()
	fast := []string{"--kube-api-qps=500", "--kube-api-burst=500"}
	w := bed.World(t, testbed.Options{
		Exclusive: true, ControlPlane: controlplane.Options{ControllerManagerArgs: fast}, ProvisionerArgs: fast,
	})
	class := w.Class("disk", testbed.Immediate, pinParameter)
	w.Create(class)

	schedulable := 0
	for seed := *oracleSeed; seed < *oracleSeed+uint64(*oracleClusters); seed++ {
		c := &randomCluster{Rand: rand.New(rand.NewPCG(seed, 0)), t: t, w: w, seed: seed}
		c.build()
		for i := range podsPerRandomCluster {
			pod := c.pod(fmt.Sprintf("s%d-pod%d", seed, i))
			bare := pod.DeepCopy()
			bare.Name += "-bare"
			if !c.schedules(bare) {
				continue
			}
			schedulable++
			pod.Spec.Volumes = w.Pod("", pod.Name).Spec.Volumes
			w.Create(w.Claim(pod.Name, class), pod)
			w.Eventually(fmt.Sprintf("%s is scheduled, as it was to %s with no volume (replay: -oracle-seed=%d -oracle-clusters=1)", pod.Name, bare.Spec.NodeName, seed),
				func() error { return c.scheduled(pod.Name) })
		}
		c.remove()
	}
	t.Logf("%d clusters: %d of %d pods could be scheduled, and all of those also with their disk",
		*oracleClusters, schedulable, *oracleClusters*podsPerRandomCluster)
	if schedulable < *oracleClusters {
		t.Errorf("only %d pods could be scheduled at all, which shows too little", schedulable)
	}
}

// randomCluster has no kubelets: only scheduling is in question.
type randomCluster struct {
	*rand.Rand
	t     *testing.T
	w     *testbed.World
	seed  uint64
	nodes []string
}

func pick[T any](c *randomCluster, choices ...T) T { return choices[c.IntN(len(choices))] }

func (c *randomCluster) sometimes(percent int) bool { return c.IntN(100) < percent }

func (c *randomCluster) zone() string { return pick(c, "zone-a", "zone-b", "zone-c", "zone-d") }
func (c *randomCluster) app() string  { return pick(c, "red", "green", "blue") }

func (c *randomCluster) effect() corev1.TaintEffect {
	return pick(c, corev1.TaintEffectNoSchedule, corev1.TaintEffectNoExecute, corev1.TaintEffectPreferNoSchedule)
}

func (c *randomCluster) build() {
	for i := range 3 + c.IntN(6) {
		spec := testbed.NodeSpec{Name: fmt.Sprintf("s%d-n%d", c.seed, i), Zone: c.zone(), Allocatable: cpus(pick(c, 2, 4, 8)), Labels: map[string]string{}}
		if c.sometimes(70) {
			spec.Labels["gen"] = strconv.Itoa(c.IntN(4))
		}
		if c.sometimes(50) {
			spec.Labels["disk"] = pick(c, "ssd", "hdd")
		}
		for _, key := range []string{"gpu", "team"} {
			if c.sometimes(20) {
				spec.Taints = append(spec.Taints, corev1.Taint{Key: key, Value: pick(c, "x", "y"), Effect: c.effect()})
			}
		}
		c.addNode(spec)
	}
	tolerateAll := []corev1.Toleration{{Operator: corev1.TolerationOpExists}}
	for i := range c.IntN(8) {
		pod := c.w.Pod(fmt.Sprintf("s%d-resident%d", c.seed, i))
		pod.Labels["app"], pod.Spec.NodeName, pod.Spec.Tolerations = c.app(), pick(c, c.nodes...), tolerateAll
		c.takeRoom(pod)
		if c.sometimes(15) {
			pod.Spec.Affinity = &corev1.Affinity{PodAntiAffinity: &corev1.PodAntiAffinity{RequiredDuringSchedulingIgnoredDuringExecution: c.podTerms()}}
		}
		c.w.Create(pod)
	}
	// Once this is scheduled, the scheduler has seen everything before it.
	barrier := c.w.Pod(fmt.Sprintf("s%d-barrier", c.seed))
	barrier.Spec.Tolerations, barrier.Spec.NodeSelector = tolerateAll, map[string]string{corev1.LabelHostname: c.nodes[len(c.nodes)-1], "settled": "yes"}
	c.w.Create(barrier)
	c.w.Eventually("the scheduler has seen the cluster", func() error { return c.scheduled(barrier.Name) })
}

func (c *randomCluster) addNode(spec testbed.NodeSpec) {
	machine := c.w.Machine(spec)
	c.w.Cloud.AddMachine(machine.Node.Name, spec.Zone)
	node, nodes := machine.Node, c.w.Client.CoreV1().Nodes()
	node.Spec.Unschedulable = c.sometimes(10)
	node.Status.Conditions = []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue, LastHeartbeatTime: metav1.Now()}}
	_, err := c.w.Client.StorageV1().CSINodes().Create(c.t.Context(),
		&storagev1.CSINode{ObjectMeta: metav1.ObjectMeta{Name: node.Name}, Spec: storagev1.CSINodeSpec{Drivers: machine.Drivers}}, metav1.CreateOptions{})
	c.w.Must(err)
	_, err = nodes.Create(c.t.Context(), node, metav1.CreateOptions{})
	c.w.Must(err)
	c.w.Eventually("the new node loses its not-ready taint", func() error {
		stored, err := nodes.Get(c.t.Context(), node.Name, metav1.GetOptions{})
		for _, taint := range stored.Spec.Taints {
			if taint.Key == corev1.TaintNodeNotReady {
				return errors.New("it has not")
			}
		}
		return err
	})
	_, err = nodes.Patch(c.t.Context(), node.Name, types.MergePatchType, []byte(`{"metadata": {"labels": {"settled": "yes"}}}`), metav1.PatchOptions{})
	c.w.Must(err)
	c.nodes = append(c.nodes, node.Name)
}

func (c *randomCluster) remove() {
	now := metav1.DeleteOptions{GracePeriodSeconds: new(int64(0))}
	c.w.Must(c.w.Client.CoreV1().Pods(c.w.Namespace).DeleteCollection(c.t.Context(), now, metav1.ListOptions{}))
	c.w.Must(c.w.Client.CoreV1().Nodes().DeleteCollection(c.t.Context(), now, metav1.ListOptions{}))
	c.w.Must(c.w.Client.StorageV1().CSINodes().DeleteCollection(c.t.Context(), now, metav1.ListOptions{}))
}

func (c *randomCluster) takeRoom(pod *corev1.Pod) {
	if c.sometimes(70) {
		pod.Spec.Containers[0].Resources.Requests = cpus(pick(c, 1, 1, 2, 3, 6))
	}
	if c.sometimes(15) {
		pod.Spec.Containers[0].Ports = []corev1.ContainerPort{{ContainerPort: 80, HostPort: 80}}
	}
}

func (c *randomCluster) topologyKey() string {
	return pick(c, corev1.LabelHostname, corev1.LabelTopologyZone, corev1.LabelTopologyZone, "disk")
}

func (c *randomCluster) podTerms() []corev1.PodAffinityTerm {
	return appTerms(c.app(), c.topologyKey())
}

func (c *randomCluster) nodeTerm() corev1.NodeSelectorTerm {
	return pick(c,
		nodeTerm(corev1.LabelTopologyZone, pick(c, corev1.NodeSelectorOpIn, corev1.NodeSelectorOpNotIn), c.zone(), c.zone()),
		nodeTerm("disk", pick(c, corev1.NodeSelectorOpExists, corev1.NodeSelectorOpDoesNotExist)),
		nodeTerm("gen", pick(c, corev1.NodeSelectorOpGt, corev1.NodeSelectorOpLt), strconv.Itoa(1+c.IntN(2))),
		corev1.NodeSelectorTerm{MatchFields: nodeTerm("metadata.name", pick(c, corev1.NodeSelectorOpIn, corev1.NodeSelectorOpNotIn), pick(c, c.nodes...)).MatchExpressions},
	)
}

func (c *randomCluster) pod(name string) *corev1.Pod {
	pod := c.w.Pod(name)
	pod.Labels["app"] = c.app()
	c.takeRoom(pod)
	spec := &pod.Spec
	spec.Affinity = &corev1.Affinity{}
	if c.sometimes(40) {
		spec.Affinity = requireNodes([]corev1.NodeSelectorTerm{c.nodeTerm(), c.nodeTerm()}[c.IntN(2):]...)
	}
	if c.sometimes(20) {
		spec.NodeSelector = map[string]string{"disk": pick(c, "ssd", "hdd")}
	}
	for range c.IntN(3) {
		spec.Tolerations = append(spec.Tolerations, pick(c,
			corev1.Toleration{Key: pick(c, "gpu", "team"), Value: pick(c, "x", "y")},
			corev1.Toleration{Key: pick(c, "gpu", "team", corev1.TaintNodeUnschedulable), Operator: corev1.TolerationOpExists},
			corev1.Toleration{Operator: corev1.TolerationOpExists, Effect: c.effect()},
		))
	}
	if c.sometimes(20) {
		spec.Affinity.PodAffinity = &corev1.PodAffinity{RequiredDuringSchedulingIgnoredDuringExecution: c.podTerms()}
	}
	if c.sometimes(35) {
		spec.Affinity.PodAntiAffinity = &corev1.PodAntiAffinity{RequiredDuringSchedulingIgnoredDuringExecution: c.podTerms()}
	}
	if c.sometimes(35) {
		policy := func() *corev1.NodeInclusionPolicy {
			return pick(c, nil, new(corev1.NodeInclusionPolicyHonor), new(corev1.NodeInclusionPolicyIgnore))
		}
		spec.TopologySpreadConstraints = []corev1.TopologySpreadConstraint{{
			MaxSkew: 1, TopologyKey: c.topologyKey(), WhenUnsatisfiable: corev1.DoNotSchedule, LabelSelector: appSelector(pick(c, pod.Labels["app"], c.app())),
			NodeAffinityPolicy: policy(), NodeTaintsPolicy: policy(), MinDomains: pick(c, nil, nil, new(int32(4))),
		}}
	}
	return pod
}

// schedules asks the scheduler about a pod, and removes the pod again. It leaves the answer in the pod's nodeName.
func (c *randomCluster) schedules(pod *corev1.Pod) bool {
	c.w.Create(pod)
	c.w.Eventually("the scheduler has tried "+pod.Name, func() error {
		stored := c.w.GetPod(pod.Name)
		if pod.Spec.NodeName = stored.Spec.NodeName; len(stored.Status.Conditions) == 0 {
			return errors.New("not yet")
		}
		return nil
	})
	c.w.Must(c.w.Client.CoreV1().Pods(c.w.Namespace).Delete(c.t.Context(), pod.Name, metav1.DeleteOptions{GracePeriodSeconds: new(int64(0))}))
	return pod.Spec.NodeName != ""
}

func (c *randomCluster) scheduled(name string) error {
	if pod := c.w.GetPod(name); pod.Spec.NodeName == "" {
		return fmt.Errorf("%v; our Events: %v", pod.Status.Conditions, c.w.Events(name, "ZonePinned"))
	}
	return nil
}
