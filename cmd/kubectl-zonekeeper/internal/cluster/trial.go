package cluster

import (
	"slices"

	"github.com/csi-zonekeeper/csi-zonekeeper/topology"
)

// Trial is a view of a copy of the cluster, which may be changed.
type Trial struct {
	View
	undo []func()
}

// Try lends out a copy of the cluster. It costs as much as the changes made to it, however large the cluster is.
func (v *View) Try(use func(*Trial)) {
	t := &Trial{View: *v}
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
