package placement

import "github.com/csi-zonekeeper/csi-zonekeeper/topology"

// AwaitsStandIn is the former name of NeedsSelectedNode.
//
// Deprecated: Use NeedsSelectedNode.
func AwaitsStandIn(snapshot *topology.Snapshot, claim *topology.Claim) bool {
	return NeedsSelectedNode(snapshot, claim)
}

// StandIn is the former name of NodeToSelect.
//
// Deprecated: Use NodeToSelect.
func (d Decision) StandIn(class *topology.Class) *topology.Node { return d.NodeToSelect(class) }
