package evacuation_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/csi-zonekeeper/csi-zonekeeper/topology"
	"github.com/csi-zonekeeper/csi-zonekeeper/topology/evacuation"
)

const gce = "pd.csi.storage.gke.io"

func TestStateOf(t *testing.T) {
	virtualLabel := func(n *v1.Node) { n.Labels["type"] = "virtual-kubelet" }
	virtualTaint := func(n *v1.Node) { n.Spec.Taints = append(n.Spec.Taints, v1.Taint{Key: "virtual-kubelet.io/provider"}) }
	for i, test := range []struct {
		node *v1.Node
		want evacuation.State
	}{
		{node(dead), evacuation.Healthy},
		{node(dead, down), evacuation.Unfenced},
		{node(dead, down, tainted(noExecute)), evacuation.Fenced},
		{node(dead, down, tainted(noSchedule)), evacuation.Fenced},
		{node(dead, down, tainted(v1.TaintEffectPreferNoSchedule)), evacuation.Unfenced},
		{node(dead, tainted(noExecute)), evacuation.TaintedReady},
		{node(dead, down, tainted(noExecute), virtualLabel), evacuation.Virtual},
		{node(dead, down, tainted(noExecute), virtualTaint), evacuation.Virtual},
		{node("b1"), evacuation.Missing},
	} {
		if got := evacuation.StateOf(topology.NewSnapshot(test.node).Node(dead)); got != test.want {
			t.Errorf("node %d is %s, want %s", i, got, test.want)
		}
	}
}

func decide(all objects) evacuation.Plan {
	s := topology.NewSnapshot(slices.Concat(objects{node(dead, down, tainted(noExecute)), offClass()}, all)...)
	return evacuation.Decide(s, []string{driver, gce}, s.Node(dead), s.PodsOn(dead))
}

func summary(plans ...evacuation.Plan) string {
	var parts []string
	add := func(text string, reasons []evacuation.Reason) {
		for _, reason := range reasons {
			text += " " + string(reason.Cause)
		}
		parts = append(parts, text)
	}
	for _, plan := range plans {
		for _, p := range plan.Pods {
			text := p.Pod.Name + " " + string(p.Verdict)
			if p.To != nil {
				text += " to " + p.To.Name
			}
			add(text, p.Reasons)
		}
		for _, a := range plan.Attachments {
			add(a.Attachment.Name+map[bool]string{true: " goes", false: " kept"}[a.Goes], a.Reasons)
		}
	}
	return strings.Join(parts, ", ")
}

