package fencing_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/csi-zonekeeper/csi-zonekeeper/topology"
	"github.com/csi-zonekeeper/csi-zonekeeper/topology/fencing"
)

// A pool that has just died, or is being scaled down, is still Ready, and its kubelets do not answer.
func TestARefusalIsComparedWithKubeletsOfEveryPool(t *testing.T) {
	for _, test := range []struct {
		name     string
		ready    map[string]int
		notReady int
		peers    int
	}{
		{name: "a node alone", notReady: 2},
		{name: "a small cluster", ready: map[string]int{"a": 3, "b": 1}, peers: 4},
		{name: "three pools", ready: map[string]int{"a": 4, "b": 4, "c": 4}, peers: 6},
		{name: "a large cluster", ready: map[string]int{"a": 2000, "b": 1000, "c": 2000}, peers: 6},
		{name: "few nodes are Ready", ready: map[string]int{"a": 1, "b": 2}, notReady: 500, peers: 3},
	} {
		t.Run(test.name, func(t *testing.T) {
			snapshot := topology.NewSnapshot()
			add := func(name string, ready bool) {
				snapshot.Put(&topology.Node{Name: name, Ready: ready, KubeletAddress: name + ":10250"})
			}
			add("probed", true)
			for pool, size := range test.ready {
				for i := range size {
					add(fmt.Sprint(pool, "-", i), true)
				}
			}
			for i := range test.notReady {
				add(fmt.Sprint("down-", i), false)
			}

			probe, _ := fencing.ProbeOf(snapshot, snapshot.Node("probed"), time.Time{})

			if len(probe.Peers) != test.peers {
				t.Errorf("the peers are %q, want %d", probe.Peers, test.peers)
			}
			for pool := range test.ready {
				if !slices.ContainsFunc(probe.Peers, func(address string) bool { return strings.HasPrefix(address, pool+"-") }) {
					t.Errorf("none of the peers %q is in pool %s", probe.Peers, pool)
				}
			}
		})
	}
}
