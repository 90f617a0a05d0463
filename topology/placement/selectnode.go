package placement

import (
	"slices"

	"github.com/csi-zonekeeper/csi-zonekeeper/topology"
)

// NeedsSelectedNode reports whether a claim asks for a zone but would never get a disk: its class waits for the scheduler,
// and no pod is coming before the scheduler.
func NeedsSelectedNode(snapshot *topology.Snapshot, claim *topology.Claim) bool {
	class := snapshot.Class(claim.Class)
	_, annotated := claim.Annotations[ZoneAnnotation]
	return annotated && class != nil && !class.Immediate && claim.Volume == "" && claim.SelectedNode == "" && !claim.Terminating &&
		!slices.ContainsFunc(snapshot.PodsUsing(claim), func(p *topology.Pod) bool { return p.Node == "" && willRun(p) })
}

// NodeToSelect returns a node of a Pin's zone to select in place of the scheduler, or nil if the provisioner would accept none.
func (d Decision) NodeToSelect(class *topology.Class) *topology.Node {
	for _, node := range sitesLast(d.profile, d.zones.Nodes()[d.Zone]) {
		if d.zones.NodeTerm(node) != nil && class.Admits(node.Labels) {
			return node
		}
	}
	return nil
}
