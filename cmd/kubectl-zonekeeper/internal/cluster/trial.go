package cluster

import (
	"maps"
	"slices"

	v1 "k8s.io/api/core/v1"

	"github.com/csi-zonekeeper/csi-zonekeeper/cmd/kubectl-zonekeeper/internal/inventory"
	"github.com/csi-zonekeeper/csi-zonekeeper/internal/disks"
	"github.com/csi-zonekeeper/csi-zonekeeper/topology"
)

// Trial is a view of a copy of the cluster, which may be changed. Zones and Reach keep describing the original.
type Trial struct {
	View
	before  *View
	touched []objectKey
	edits   map[*Workload][]func(*v1.PodSpec)
	// failed means that a pod which had to find a node found none.
	failed bool
}

// Try lends out a copy of the cluster. It costs as much as the changes made to it, however large the cluster is.
func (v *View) Try(use func(*Trial)) {
	t := &Trial{View: *v, before: v, edits: map[*Workload][]func(*v1.PodSpec){}}
	t.snapshot, t.reader = v.scratch(), v.scratch()
	t.changed, t.stranded = map[objectKey]entry{}, cache[string, map[*topology.Pod]bool]{}
	maps.Copy(t.changed, v.changed)
	use(t)
	for _, key := range slices.Backward(t.touched) {
		t.set(key, v.entry(key))
	}
}

func (t *Trial) set(key objectKey, e entry) {
	if old := t.entry(key).trimmed; old != nil {
		t.snapshot.Remove(old)
	}
	if t.changed[key] = e; e.trimmed != nil {
		t.snapshot.Put(e.trimmed)
	}
	t.touched = append(t.touched, key)
}

// Put adds an object, in place of any of its kind and name.
func (t *Trial) Put(object inventory.Object) {
	t.set(keyOf(object), entry{object, topology.Trim(object)})
}

// Edit changes an object. Earlier changes to it are kept.
func Edit[T inventory.Object](t *Trial, object T, edit func(T)) {
	changed := t.entry(keyOf(object)).object.DeepCopyObject().(T)
	edit(changed)
	t.Put(changed)
}

// EditTemplate changes the pods that a workload makes from now on.
func (t *Trial) EditTemplate(w *Workload, edit func(*v1.PodSpec)) {
	t.edits[w] = append(t.edits[w], edit)
}

// Lose takes a node away. Its pods with disks go where they can, except one, which is left for Schedule.
func (t *Trial) Lose(name string, except *topology.Pod) {
	Edit(t, t.NodeObject(name), func(node *v1.Node) { node.Status.Conditions = nil })
	for _, pod := range SortedPods(t.PodsOn(name)) {
		if pod.Key() != except.Key() && !pod.Finished && disks.Any(pod) {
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
	defer t.Put(t.PodObject(pod))
	t.Put(t.recreated(pod))
	return slices.ContainsFunc(t.Nodes(), t.Fit(t.Pod(pod.Key())).Allows)
}

// place puts a pod on the likeliest node, or on none, and returns all that could take it.
func (t *Trial) place(object *v1.Pod, avoid string) []*topology.Node {
	t.Put(object)
	fit := t.Fit(t.Pod(keyOf(object).NamespacedName))
	nodes := slices.DeleteFunc(slices.Clone(t.Nodes()), func(n *topology.Node) bool { return n.Name == avoid || !fit.Allows(n) })
	if best := fit.BestOfSample(nodes); best != nil {
		i := slices.Index(nodes, best)
		nodes[0], nodes[i] = best, nodes[0]
		object.Spec.NodeName = best.Name
		t.Put(object)
	}
	return nodes
}
