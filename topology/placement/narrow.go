package placement

import (
	"slices"
	"strings"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/protobuf/proto"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/csi-zonekeeper/csi-zonekeeper/topology"
)

// Terms returns the segments of CSI topologies.
func Terms(topologies []*csi.Topology) []topology.Term {
	terms := make([]topology.Term, len(topologies))
	for i, t := range topologies {
		terms[i] = t.GetSegments()
	}
	return terms
}

// Narrow returns the requirement that carries out a Pin. The original, which may be nil, is not changed.
func (d Decision) Narrow(original *csi.TopologyRequirement) *csi.TopologyRequirement {
	narrowed := &csi.TopologyRequirement{}
	if original != nil {
		narrowed = proto.CloneOf(original)
	}
	inZone := func(t *csi.Topology) bool {
		zone, found := d.zones.OfTerm(t.GetSegments())
		return found && zone == d.Zone
	}
	outside := func(t *csi.Topology) bool { return !inZone(t) }
	only := func(list []*csi.Topology, drop func(*csi.Topology) bool) []*csi.Topology {
		return slices.DeleteFunc(slices.Clone(list), drop)
	}

	ours := only(narrowed.GetPreferred(), outside)
	if len(ours) == 0 {
		ours = only(narrowed.GetRequisite(), outside)
	}
	if len(ours) == 0 {
		ours = []*csi.Topology{{Segments: d.term}}
	}
	d.putNodeFirst(ours)
	listed := slices.ContainsFunc(narrowed.GetRequisite(), inZone)

	if d.MultiZone {
		// One term of the zone, not all: GCE takes the first two terms as they come, even if they name one zone.
		narrowed.Preferred = slices.Concat(ours[:1], only(narrowed.GetPreferred(), inZone), ours[1:])
		if !listed && len(narrowed.GetRequisite()) > 0 {
			narrowed.Requisite = append(narrowed.Requisite, ours...)
		}
		return narrowed
	}
	narrowed.Preferred = ours
	narrowed.Requisite = only(narrowed.GetRequisite(), outside)
	if !listed {
		narrowed.Requisite = ours
	}
	return narrowed
}

// putNodeFirst leads with the term of the pod's node, since drivers read other keys than the zone from the first term.
func (d Decision) putNodeFirst(terms []*csi.Topology) {
	if d.node == nil {
		return
	}
	if i := slices.IndexFunc(terms, func(t *csi.Topology) bool { return topology.Term(t.GetSegments()).Matches(d.node.Labels) }); i > 0 {
		first := terms[i]
		copy(terms[1:i+1], terms[:i])
		terms[0] = first
	}
}

// Reaches reports whether a disk with the topology of a driver's reply can be used from a zone. Replies have other keys
// than requests, so it asks whether some term matches a node there. A reply with no topology reaches everywhere.
func Reaches(zones topology.Zones, reply []topology.Term, zone string) bool {
	nodes := zones.Nodes()[zone]
	return len(reply) == 0 || slices.ContainsFunc(reply, func(term topology.Term) bool {
		if len(nodes) == 0 {
			in, named := zones.OfTerm(term)
			return !named || in == zone
		}
		return slices.ContainsFunc(nodes, func(n *topology.Node) bool { return term.Matches(n.Labels) })
	})
}

// Describe writes topologies as label selectors.
func Describe(terms []topology.Term) string {
	described := make([]string, len(terms))
	for i, term := range terms {
		described[i] = labels.Set(term).String()
	}
	return strings.Join(described, " or ")
}
