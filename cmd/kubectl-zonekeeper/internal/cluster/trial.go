package cluster

import (
	"cmp"
	"slices"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/csi-zonekeeper/csi-zonekeeper/topology"
)

// Trial is a view of a copy of the cluster, which may be changed. Zones and Reach keep describing the original.
type Trial struct {
	View
	before *View
	undo   []func()
	nodes  map[string]*v1.Node
	edits  map[*Workload][]func(*v1.PodSpec)
	// failed means that a pod which had to find a node found none.
	failed bool
}

// Try lends out a copy of the cluster. It costs as much as the changes made to it, however large the cluster is.
func (v *View) Try(use func(*Trial)) {
	t := &Trial{View: *v, before: v, nodes: map[string]*v1.Node{}, edits: map[*Workload][]func(*v1.PodSpec){}}
	t.snapshot = v.scratch()
	t.reader = t.snapshot
	use(t)
	for _, undo := range slices.Backward(t.undo) {
		undo()
	}
}

// replace puts an object in place of another. Either may be nil.
func (t *Trial) replace(old, changed topology.Object) {
	swap := func(out, in topology.Object) {
		if in != nil {
			t.snapshot.Put(in)
		} else {
			t.snapshot.Remove(out)
		}
	}
	swap(old, changed)
	t.undo = append(t.undo, func() { swap(changed, old) })
}

// EditVolume changes a PV.
func (t *Trial) EditVolume(name string, edit func(*topology.Volume)) {
	changed := *t.Volume(name)
	edit(&changed)
	t.replace(t.Volume(name), &changed)
}

// EditClass changes a StorageClass.
func (t *Trial) EditClass(name string, edit func(*topology.Class)) {
	changed := *t.Class(name)
	edit(&changed)
	t.replace(t.Class(name), &changed)
}

// Unbind makes a PVC a new one, which has no disk yet.
func (t *Trial) Unbind(claim *topology.Claim) {
	changed := *claim
	changed.Volume, changed.SelectedNode = "", ""
	t.replace(t.Claim(claim.Key()), &changed)
}

// EditNode changes a Node.
func (t *Trial) EditNode(name string, edit func(*v1.Node)) {
	changed := cmp.Or(t.nodes[name], t.NodeObject(name)).DeepCopy()
	edit(changed)
	t.nodes[name] = changed
	t.replace(t.Node(name), topology.Trim(changed))
}

// AddNode adds an empty Node with no CSI driver.
func (t *Trial) AddNode(node *v1.Node) {
	t.nodes[node.Name] = node
	t.replace(nil, topology.Trim(node))
}

// Register has some drivers run on a node, and no others.
func (t *Trial) Register(node string, drivers ...string) {
	var old topology.Object
	if registration := Object[*storagev1.CSINode](&t.View, "", node); registration != nil {
		old = topology.Trim(registration)
	}
	changed := &storagev1.CSINode{ObjectMeta: metav1.ObjectMeta{Name: node}}
	for _, driver := range drivers {
		changed.Spec.Drivers = append(changed.Spec.Drivers, storagev1.CSINodeDriver{Name: driver})
	}
	t.replace(old, topology.Trim(changed))
}

// EditTemplate changes the pods that a workload makes from now on.
func (t *Trial) EditTemplate(w *Workload, edit func(*v1.PodSpec)) {
	t.edits[w] = append(t.edits[w], edit)
}

// Lose takes a node away. Its pods with disks go where they can, except one, which is left for Schedule.
func (t *Trial) Lose(name string, except *topology.Pod) {
	t.EditNode(name, func(node *v1.Node) { node.Status.Conditions = nil })
	for _, pod := range SortedPods(t.PodsOn(name)) {
		if pod.Key() != except.Key() && !pod.Finished && UsesDisks(pod) {
			t.place(t.recreated(pod), "")
		}
	}
}

// Restart deletes a running pod, whose replacement must find a node other than the one to avoid.
func (t *Trial) Restart(pod *topology.Pod, avoid string) {
	t.failed = len(t.place(t.recreated(pod), avoid)) == 0 || t.failed
}

// AddPod adds a pod, which must find a node.
func (t *Trial) AddPod(pod *v1.Pod) { t.failed = len(t.place(pod, "")) == 0 || t.failed }

// Schedule ends a trial by scheduling a pod anew. It returns the nodes that could take it, the likeliest first. There are
// none if the changes leave any pod that runs today with no node, now or at its next restart.
func (t *Trial) Schedule(pod *topology.Pod) []*topology.Node {
	const mostReplicas = 30 // The others are alike.
	nodes := t.place(t.recreated(pod), "")
	if t.failed || len(nodes) == 0 {
		return nil
	}
	w := t.WorkloadOf(pod)
	replicas := slices.DeleteFunc(slices.Clone(w.Pods[:min(len(w.Pods), mostReplicas)]), func(p *topology.Pod) bool {
		return p.Key() == pod.Key() || p.Finished || p.Terminating
	})
	for _, replica := range replicas {
		if replica.Node == "" {
			t.place(t.recreated(replica), "")
		}
	}
	for _, replica := range replicas {
		// A new template restarts it. Otherwise it only must be no worse off.
		if node := t.Node(replica.Node); node != nil && node.Ready && !t.fitsSomewhere(replica) && (len(t.edits[w]) > 0 || t.before.Schedulable(replica)) {
			return nil
		}
	}
	return nodes
}

// recreated returns a pod as its controller would make it again.
func (t *Trial) recreated(pod *topology.Pod) *v1.Pod {
	object := t.PodObject(pod).DeepCopy()
	object.Spec.NodeName, object.DeletionTimestamp, object.Status.Phase = "", nil, v1.PodPending
	for _, edit := range t.edits[t.WorkloadOf(pod)] {
		edit(&object.Spec)
	}
	return object
}

func (t *Trial) fitsSomewhere(pod *topology.Pod) bool {
	old, changed := t.Pod(pod.Key()), topology.NewPod(t.recreated(pod))
	t.snapshot.Put(changed)
	defer t.snapshot.Put(old)
	return slices.ContainsFunc(t.Nodes(), t.Fit(changed).Allows)
}

// place puts a pod on the likeliest node, or on none, and returns all that could take it.
func (t *Trial) place(object *v1.Pod, avoid string) []*topology.Node {
	var old topology.Object
	pod := topology.NewPod(object)
	if present := t.Pod(pod.Key()); present != nil {
		old = present
	}
	t.replace(old, pod)
	fit := t.Fit(pod)
	nodes := slices.DeleteFunc(slices.Clone(t.Nodes()), func(n *topology.Node) bool { return n.Name == avoid || !fit.Allows(n) })
	if best := fit.BestOfSample(nodes); best != nil {
		i := slices.Index(nodes, best)
		nodes[0], nodes[i] = best, nodes[0]
		object.Spec.NodeName = best.Name
		t.replace(pod, topology.NewPod(object))
	}
	return nodes
}
