package fencing

import (
	"fmt"

	"github.com/csi-zonekeeper/csi-zonekeeper/topology"
	"github.com/csi-zonekeeper/csi-zonekeeper/topology/policy"
)

// mostWitnessesElsewhere is how many nodes of other zones speak for a node that is alone in its own.
const mostWitnessesElsewhere = 9

// Witnesses are the nodes whose health shows that a silent node's fault is its own, and not the network's.
type Witnesses struct {
	Nodes []*topology.Node
	// elsewhere means that the zone has none.
	elsewhere bool
}

// WitnessesOf returns the other nodes of a node's zone or, if there are none, some of other zones. A node that was lost
// earlier says nothing of this fault.
func WitnessesOf(snapshot *topology.Snapshot, drivers []string, node *topology.Node, lostEarlier func(*topology.Node) bool) Witnesses {
	canSpeak := func(other *topology.Node) bool {
		return other.Name != node.Name && !other.Virtual() && !lostEarlier(other)
	}
	zoneOf := zonesOf(snapshot, drivers)
	zone := zoneOf(node)
	var near []*topology.Node
	for _, other := range snapshot.Nodes() {
		if canSpeak(other) && zoneOf(other) == zone {
			near = append(near, other)
		}
	}
	if len(near) == 0 {
		return Witnesses{Nodes: sampleNodes(snapshot, mostWitnessesElsewhere, canSpeak), elsewhere: true}
	}
	return Witnesses{Nodes: near}
}

// sampleNodes takes from equal stretches of the cluster in turn. Nodes that are named alike share a pool, and so its faults
// and its firewall.
func sampleNodes(snapshot *topology.Snapshot, most int, suits func(*topology.Node) bool) (sample []*topology.Node) {
	byName := snapshot.Nodes()
	for round := 0; round*most < len(byName) && len(sample) < most; round++ {
		for i := range most {
			stretch := byName[i*len(byName)/most : (i+1)*len(byName)/most]
			if round < len(stretch) && len(sample) < most && suits(stretch[round]) {
				sample = append(sample, stretch[round])
			}
		}
	}
	return sample
}

// Doubt returns a clause that says why the fault may be the network's, or nothing if most witnesses are well.
func (w Witnesses) Doubt(isWell func(*topology.Node) bool) string {
	well, who := count(w.Nodes, isWell), "other nodes of its zone"
	if 2*well > len(w.Nodes) {
		return ""
	}
	if w.elsewhere {
		who = "nodes asked in other zones"
	}
	return fmt.Sprintf("only %d of the %d %s renew their Lease and answer, so the fault may be the network's", well, len(w.Nodes), who)
}

// zonesOf returns what gives a node's zone, which is empty in a cluster that has none.
func zonesOf(snapshot *topology.Snapshot, drivers []string) func(*topology.Node) string {
	var views []topology.Zones
	for _, driver := range drivers {
		views = append(views, policy.ProfileOf(driver).Zones(snapshot))
	}
	return func(node *topology.Node) string {
		for _, zones := range views {
			if zone, found := zones.OfNode(node); found {
				return zone
			}
		}
		return ""
	}
}
