package diagnose

import (
	"github.com/csi-zonekeeper/csi-zonekeeper/cmd/kubectl-zonekeeper/internal/cluster"
)

// ZoneLine counts what one zone holds. A disk of several zones counts in each.
type ZoneLine struct {
	// Zone is nil for the nodes and disks that have none.
	Zone       *string `json:"zone"`
	Nodes      int     `json:"nodes"`
	ReadyNodes int     `json:"readyNodes"`
	Disks      int     `json:"disks"`
	Workloads  int     `json:"workloads"`
}

func zoneLines(c *Cluster, s scope) []ZoneLine {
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
	for _, node := range c.Nodes() {
		zone, known := c.ZoneOfNode(node.Name)
		line := lineOf(zone, known)
		line.Nodes++
		if node.Ready {
			line.ReadyNodes++
		}
	}
	type presence struct {
		line     *ZoneLine
		workload *cluster.Workload
	}
	counted := map[presence]bool{}
	for volume := range c.Volumes() {
		if !s.covers(volume.Claim.Namespace) {
			continue
		}
		zones := c.NodeZonesOf(volume)
		for i := range max(len(zones), 1) {
			line := nowhere
			if len(zones) > 0 {
				line = lineOf(zones[i], true)
			}
			line.Disks++
			for _, pod := range c.UsersOf(volume) {
				if p := (presence{line, c.WorkloadOf(pod)}); !counted[p] {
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
