package provision

import (
	"strings"

	"github.com/csi-zonekeeper/csi-zonekeeper/sidecar/observe"
	"github.com/csi-zonekeeper/csi-zonekeeper/topology"
	"github.com/csi-zonekeeper/csi-zonekeeper/topology/placement"
)

// reaches reports whether a disk with the topology of the driver's reply can be used from a zone.
func (p *Provisioner) reaches(reported []topology.Term, zone string) (reaches bool) {
	p.config.Cluster.ViewCopy(func(snapshot *topology.Snapshot) {
		reaches = placement.Reaches(p.profile.Zones(snapshot), reported, zone)
	})
	return reaches
}

// reportMismatch reports a disk that was made in another zone. It stays: it may be an adopted disk, full of data.
func (p *Provisioner) reportMismatch(c *call, decision placement.Decision, reported []topology.Term, advice string) {
	p.config.Metrics.ZoneMismatches.WithLabelValues("create").Inc()
	if c.Claim != nil {
		p.config.Events.Emit(c.Claim, observe.ZoneMismatch,
			"The disk was needed in %s, but the driver made it at %s. The disk is kept. %s, and re-create the PVC if its pod cannot run there",
			decision.Place(), placement.Describe(reported), advice)
	}
}

// reportStuck says why a claim stays in a zone where its disk cannot be made, and how to move it.
func (p *Provisioner) reportStuck(c *call, a attempt) {
	pinned := a.route.pinned
	// A pod's disks must move together.
	claims, warning := []string{c.Claim.Name}, ""
	p.config.Cluster.ViewCopy(func(snapshot *topology.Snapshot) {
		for _, sibling := range pinned.Siblings {
			if sibling = snapshot.ClaimByUID(sibling.UID); sibling == nil {
				continue
			}
			if zone, recorded := placement.RecordedZone(sibling); sibling.Volume != "" {
				warning = " The pod must still reach the disk of PVC " + sibling.Name + "."
			} else if recorded && zone == pinned.Zone && sibling.Namespace == c.Claim.Namespace {
				claims = append(claims, sibling.Name)
			}
		}
	})
	problem := "keeps failing to make the disk"
	if a.stockOut {
		problem = "has no capacity for the disk"
	}
	p.config.Events.Emit(c.Claim, observe.ProvisioningStuck,
		"The driver %s in %s, and csi-zonekeeper cannot safely try another zone.%s To move the PVC, make sure that the cloud has no disk named %s, and run: "+
			"kubectl annotate --overwrite -n %s pvc %s %s- %s=ZONE",
		problem, pinned.Place(), warning, c.name, c.Claim.Namespace, strings.Join(claims, " "), placement.RecordAnnotation, placement.ZoneAnnotation)
}
