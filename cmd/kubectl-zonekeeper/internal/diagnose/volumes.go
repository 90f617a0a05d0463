package diagnose

import (
	"fmt"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"

	"github.com/csi-zonekeeper/csi-zonekeeper/topology"
	"github.com/csi-zonekeeper/csi-zonekeeper/topology/placement"
	"github.com/csi-zonekeeper/csi-zonekeeper/topology/policy"
)

// reach returns the nodes that a volume's affinity admits, by name. The slice is shared.
func (c *Cluster) reach(affinity *v1.NodeSelector) []*topology.Node {
	if affinity == nil {
		return c.snapshot.Nodes()
	}
	key := selectorText(affinity)
	nodes, known := c.reached[key]
	if !known {
		selector := nodeaffinity.NewLazyErrorNodeSelector(affinity)
		for _, node := range c.snapshot.Nodes() {
			if matches, _ := selector.Match(c.nodes[node.Name]); matches {
				nodes = append(nodes, node)
			}
		}
		c.reached[key] = nodes
	}
	return nodes
}

// successorKey returns the label that has replaced a beta one. These are the only changes that the API allows to
// a volume's affinity.
func successorKey(key string) (string, bool) {
	successor, found := map[string]string{
		v1.LabelFailureDomainBetaZone:   v1.LabelTopologyZone,
		v1.LabelFailureDomainBetaRegion: v1.LabelTopologyRegion,
		v1.LabelInstanceType:            v1.LabelInstanceTypeStable,
		"beta.kubernetes.io/arch":       v1.LabelArchStable,
		"beta.kubernetes.io/os":         v1.LabelOSStable,
	}[key]
	return successor, found
}

// renamed returns an affinity with its beta keys replaced, and those keys.
func renamed(affinity *v1.NodeSelector) (*v1.NodeSelector, []string) {
	var old []string
	affinity = affinity.DeepCopy()
	if affinity != nil {
		for _, term := range affinity.NodeSelectorTerms {
			for i, e := range term.MatchExpressions {
				if successor, found := successorKey(e.Key); found {
					old = append(old, e.Key)
					term.MatchExpressions[i].Key = successor
				}
			}
		}
	}
	return affinity, distinct(old)
}

// outdated reports a volume whose affinity has beta keys: as a note while every node still has them, and otherwise
// as a risk.
func (c *Cluster) outdated(volume *topology.Volume) (Finding, bool) {
	current, old := renamed(volume.Affinity)
	stored := c.volumes[volume.Name].Spec.NodeAffinity
	if len(old) == 0 || stored == nil {
		return Finding{}, false
	}
	now, after := c.reach(volume.Affinity), c.reach(current)
	f := volumeRef(volume).finding(PVAffinityOutdated, Risk, fmt.Sprintf("PV %s requires %s, ", volume.Name, selectorText(volume.Affinity)))
	switch unlabelled := slices.IndexFunc(old, func(key string) bool { return len(c.labelValues[key]) == 0 }); {
	case unlabelled >= 0:
		f.Summary += "and no node has the label " + old[unlabelled] + " any more."
	case len(after) > len(now):
		lacking := slices.DeleteFunc(slices.Clone(after), func(n *topology.Node) bool { return slices.Contains(now, n) })
		f.Summary += "a beta label that is missing from " + list(each(lacking, nodeName)) + "."
	case len(after) < len(now):
		return Finding{}, false // The new labels are the ones that are missing.
	default:
		f.Severity = Note
		f.Summary += "a beta label that newer nodes may not have."
	}
	patched, _ := renamed(stored.Required)
	return f.fix(Step{
		"Rename the key, the one change that the API allows. Nothing happens to the disk.",
		c.patch(volumeRef(volume), "spec.nodeAffinity.required", patched),
	}).fix(Step{Text: "Before Kubernetes 1.27, give every node the label " + list(old) + " instead."}), true
}

// unreachable reports a volume that no node can use, Ready or not.
func (c *Cluster) unreachable(volume *topology.Volume) (Finding, bool) {
	if len(c.reach(volume.Affinity)) > 0 || volume.Affinity == nil {
		return Finding{}, false
	}
	if f, found := c.outdated(volume); found && f.Severity == Risk {
		f.Severity, f.Outlook = Down, Stuck
		return f, true
	}
	if zones := c.zonesOfVolume(volume); len(zones) > 0 && len(localTo(volume)) == 0 && len(c.nodesIn(volume.Driver, zones)) == 0 {
		return c.emptyZone(zones, nil).with(capital(diskName(volume)) + " is there."), true
	}
	f := stuck(PVAffinityUnmatched, volumeRef(volume),
		fmt.Sprintf("PV %s (%s) requires %s, and no node matches.", volume.Name, diskName(volume), selectorText(volume.Affinity)))
	if nodes := localTo(volume); len(nodes) > 0 {
		return f.with("It is local to " + list(nodes) + ", and its data cannot move.").
			fix(Step{Text: "Bring that node back, under the same name."}).
			fix(Step{Text: "If the data is lost or has a replica, delete the claim and then the pod, for an empty volume elsewhere."}), true
	}
	for _, e := range requirements(volume.Affinity) {
		if values := sortedKeys(c.labelValues[e.Key]); len(values) == 0 {
			f = f.with("No node has the label " + e.Key + ".")
		} else if e.Operator == v1.NodeSelectorOpIn && !slices.ContainsFunc(e.Values, func(v string) bool { return c.labelValues[e.Key][v] }) {
			f = f.with("For " + e.Key + ", nodes have " + list(values) + ".")
		}
	}
	return f.fix(Step{Text: "Give those labels to the nodes that can reach the disk. A driver sets its own when its node pod registers."}).
		fix(Step{Text: "Affinity cannot be changed: set the PV's reclaim policy to Retain, and create it and its claim again with the right one."}), true
}

