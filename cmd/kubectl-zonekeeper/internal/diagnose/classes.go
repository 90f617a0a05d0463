package diagnose

import (
	"fmt"
	"slices"
	"strings"

	"github.com/csi-zonekeeper/csi-zonekeeper/topology"
	"github.com/csi-zonekeeper/csi-zonekeeper/topology/placement"
	"github.com/csi-zonekeeper/csi-zonekeeper/topology/policy"
)

func (c *Cluster) classRisks(class *topology.Class) []Finding {
	classPolicy, err := c.policyOf(class)
	if err != nil {
		return []Finding{c.classInvalid(class, err)}
	}
	if !c.zonal(class.Driver) {
		return nil
	}
	var findings []Finding
	// A sidecar outside the cluster shows only by its records.
	proxied := !c.sidecars.standalone(class.Driver) && (!c.sidecars.absent(class.Driver) || c.hasRecords(class))
	pin := Step{"Have csi-zonekeeper place its disks.", c.on("annotate", classRef(class.Name), "--overwrite %s", policy.PlacementKey+"=pin")}
	pinned := proxied && classPolicy.Placement == policy.PlacementPin && classPolicy.Immediate != policy.ImmediateAllow
	if class.Immediate && !pinned && c.choosesZone(class, classPolicy) {
		f := classRef(class.Name).finding(ImmediateClass, Risk,
			"Class "+class.Name+" binds Immediate: a disk's zone is chosen without regard to its pod, or to the pod's other disks.").
			fix(Step{Text: "Create the class again with volumeBindingMode: WaitForFirstConsumer. Existing volumes are not affected."})
		if proxied && classPolicy.Placement != policy.PlacementPin {
			f = f.fix(pin)
		}
		findings = append(findings, f)
	}
	// Where only a Lease shows the sidecar, its default mode is not known.
	stated, _ := policy.Of(class, policy.PlacementOff)
	known := slices.ContainsFunc(c.sidecars.serving(class.Driver), isProxy) || stated.Placement == policy.PlacementAudit
	if classPolicy.Placement == policy.PlacementAudit && proxied && known {
		findings = append(findings, classRef(class.Name).finding(ClassInAudit, Note,
			"Class "+class.Name+" is in audit: csi-zonekeeper reports misplaced disks, and changes nothing.").fix(pin))
	}
	return findings
}

func (c *Cluster) hasRecords(class *topology.Class) bool {
	for claim := range c.snapshot.Claims() {
		if _, recorded := placement.RecordedZone(claim); recorded && claim.Class == class.Name {
			return true
		}
	}
	return false
}

// choosesZone reports whether a class's disks can end up in one of several zones.
func (c *Cluster) choosesZone(class *topology.Class, classPolicy policy.Policy) bool {
	zones, profile := c.zonesOf(class.Driver), policy.ProfileOf(class.Driver)
	override, _ := profile.Override(class.Parameters)
	allowed := distinct(each(class.Allowed, func(term topology.Term) string {
		zone, _ := zones.OfTerm(term)
		return zone
	}))
	fixed := len(override.Zones) == 1 || len(allowed) == 1 && allowed[0] != ""
	return zones.count > 1 && !fixed && profile.Reach(classPolicy.Zones, class.Parameters) != policy.ZonesMulti
}

func (c *Cluster) classInvalid(class *topology.Class, err error) Finding {
	return classRef(class.Name).finding(ClassInvalid, Risk, fmt.Sprintf("csi-zonekeeper refuses every new claim of %v.", err)).
		fix(Step{"Correct it. An annotation can be edited, and overrides a parameter of the same key.", c.on("edit", classRef(class.Name), "")})
}

// unserved reports the drivers of zonal disks that have no sidecar, and names those for which that cannot be told.
func (c *Cluster) unserved() (findings []Finding, gaps []Gap) {
	inUse := map[string]bool{}
	for volume := range c.snapshot.Volumes() {
		inUse[volume.Driver] = true
	}
	unknown := slices.DeleteFunc(sortedKeys(inUse), func(driver string) bool { return !c.zonal(driver) || c.sidecars.present(driver) })
	if len(unknown) > 0 && !c.sidecars.visible {
		return nil, []Gap{{What: "whether csi-zonekeeper runs for " + strings.Join(unknown, ", "), Why: "the driver's pods are not in the input"}}
	}
	for _, driver := range unknown {
		findings = append(findings, ref{kind: "csidriver", name: driver}.finding(NoZonekeeper, Note,
			"No csi-zonekeeper runs for "+driver+", so its disks are placed and moved by stock Kubernetes.").
			fix(Step{"Add it to the driver's controller, or run it standalone.", "kubectl zonekeeper inject --help"}))
	}
	return findings, nil
}
