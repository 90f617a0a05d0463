package diagnose

import (
	"fmt"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/csi-zonekeeper/csi-zonekeeper/cmd/kubectl-zonekeeper/internal/controller"
	"github.com/csi-zonekeeper/csi-zonekeeper/cmd/kubectl-zonekeeper/internal/inventory"
	"github.com/csi-zonekeeper/csi-zonekeeper/topology"
	"github.com/csi-zonekeeper/csi-zonekeeper/topology/placement"
	"github.com/csi-zonekeeper/csi-zonekeeper/topology/policy"
)

func pinStep(c *Cluster, class *topology.Class) Step {
	return Step{"Have csi-zonekeeper place its disks.", c.on("annotate", classRef(class.Name), "--overwrite %s", policy.PlacementKey+"=pin")}
}

// proxied reports whether a class's calls may pass through csi-zonekeeper. One outside the cluster shows only by its records.
func proxied(c *Cluster, class *topology.Class) bool {
	d := c.controllers.Of(class.Driver)
	return d.WhyNotPinning() == "" || d.Mode() == controller.Absent && hasRecords(c, class)
}

func policyOf(c *Cluster, class *topology.Class) (policy.Policy, error) {
	return policy.Of(class, c.controllers.Of(class.Driver).DefaultPlacement())
}

func immediateClass(c *Cluster, class *topology.Class) []Finding {
	if !class.Immediate || !c.Attachable(class.Driver) {
		return nil
	}
	classPolicy, _ := policyOf(c, class)
	pins := proxied(c, class) && classPolicy.Placement == policy.PlacementPin
	if !c.Zonal(class.Driver) {
		return lacks(c, inventory.Registration)
	}
	if pins && classPolicy.Immediate != policy.ImmediateAllow || !choosesZone(c, class, classPolicy) {
		return nil
	}
	f := classRef(class.Name).finding(ImmediateClass, Risk,
		"Class "+class.Name+" binds Immediate: a disk's zone is chosen without regard to its pod, or to the pod's other disks.").
		fix(Step{Text: "Create the class again with volumeBindingMode: WaitForFirstConsumer. Existing volumes are not affected."})
	if proxied(c, class) && !pins {
		f = f.fix(pinStep(c, class))
	}
	return []Finding{f}
}

func classInAudit(c *Cluster, class *topology.Class) []Finding {
	classPolicy, _ := policyOf(c, class)
	// Where only a Lease shows the sidecar, its default mode is not known.
	stated, _ := policy.Of(class, policy.PlacementOff)
	known := len(c.controllers.Of(class.Driver).Sidecars()) > 0 || stated.Placement == policy.PlacementAudit
	if classPolicy.Placement != policy.PlacementAudit || !c.Zonal(class.Driver) || !proxied(c, class) || !known {
		return nil
	}
	return []Finding{classRef(class.Name).finding(ClassInAudit, Note,
		"Class "+class.Name+" is in audit: csi-zonekeeper reports misplaced disks, and changes nothing.").fix(pinStep(c, class))}
}

func hasRecords(c *Cluster, class *topology.Class) bool {
	for claim := range c.Claims() {
		if _, recorded := placement.RecordedZone(claim); recorded && claim.Class == class.Name {
			return true
		}
	}
	return false
}

// choosesZone reports whether a class's disks can end up in one of several zones.
func choosesZone(c *Cluster, class *topology.Class, classPolicy policy.Policy) bool {
	zones, profile := c.ZonesOf(class.Driver), policy.ProfileOf(class.Driver)
	override, _ := profile.Override(class.Parameters)
	allowed := distinct(each(class.Allowed, func(term topology.Term) string {
		zone, _ := zones.OfTerm(term)
		return zone
	}))
	fixed := len(override.Zones) == 1 || len(allowed) == 1 && allowed[0] != ""
	return len(zones.Members) > 1 && !fixed && profile.Reach(classPolicy.Zones, class.Parameters) != policy.ZonesMulti
}

func invalidClass(c *Cluster, class *topology.Class) []Finding {
	_, err := policyOf(c, class)
	if err == nil {
		return nil
	}
	return []Finding{classRef(class.Name).finding(ClassInvalid, Risk, fmt.Sprintf("csi-zonekeeper refuses every new claim of %v.", err)).
		fix(Step{"Correct it. An annotation can be edited, and overrides a parameter of the same key.", c.on("edit", classRef(class.Name), "")})}
}

// driversWithoutSidecar reports the drivers of zonal disks that have no csi-zonekeeper, and names those for which that cannot be told.
func driversWithoutSidecar(c *Cluster) (findings []Finding, gaps []Gap) {
	inUse := sets.New[string]()
	for volume := range c.Volumes() {
		inUse.Insert(volume.Driver)
	}
	for _, driver := range sets.List(inUse) {
		switch d := c.controllers.Of(driver); {
		case !c.Zonal(driver) || d.Runs():
		case d.Mode() == controller.Unknown:
			gaps = append(gaps, Gap{What: "whether csi-zonekeeper runs for " + driver, Why: "the driver's pods are not in the input"})
		default:
			findings = append(findings, ref{kind: "csidriver", name: driver}.finding(NoZonekeeper, Note,
				"No csi-zonekeeper runs for "+driver+", so Kubernetes alone places and moves its disks.").
				fix(Step{"Add it to the driver's controller, or run it standalone.", "kubectl zonekeeper inject --help"}))
		}
	}
	return findings, gaps
}
