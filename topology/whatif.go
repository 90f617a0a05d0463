package topology

import (
	"iter"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/labels"
)

// WhatIf is a snapshot with some pods moved. It leaves the snapshot as it is.
type WhatIf struct {
	snapshot *Snapshot
	// moved holds the new node of each pod that is not where the snapshot has it; nil for nowhere.
	moved map[*Pod]*Node
	// arrivals are the moved pods that have a node, in order.
	arrivals []*Pod
	loads    map[string]load
}

// WhatIf starts from the cluster as it is.
func (s *Snapshot) WhatIf() *WhatIf {
	return &WhatIf{snapshot: s, moved: map[*Pod]*Node{}, loads: map[string]load{}}
}

// Move supposes that a pod runs on a node, which may be a Twin, or with nil that it runs nowhere.
func (w *WhatIf) Move(pod *Pod, to *Node) {
	if from := w.nodeOf(pod); from != nil {
		w.loads[from.Name] = w.loadOn(from).plus(pod, -1)
	}
	if w.moved[pod] != nil {
		w.arrivals = slices.DeleteFunc(w.arrivals, func(p *Pod) bool { return p == pod })
	}
	w.moved[pod] = to
	if to != nil {
		w.arrivals = append(w.arrivals, pod)
		w.loads[to.Name] = w.loadOn(to).plus(pod, 1)
	}
}

// nodeOf returns the node that a pod takes room on, or nil.
func (w *WhatIf) nodeOf(pod *Pod) *Node {
	if node, moved := w.moved[pod]; moved {
		return node
	}
	if !pod.occupiesNode() || w.snapshot.pods[pod.Key()] != pod {
		return nil
	}
	return w.snapshot.nodesByName[pod.Node]
}

func (w *WhatIf) loadOn(node *Node) load {
	if changed, found := w.loads[node.Name]; found {
		return changed
	}
	return w.snapshot.loads[node.Name]
}

// placed yields, with their nodes, the given pods of the snapshot and all that have arrived somewhere, except one.
func (w *WhatIf) placed(except *Pod, lists ...[]*Pod) iter.Seq2[*Pod, *Node] {
	return func(yield func(*Pod, *Node) bool) {
		for _, list := range lists {
			for _, pod := range list {
				if _, moved := w.moved[pod]; moved || pod == except || !pod.occupiesNode() {
					continue
				}
				if node := w.snapshot.nodesByName[pod.Node]; node != nil && !yield(pod, node) {
					return
				}
			}
		}
		for _, pod := range w.arrivals {
			if pod != except && !yield(pod, w.moved[pod]) {
				return
			}
		}
	}
}

// podsOn returns the other pods on a node.
func (w *WhatIf) podsOn(except *Pod, node *Node) []*Pod {
	var pods []*Pod
	for pod, on := range w.placed(except, w.snapshot.podsByNode.get(node.Name)) {
		if on.Name == node.Name {
			pods = append(pods, pod)
		}
	}
	return pods
}

// candidates returns lists that hold, once each, all scheduled pods that a selector can match, and few others.
func (s *Snapshot) candidates(selector labels.Selector) [][]*Pod {
	if _, selectable := selector.Requirements(); !selectable {
		return nil
	}
	all := requiredLabels(selector)
	if len(all) == 0 {
		return slices.Collect(maps.Values(s.podsByNode.lists))
	}
	var shortest [][]*Pod
	fewest := len(s.pods) + 1
	for _, choices := range all {
		var lists [][]*Pod
		count := 0
		for _, l := range choices {
			lists = append(lists, s.podsByLabel.get(l))
			count += len(s.podsByLabel.get(l))
		}
		if count < fewest {
			shortest, fewest = lists, count
		}
	}
	return shortest
}
