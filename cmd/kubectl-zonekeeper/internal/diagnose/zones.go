package diagnose

import (
	"cmp"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"

	"github.com/csi-zonekeeper/csi-zonekeeper/cmd/kubectl-zonekeeper/internal/inventory"
	"github.com/csi-zonekeeper/csi-zonekeeper/topology"
	"github.com/csi-zonekeeper/csi-zonekeeper/topology/policy"
)

// driverZones is a driver's view of zones, with the standard labels to fall back on.
type driverZones struct {
	topology.Zones
	// own is whether the driver itself has a zone key.
	own bool
	// count is the number of zones that have a node.
	count int
}

func (c *Cluster) zonesOf(driver string) driverZones {
	zones, known := c.zonesByDriver[driver]
	if !known {
		keys := slices.DeleteFunc(slices.Clone(policy.ProfileOf(driver).Zones(c.snapshot).Keys()), namesOneNode)
		zones.own = len(keys) > 0
		zones.Zones = c.snapshot.Zones(driver, append(keys, v1.LabelTopologyZone, v1.LabelFailureDomainBetaZone)...)
		zones.count = len(zones.Nodes())
		c.zonesByDriver[driver] = zones
	}
	return zones
}

// namesOneNode recognises the topology keys of node-local storage.
func namesOneNode(key string) bool {
	return slices.Contains([]string{"hostname", "node", "nodename", "nodeid"}, strings.ToLower(key[strings.LastIndex(key, "/")+1:]))
}

func (c *Cluster) indexNodes() {
	c.labelValues = map[string]map[string]bool{}
	c.nodeZones = map[string]string{}
	for _, node := range c.snapshot.Nodes() {
		for key, value := range node.Labels {
			if c.labelValues[key] == nil {
				c.labelValues[key] = map[string]bool{}
			}
			c.labelValues[key][value] = true
		}
		if zone, found := c.zonesOf("").OfNode(node); found {
			c.nodeZones[node.Name] = zone
		}
	}
	for registration := range inventory.All[*storagev1.CSINode](c.inventory) {
		node := c.snapshot.Node(registration.Name)
		for _, driver := range registration.Spec.Drivers {
			if _, known := c.nodeZones[registration.Name]; known || node == nil {
				break
			}
			if zone, found := c.zonesOf(driver.Name).OfNode(node); found {
				c.nodeZones[node.Name] = zone
			}
		}
	}
}

// zonesOfVolume returns the zones that the scheduler takes a volume to be in, or none.
func (c *Cluster) zonesOfVolume(volume *topology.Volume) []string {
	zones, known := c.volumeZones[volume]
	if known {
		return zones
	}
	if zones, known = c.zonesOf(volume.Driver).OfVolume(volume); !known {
		zones = topology.SplitZones(cmp.Or(volume.Labels[v1.LabelTopologyZone], volume.Labels[v1.LabelFailureDomainBetaZone]))
	}
	if len(zones) == 0 {
		// No node has the key, so only its name says what it holds.
		for _, e := range requirements(volume.Affinity) {
			if e.Operator == v1.NodeSelectorOpIn && strings.HasSuffix(e.Key, "/zone") {
				zones = append(zones, e.Values...)
			}
		}
	}
	c.volumeZones[volume] = distinct(zones)
	return c.volumeZones[volume]
}

func requirements(selector *v1.NodeSelector) []v1.NodeSelectorRequirement {
	var all []v1.NodeSelectorRequirement
	if selector != nil {
		for _, term := range selector.NodeSelectorTerms {
			all = append(append(all, term.MatchExpressions...), term.MatchFields...)
		}
	}
	return all
}

// localTo returns the nodes that a node-local volume names, or none for any other volume.
func localTo(volume *topology.Volume) []string {
	var names []string
	for _, e := range requirements(volume.Affinity) {
		if e.Operator == v1.NodeSelectorOpIn && (namesOneNode(e.Key) || e.Key == "metadata.name") {
			names = append(names, e.Values...)
		}
	}
	return names
}

// place says where a volume is, as "in zone a" or "on node n", or returns "" if it could be anywhere.
func (c *Cluster) place(volume *topology.Volume) string {
	if nodes := localTo(volume); len(nodes) > 0 {
		return "on node " + list(nodes)
	}
	if zones := c.zonesOfVolume(volume); len(zones) > 0 {
		return "in " + inWords(zones)
	}
	if volume.Affinity != nil {
		return "tied to nodes with " + selectorText(volume.Affinity)
	}
	return ""
}

func inWords(zones []string) string {
	names := each(zones, func(zone string) string { return cmp.Or(zone, `""`) })
	if len(zones) == 1 {
		return "zone " + names[0]
	}
	return "zones " + list(names)
}

// located is a node's name with its zone.
func (c *Cluster) located(node string) string {
	if zone, found := c.nodeZones[node]; found {
		return node + " (" + inWords([]string{zone}) + ")"
	}
	return node
}

// zonal reports whether a driver's disks may be tied to a zone. File shares register zones too, but are not attached.
func (c *Cluster) zonal(driver string) bool {
	zonal, known := c.zonalDrivers[driver]
	if !known {
		zonal = c.attachable(driver) && (c.zonesOf(driver).own || !c.need(inventory.Registration) && c.hasZonalVolume(driver))
		c.zonalDrivers[driver] = zonal
	}
	return zonal
}

func (c *Cluster) hasZonalVolume(driver string) bool {
	for volume := range c.snapshot.Volumes() {
		if volume.Driver == driver && len(localTo(volume)) == 0 && len(c.zonesOfVolume(volume)) > 0 {
			return true
		}
	}
	return false
}

func (c *Cluster) bound(volume *topology.Volume) bool {
	phase := c.volumes[volume.Name].Status.Phase
	return volume.Claim.Name != "" && (phase == v1.VolumeBound || phase == "")
}

func selectorText(selector *v1.NodeSelector) string {
	return strings.Join(each(selector.NodeSelectorTerms, func(term v1.NodeSelectorTerm) string {
		return cmp.Or(strings.Join(each(slices.Concat(term.MatchExpressions, term.MatchFields), requirementText), ", "), "an empty term")
	}), " or ")
}

func requirementText(e v1.NodeSelectorRequirement) string {
	switch {
	case e.Operator == v1.NodeSelectorOpIn && len(e.Values) == 1:
		return e.Key + "=" + e.Values[0]
	case len(e.Values) == 0:
		return e.Key + " " + string(e.Operator)
	}
	return e.Key + " " + string(e.Operator) + " (" + strings.Join(e.Values, ",") + ")"
}