func TestDecide(t *testing.T) {
	finalizer := func(name string) func(*v1.Pod) { return func(p *v1.Pod) { p.Finalizers = []string{name} } }
	shared := func(pv *v1.PersistentVolume) { pv.Spec.AccessModes[0] = v1.ReadWriteMany }
	failing := func(a *storagev1.VolumeAttachment) { a.Status.DetachError = &storagev1.VolumeError{Message: "busy"} }
	inline := func(p *v1.Pod) {
		p.Spec.Volumes = []v1.Volume{{VolumeSource: v1.VolumeSource{GCEPersistentDisk: &v1.GCEPersistentDiskVolumeSource{PDName: "pd"}}}}
	}
	inlineAttachment := attachment("inline", func(a *storagev1.VolumeAttachment) {
		spec := volume("projects/UNSPECIFIED/zones/UNSPECIFIED/disks/pd").Spec
		spec.CSI.Driver = gce
		a.Spec.Attacher, a.Spec.Source = gce, storagev1.VolumeAttachmentSource{InlineVolumeSpec: &spec}
	})
	gceDisk := disk("x", handle("projects/p/zones/a/disks/pd"), func(pv *v1.PersistentVolume) { pv.Spec.CSI.Driver = gce })
	x, xy := disk("x"), join(disk("x"), disk("y")...)

	for name, test := range map[string]struct {
		objects objects
		want    string
	}{
		"plain":               {join(x, pod("p", uses("x"))), "p moves, x goes"},
		"no pod":              {x, "x goes"},
		"no volume":           {objects{pod("p", nil)}, ""},
		"another driver":      {join(disk("x", foreign), pod("p", uses("x"))), ""},
		"ours and another's":  {join(join(x, disk("y", foreign)...), pod("p", uses("x", "y"))), "p moves, x goes"},
		"bare pod":            {join(x, pod("p", uses("x"), func(p *v1.Pod) { p.OwnerReferences = nil })), "p moves no-owner, x goes"},
		"finished pod":        {join(x, pod("p", uses("x"), failed, tolerating(""))), "x goes"},
		"finalizer":           {join(x, pod("p", uses("x"), finalizer("example.com/hold"))), "p blocked finalizer, x goes"},
		"finalizer, new name": {join(x, pod("p", uses("x"), finalizer("example.com/hold"), ownedBy("ReplicaSet"))), "p moves finalizer, x goes"},
		"a Job's finalizer":   {join(x, pod("p", uses("x"), finalizer("batch.kubernetes.io/job-tracking"))), "p moves, x goes"},
		"failing detach": {
			join(x, attachment("x", deleting, failing), pod("p", uses("x"))), "p blocked detach-failing, x goes detach-failing",
		},
		"tolerates":            {join(xy, pod("p", uses("x"), tolerating(noExecute))), "p stays toleration, x kept toleration, y goes"},
		"tolerates, deleted":   {join(x, pod("p", uses("x"), tolerating(noExecute), terminating)), "p moves, x goes"},
		"tolerates too little": {join(x, pod("p", uses("x"), tolerating(noSchedule))), "p moves, x goes"},
		"off": {
			join(disk("x", off), pod("p", uses("x"), terminating)), "p stays failover-off, x kept failover-off failover-off",
		},
		"off, no pod": {disk("x", off), "x kept failover-off"},
		"fast beside another driver's off": {
			join(join(x, disk("y", off, foreign)...), pod("p", uses("x", "y"))), "p stays failover-off, x kept failover-off",
		},
		"off through a second PV": {join(x, volume("twin", handle("x"), off)), "x kept failover-off"},
		"shared with a staying pod": {
			join(xy, pod("p", uses("x", "y")), pod("q", uses("x"), tolerating(""))),
			"p blocked shared-disk, q stays toleration, x kept toleration, y goes",
		},
		"multi-node, shared with a staying pod": {
			join(disk("x", shared), pod("p", uses("x")), pod("q", uses("x"), tolerating(""))), "p moves, q stays toleration, x kept toleration",
		},
		"staying pod uses a second PV": {
			join(x, claim("twin"), volume("twin", handle("x")), pod("p", uses("twin"), tolerating(""))), "p stays toleration, x kept toleration",
		},
		"staying pod with an unknown claim": {
			join(x, pod("p", uses("gone"), tolerating(""))), "p stays toleration unknown-volume, x kept unknown-volume",
		},
		"broken pod holds only its own": {
			join(xy, volume("z"), attachment("z"), pod("p", uses("x", "z"))),
			"p stays unknown-volume, x kept unknown-volume, y goes, z kept unknown-volume",
		},
		"unknown PV": {objects{attachment("x")}, "x kept unknown-volume"},
		"inline":     {objects{inlineAttachment, pod("p", nil, inline)}, "p moves, inline goes"},
		"inline, staying": {
			objects{inlineAttachment, pod("p", nil, inline, tolerating(""))}, "p stays toleration, inline kept toleration",
		},
		"inline and a PV, one disk": {join(gceDisk, pod("p", nil, inline, tolerating(""))), "p stays toleration, x kept toleration"},
		"NoSchedule spares what NoExecute would": {
			join(x, node(dead, down, tainted(noSchedule)), pod("p", uses("x"), tolerating(noExecute))), "p stays toleration, x kept toleration",
		},
		"NoSchedule, tolerated": {
			join(x, node(dead, down, tainted(noSchedule)), pod("p", uses("x"), tolerating(noSchedule))), "p stays toleration, x kept toleration",
		},
		"both effects": {
			join(x, node(dead, down, tainted(noSchedule, noExecute)), pod("p", uses("x"), tolerating(noSchedule))), "p moves, x goes",
		},
	} {
		if got := summary(decide(test.objects)); got != test.want {
			t.Errorf("%s:\n got %s\nwant %s", name, got, test.want)
		}
	}
}

