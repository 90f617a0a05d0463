package config

import (
	"regexp"
	"slices"
	"strings"

	"github.com/csi-zonekeeper/csi-zonekeeper/topology/policy"
)

// Roles names the files in deploy/rbac that the options call for.
func (o *Options) Roles() []string {
	var roles []string
	need := func(role string, needed bool) {
		if needed {
			roles = append(roles, role)
		}
	}
	need("placement", !o.Standalone() || o.DefaultPlacement == policy.PlacementPin)
	need("failover", o.Failover)
	need("fencing", o.Fencing.On.Taints())
	need("unattended", o.Fencing.On.Unresponsive())
	need("leader-election", o.LeaderElection)
	return roles
}

var notInLeaseNames = regexp.MustCompile(`[^a-z0-9-]`)

// LeaseName names the Lease of the leader election. It differs between the modes: a proxy for placement and a
// standalone failover may serve one driver side by side. There must be a driver.
func LeaseName(drivers []string, standalone bool) string {
	name := "csi-zonekeeper-"
	if standalone {
		name += "standalone-"
	}
	return name + notInLeaseNames.ReplaceAllString(strings.ToLower(slices.Min(drivers)), "-")
}