func (c *Cluster) nodesIn(driver string, zones []string) []*topology.Node {
	return slices.DeleteFunc(slices.Clone(c.snapshot.Nodes()), func(node *topology.Node) bool {
		zone, found := c.zonesOf(driver).OfNode(node)
		return !found || !slices.Contains(zones, zone)
	})
}

// emptyZone reports zones whose nodes, if they have any, are all down.
func (c *Cluster) emptyZone(zones []string, down []*topology.Node) Finding {
	summary := "There is no node in " + inWords(zones) + ", and a disk cannot leave its zone."
	if len(down) > 0 {
		summary = "No node in " + inWords(zones) + " is Ready, and a disk cannot leave its zone."
	}
	f := stuck(ZoneNoNode, ref{kind: "zone", name: strings.Join(zones, ",")}, summary).
		with(each(down, func(n *topology.Node) string { return n.Name + " " + c.state(n) + "." })...).
		fix(Step{Text: "Add a node in " + inWords(zones) + ". An autoscaler can, if it has a node group there."})
	if len(down) > 0 {
		f = f.fix(Step{Text: "Repair " + down[0].Name + ", and unfence it if it is fenced."})
	}
	return f.fix(Step{Text: "If the zone is gone for good, restore a snapshot or backup to a new claim in another zone."})
}

// lacksAffinity reports whether a volume may be tied to a zone that the scheduler does not know.
func (c *Cluster) lacksAffinity(volume *topology.Volume) bool {
	if volume.Affinity != nil || len(c.zonesOfVolume(volume)) > 0 || !c.zonal(volume.Driver) {
		return false
	}
	declared, _ := policy.Of(c.snapshot.Class(volume.Class), "") // A bad key is a finding of its own.
	reach := policy.ProfileOf(volume.Driver).ReachOfVolume(declared.Zones, volume)
	return reach == policy.ZonesSingle || reach == policy.ZonesAuto && volume.SingleNode
}

// mayBeElsewhere is false where there is proof that a disk is in a node's zone.
func (c *Cluster) mayBeElsewhere(volume *topology.Volume, name string) bool {
	node := c.snapshot.Node(name)
	if node == nil {
		return true
	}
	zone, _ := c.zonesOf(volume.Driver).OfNode(node)
	return !slices.Contains(placement.Prove(c.snapshot, volume, nil).Zones, zone)
}

func (c *Cluster) addAffinity(volume *topology.Volume) Fix {
	proof := placement.Prove(c.snapshot, volume, nil)
	if proof.Affinity != nil {
		return Fix{{"Add the affinity: " + proof.Why + ".", c.patch(volumeRef(volume), "spec.nodeAffinity.required", proof.Affinity)}}
	}
	lookUp := "Look up the zone of disk " + volume.Handle + " in the cloud, and set ZONE to it in your shell. " +
		"I have no proof of it, and a wrong affinity cannot be changed."
	if proof.Why != "" {
		lookUp += " " + capital(proof.Why) + "."
	}
	key := c.zonesOf(volume.Driver).Keys()[0]
	if len(c.labelValues[key]) == 0 {
		key = v1.LabelTopologyZone
	}
	command := c.patch(volumeRef(volume), "spec.nodeAffinity.required", v1.NodeSelector{NodeSelectorTerms: []v1.NodeSelectorTerm{{
		MatchExpressions: []v1.NodeSelectorRequirement{{Key: key, Operator: v1.NodeSelectorOpIn, Values: []string{""}}},
	}}})
	// The shell refuses the command if it is pasted with no zone set.
	command = strings.Replace(command, `"values":[""]}]}]}}}}'`, `"values":["'"${ZONE:?}"'"]}]}]}}}}'`, 1)
	add := "Add the affinity. Under zonekeeper/placement=pin, annotating the PV with " + placement.ZoneAnnotation + "=$ZONE does the same."
	return Fix{{Text: lookUp}, {add, command}}
}

// volumeRisks looks at a volume whatever its pods do.
func (c *Cluster) volumeRisks(volume *topology.Volume) []Finding {
	if f, found := c.unreachable(volume); found {
		// With a pod that needs it, the same finding is an outage.
		f.Severity, f.Outlook = Risk, ""
		return []Finding{f}
	}
	if f, found := c.outdated(volume); found {
		return []Finding{f}
	}
	if !c.lacksAffinity(volume) {
		return nil
	}
	f := volumeRef(volume).finding(PVNoAffinity, Risk,
		fmt.Sprintf("PV %s has no node affinity, so its next pod may be sent to a zone where the disk cannot be attached.", volume.Name))
	if c.zonesOf(volume.Driver).count < 2 {
		f.Severity = Note
	}
	for _, attachment := range c.snapshot.AttachmentsOf(volume.Disk) {
		if attachment.Attached {
			f = f.with("It is attached to " + c.located(attachment.Node) + " now.")
		}
	}
	return []Finding{f.fix(c.addAffinity(volume)...)}
}