// The oracle knows the whole cluster. The plan must equal it when it does too, and otherwise err only towards staying.
func TestNoDiskIsTakenFromAPodThatAsksToStay(t *testing.T) {
	for seed := range uint64(2000) {
		random := rand.New(rand.NewPCG(seed, 0))
		var all objects
		handles, mustStay := map[string]string{}, map[string]bool{}
		for i := range 6 {
			name := fmt.Sprint("v", i)
			handles[name] = fmt.Sprint("h", random.IntN(5))
			all = append(all, disk(name, handle(handles[name]))...)
		}
		for i := range 4 {
			claims := uses(fmt.Sprint("v", random.IntN(6)), fmt.Sprint("v", random.IntN(6)))
			p := pod(fmt.Sprint("p", i), claims)
			if random.IntN(4) == 0 {
				terminating(p)
			}
			if random.IntN(3) == 0 {
				tolerating("")(p)
				for _, name := range []string{p.Name, handles[claims[0]], handles[claims[1]]} {
					mustStay[name] = mustStay[name] || p.DeletionTimestamp == nil
				}
			}
			all = append(all, p)
		}
		complete := seed%2 == 0
		plan := decide(slices.DeleteFunc(all, func(o runtime.Object) bool {
			_, isPod := o.(*v1.Pod)
			return !complete && !isPod && random.IntN(6) == 0
		}))
		check := func(name string, stays, must bool) {
			if must && !stays || complete && stays != must {
				t.Fatalf("seed %d: %s stays = %t, want %t: %s", seed, name, stays, must, summary(plan))
			}
		}
		for _, a := range plan.Attachments {
			check(a.Attachment.Name, !a.Goes, mustStay[handles[a.Attachment.Volume]])
		}
		for _, p := range plan.Pods {
			check(p.Pod.Name, p.Verdict == evacuation.Stays, mustStay[p.Pod.Name])
		}
	}
}

func TestWhereLostPodsGo(t *testing.T) {
	rule := func(app string) []v1.PodAffinityTerm {
		term := v1.PodAffinityTerm{TopologyKey: v1.LabelHostname}
		term.LabelSelector = selector(app)
		return []v1.PodAffinityTerm{term}
	}
	apart := func(p *v1.Pod) {
		p.Labels = map[string]string{"app": "db"}
		p.Spec.Affinity = &v1.Affinity{PodAntiAffinity: &v1.PodAntiAffinity{RequiredDuringSchedulingIgnoredDuringExecution: rule("db")}}
	}
	nearCache := func(p *v1.Pod) {
		p.Spec.Affinity = &v1.Affinity{PodAffinity: &v1.PodAffinity{RequiredDuringSchedulingIgnoredDuringExecution: rule("cache")}}
	}
	cache := pod("cache", nil, func(p *v1.Pod) { p.Labels = map[string]string{"app": "cache"} })
	base := objects{node(dead), node("b1"), claim("x"), volume("x"), claim("y"), volume("y")}

	for name, test := range map[string]struct {
		objects   objects
		lost      []string
		want, why string
	}{
		"healthy node":  {objects{node("a2"), pod("p", uses("x"))}, []string{dead}, "p moves to a2", ""},
		"missing node":  {objects{pod("p", uses("x"), on("a9"))}, []string{"a9"}, "p moves to a1", ""},
		"alone in zone": {objects{pod("p", uses("x"))}, []string{dead}, "p nowhere no-node", "no other node is in the zone of volume x"},
		"whole zone": {
			objects{node("a2"), pod("p", uses("x")), pod("q", uses("y"), on("a2"))}, []string{dead, "a2"}, "p nowhere no-node, q nowhere no-node",
			"zone",
		},
		"room for one": {
			objects{node("a2"), pod("p", uses("x"), apart), pod("q", uses("y"), apart)}, []string{dead}, "p moves to a2, q nowhere no-node",
			"anti-affinity",
		},
		"follows a pod with no disk": {objects{node("a2"), pod("p", uses("x"), nearCache), cache}, []string{dead}, "p moves to a2", ""},
	} {
		loss, snapshot := evacuation.Loss{Nodes: test.lost}, topology.NewSnapshot(join(base, test.objects...)...)
		plans := loss.Outcome(snapshot)
		if got := summary(plans...); got != test.want {
			t.Errorf("%s:\n got %s\nwant %s", name, got, test.want)
		}
		var pods []*topology.Pod
		for _, plan := range plans[0].Pods {
			pods = append(pods, plan.Pod)
		}
		if why := loss.Place(snapshot, pods...).WhyNowhere(pods[len(pods)-1]).Message; !strings.Contains(why, test.why) {
			t.Errorf("%s: the reason is %s, want %q in it", name, why, test.why)
		}
	}
}

