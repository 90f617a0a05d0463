package diagnose

import "github.com/csi-zonekeeper/csi-zonekeeper/topology"

// ZoneLine counts what one zone holds. A disk of several zones counts in each.
type ZoneLine struct {
	// Zone is nil for the nodes and disks that have none.
	Zone       *string `json:"zone"`
	Nodes      int     `json:"nodes"`
	ReadyNodes int     `json:"readyNodes"`
	Disks      int     `json:"disks"`
	Workloads  int     `json:"workloads"`
}

func (s scope) zoneLines() []ZoneLine {
	lines := map[string]*ZoneLine{}
	nowhere := &ZoneLine{}
	lineOf := func(zone string, known bool) *ZoneLine {
		if !known {
			return nowhere
		}
		if lines[zone] == nil {
			lines[zone] = &ZoneLine{Zone: &zone}
		}
		return lines[zone]
	}
	for _, node := range s.snapshot.Nodes() {
		zone, known := s.nodeZones[node.Name]
		line := lineOf(zone, known)
		line.Nodes++
		if node.Ready {
			line.ReadyNodes++
		}
	}
	type presence struct {
		line     *ZoneLine
		workload *workload
	}
	counted := map[presence]bool{}
	for volume := range s.snapshot.Volumes() {
		if !s.covers(volume.Claim.Namespace) {
			continue
		}
		zones := s.nodeZonesOf(volume)
		for i := range max(len(zones), 1) {
			line := nowhere
			if len(zones) > 0 {
				line = lineOf(zones[i], true)
			}
			line.Disks++
			for _, pod := range s.usersOf(volume) {
				if p := (presence{line, s.workloadOf(pod)}); !counted[p] {
					counted[p] = true
					line.Workloads++
				}
			}
		}
	}
	table := []ZoneLine{}
	for _, zone := range sortedKeys(lines) {
		table = append(table, *lines[zone])
	}
	if *nowhere != (ZoneLine{}) {
		table = append(table, *nowhere)
	}
	return table
}

// nodeZonesOf gives a volume's zones the names that nodes have for them, which its driver may not share.
func (c *Cluster) nodeZonesOf(volume *topology.Volume) []string {
	zones := c.zonesOfVolume(volume)
	if nodes := c.reach(volume.Affinity); len(zones) == 1 && len(nodes) > 0 && volume.Affinity != nil {
		if zone, found := c.nodeZones[nodes[0].Name]; found && zone == c.nodeZones[nodes[len(nodes)-1].Name] {
			return []string{zone}
		}
	}
	return zones
}
