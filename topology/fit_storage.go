package topology

import (
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
)

// storageFit is what a pod's claims ask of a node.
type storageFit struct {
	snapshot *Snapshot
	bound    []boundVolume
	// classes are those of the claims that have no volume yet.
	classes []*Class
	// drivers leaves out those that no node has registered: their absence from one node says nothing.
	drivers []string
}

type boundVolume struct {
	*Volume
	// selector is nil for a volume with no affinity.
	selector *nodeaffinity.LazyErrorNodeSelector
}

func newStorageFit(s *Snapshot, pod *Pod) storageFit {
	fit := storageFit{snapshot: s}
	for _, claim := range s.ClaimsOf(pod) {
		if volume := s.volumes[claim.Volume]; volume != nil {
			bound := boundVolume{Volume: volume}
			if volume.Affinity != nil {
				bound.selector = nodeaffinity.NewLazyErrorNodeSelector(volume.Affinity)
			}
			fit.bound = append(fit.bound, bound)
		} else if class := s.classes[claim.Class]; class != nil && claim.Volume == "" && !slices.Contains(fit.classes, class) {
			fit.classes = append(fit.classes, class)
		}
		if driver := s.DriverOf(claim); s.driverNodes[driver] > 0 && !slices.Contains(fit.drivers, driver) {
			fit.drivers = append(fit.drivers, driver)
		}
	}
	return fit
}

// DriverOf returns the driver of a claim's volume or, until it has one, of its class. It is empty if unknown.
func (s *Snapshot) DriverOf(claim *Claim) string {
	if volume := s.volumes[claim.Volume]; volume != nil {
		return volume.Driver
	}
	if class := s.classes[claim.Class]; class != nil {
		return class.Driver
	}
	return ""
}

func (f *storageFit) check(node *Node, found report) bool {
	for _, volume := range f.bound {
		reaches := (volume.selector == nil || selects(volume.selector, node)) && volume.labelsAdmit(node)
		if !reaches && !found(Obstacle{VolumeElsewhere, volume.Name}) {
			return false
		}
	}
	for _, class := range f.classes {
		if !class.Admits(node.Labels) && !found(Obstacle{ClassForbids, class.Name}) {
			return false
		}
	}
	for _, driver := range f.drivers {
		if f.snapshot.DriverOn(node.registeredAs, driver) == nil && !found(Obstacle{DriverMissing, driver}) {
			return false
		}
	}
	return true
}

// Admits reports whether allowedTopologies admits a node with these labels.
func (c *Class) Admits(nodeLabels map[string]string) bool {
	return len(c.Allowed) == 0 || slices.ContainsFunc(c.Allowed, func(t Term) bool { return t.Matches(nodeLabels) })
}

// labelsAdmit applies a volume's zone and region labels, which the scheduler honours beside its affinity.
func (v *Volume) labelsAdmit(node *Node) bool {
	if len(v.Labels) == 0 {
		return true
	}
	keys := [...]struct{ key, successor string }{
		{v1.LabelTopologyZone, v1.LabelTopologyZone},
		{v1.LabelTopologyRegion, v1.LabelTopologyRegion},
		{v1.LabelFailureDomainBetaZone, v1.LabelTopologyZone},
		{v1.LabelFailureDomainBetaRegion, v1.LabelTopologyRegion},
	}
	labelled, admitted := false, true
	for _, k := range keys {
		have, found := node.Labels[k.key]
		labelled = labelled || found
		if !found {
			have, found = node.Labels[k.successor]
		}
		if wanted := SplitZones(v.Labels[k.key]); len(wanted) > 0 && (!found || !slices.Contains(wanted, have)) {
			admitted = false
		}
	}
	return admitted || !labelled
}

func (f *Fit) checkAttachLimits(node *Node, used load, found report) bool {
	s := f.whatIf.snapshot
	for _, driver := range f.storage.drivers {
		registered := s.DriverOn(node.registeredAs, driver)
		if registered == nil || registered.Allocatable == nil || registered.Allocatable.Count == nil {
			continue
		}
		limit := int(*registered.Allocatable.Count)
		if int(used.volumes)+len(s.attachmentsByNode.get(node.Name))+len(f.pod.Claims)+len(f.pod.InlineDisks) <= limit {
			continue
		}
		disks := sets.New[string]()
		for _, attachment := range s.attachmentsByNode.get(node.Name) {
			if attachment.Driver == driver && attachment.Volume != "" {
				disks.Insert(attachment.Volume)
			}
		}
		for _, pod := range f.whatIf.podsOn(f.pod, node) {
			s.addDisks(disks, pod, driver)
		}
		before := len(disks)
		s.addDisks(disks, f.pod, driver)
		if len(disks) > before && len(disks) > limit && !found(Obstacle{AttachLimit, driver}) {
			return false
		}
	}
	return true
}

// addDisks adds a distinct name for each of a pod's disks of one driver, made or not.
func (s *Snapshot) addDisks(disks sets.Set[string], pod *Pod, driver string) {
	for _, claim := range s.ClaimsOf(pod) {
		switch {
		case s.DriverOf(claim) != driver:
		case claim.Volume != "":
			disks.Insert(claim.Volume)
		default:
			disks.Insert(claim.Key().String())
		}
	}
	for _, disk := range pod.InlineDisks {
		if disk.Driver == driver {
			disks.Insert(disk.Handle)
		}
	}
}