func TestLeftovers(t *testing.T) {
	s := topology.NewSnapshot(slices.Concat(disk("used"), disk("unused", foreign), disk("going"), objects{
		attachment("going", deleting), pod("p", uses("used", "going")), pod("old", uses("unused"), terminating),
		pod("diskless", nil, terminating),
	})...)
	pods, attachments := evacuation.Leftovers(s, &topology.Node{Name: dead, Ready: true})
	var got []string
	for _, attachment := range attachments {
		got = append(got, attachment.Name)
	}
	for _, pod := range pods {
		got = append(got, pod.Name)
	}
	if diff := cmp.Diff([]string{"going", "unused", "old"}, got); diff != "" {
		t.Error(diff)
	}
}

// Under NoSchedule, Kubernetes alone keeps these pods, and they run again when the machine does.
func TestAPodThatGainsNothingStaysUntilKubernetesDeletesIt(t *testing.T) {
	only := func(key string, values ...string) *v1.NodeSelector {
		in := v1.NodeSelectorRequirement{Key: key, Operator: v1.NodeSelectorOpIn, Values: values}
		if key == "metadata.name" {
			return &v1.NodeSelector{NodeSelectorTerms: []v1.NodeSelectorTerm{{MatchFields: []v1.NodeSelectorRequirement{in}}}}
		}
		return &v1.NodeSelector{NodeSelectorTerms: []v1.NodeSelectorTerm{{MatchExpressions: []v1.NodeSelectorRequirement{in}}}}
	}
	affine := func(key string, values ...string) *v1.Pod {
		return pod("p", uses("x"), func(p *v1.Pod) {
			p.Spec.Affinity = &v1.Affinity{NodeAffinity: &v1.NodeAffinity{RequiredDuringSchedulingIgnoredDuringExecution: only(key, values...)}}
		})
	}
	const lvm = "topology.topolvm.io/node"
	local := join(disk("y", foreign, func(pv *v1.PersistentVolume) {
		pv.Spec.NodeAffinity = &v1.VolumeNodeAffinity{Required: only(lvm, dead)}
	}), pod("p", uses("x", "y")))
	bare := func(p *v1.Pod) { p.OwnerReferences = nil }
	byHostname := func(p *v1.Pod) { p.Spec.NodeSelector = map[string]string{v1.LabelHostname: dead} }
	member := func(p *v1.Pod) { p.OwnerReferences[0].Name = "db" }
	reports := func(ready, containersReady v1.ConditionStatus) func(*v1.Pod) {
		return func(p *v1.Pod) {
			p.Status.Conditions = []v1.PodCondition{{Type: v1.PodReady, Status: ready}, {Type: v1.ContainersReady, Status: containersReady}}
		}
	}
	ready, failing := reports(v1.ConditionTrue, v1.ConditionTrue), reports(v1.ConditionFalse, v1.ConditionFalse)
	givenUp := reports(v1.ConditionFalse, v1.ConditionTrue)
	second := func(changes ...func(*v1.Pod)) objects {
		return objects{
			node("a2"), node("a3", down, tainted(noSchedule)), node("a4", down),
			pod("db-1", uses("x"), member), with(pod("db-0", nil, member), changes...),
		}
	}
	set := func(policy appsv1.PodManagementPolicyType, start int32) *appsv1.StatefulSet {
		return &appsv1.StatefulSet{
			ObjectMeta: metav1.ObjectMeta{Namespace: pod("db-0", nil).Namespace, Name: "db"},
			Spec:       appsv1.StatefulSetSpec{PodManagementPolicy: policy, Ordinals: &appsv1.StatefulSetOrdinals{Start: start}},
		}
	}
	firstMissing := objects{pod("db-1", uses("x", "data-db-1"), member), claim("data-db-1"), volume("data-db-1"), claim("data-db-0")}
	const ordered, inOrder = "db-1 stays ordered, x kept ordered", "db-1 moves, x goes"
	const noOwner, tied, moves = "p stays no-owner, x kept no-owner", "p stays node-name, x kept node-name", "p moves, x goes"
	for name, test := range map[string]struct {
		objects objects
		want    string
	}{
		"bare":                             {objects{pod("p", uses("x"), bare)}, noOwner},
		"bare, deleted":                    {objects{pod("p", uses("x"), bare, terminating)}, "p moves no-owner, x goes"},
		"behind a Pending pod":             {second(on("")), ordered},
		"behind a failing pod":             {second(on("a2"), failing), ordered},
		"behind a Ready pod":               {second(on("a2"), ready), inOrder},
		"behind a pod that moves":          {second(givenUp), inOrder},
		"behind a failing pod that moves":  {second(failing), ordered},
		"behind a deleted pod":             {second(on("a2"), ready, terminating), ordered},
		"behind a missing pod":             {firstMissing, ordered},
		"behind a fenced node":             {second(on("a3"), givenUp), ordered},
		"behind a node that is not fenced": {second(on("a4"), ready), ordered},
		"behind a deleted Node":            {second(on("a5"), ready), ordered},
		"known to be OrderedReady":         {join(second(on("")), set(appsv1.OrderedReadyPodManagement, 0)), ordered},
		"known to be Parallel":             {join(second(on("")), set(appsv1.ParallelPodManagement, 0)), inOrder},
		"ordinals that may start at 1":     {objects{pod("db-1", uses("x"), member)}, inOrder},
		"known to start at 0":              {objects{pod("db-1", uses("x"), member), set(appsv1.OrderedReadyPodManagement, 0)}, ordered},
		"known to start at 1":              {join(firstMissing, set(appsv1.OrderedReadyPodManagement, 1)), inOrder},
		"a DaemonSet's":                    {objects{pod("p", uses("x"), ownedBy("DaemonSet"))}, noOwner},
		"a local volume":                   {local, tied},
		"a selector":                       {objects{pod("p", uses("x"), byHostname)}, tied},
		"affinity to its name":             {objects{affine("metadata.name", dead)}, tied},
		"affinity to two hosts":            {objects{affine(v1.LabelHostname, dead, "a2"), node("a2")}, moves},
		"the last of its zone":             {objects{affine(v1.LabelTopologyZone, "a")}, moves},
		"an owner of a new kind":           {objects{pod("p", uses("x"), ownedBy("Widget"))}, moves},
	} {
		fenced := func(effect v1.TaintEffect) string {
			labelled := node(dead, down, tainted(effect), func(n *v1.Node) { n.Labels[lvm] = dead })
			return summary(decide(join(join(disk("x"), test.objects...), labelled)))
		}
		if got := fenced(noSchedule); got != test.want {
			t.Errorf("%s:\n got %s\nwant %s", name, got, test.want)
		}
		if got := fenced(noExecute); !strings.HasSuffix(got, "x goes") {
			t.Errorf("%s, under NoExecute: %s", name, got)
		}
	}
}
