package policy

import (
	"regexp"
	"strings"

	v1 "k8s.io/api/core/v1"

	"github.com/csi-zonekeeper/csi-zonekeeper/topology"
)

// Profile is how one driver treats zones.
type Profile struct {
	// ClonesTied and SnapshotsTied say that a copy can only be made in its source's zone.
	ClonesTied, SnapshotsTied bool

	driver string
	// zoneKeys all hold the same zone name. The driver's own comes first. With none, one is found among its CSINode keys.
	zoneKeys []string
	// multiZone lists the parameter values that make a disk reach several zones.
	multiZone []parameter
	// zonal says that the class tells how far a disk reaches: one zone, unless multiZone matches.
	zonal bool
	// zoneParameter names the parameter that overrides the request's topology, with a zone or a comma-separated list.
	zoneParameter string
	// volumeZones says that zoneParameter may name a storage zone that no node is in.
	volumeZones bool
	// zoneInHandle captures the zone from a handle that has one.
	zoneInHandle *regexp.Regexp
	// multiZoneHandle matches the handle of a disk that reaches several zones.
	multiZoneHandle *regexp.Regexp
}

// parameter matches a class parameter or a volume attribute. Drivers read both without regard to case.
type parameter struct{ key, valueSuffix string }

var (
	gceZoneInHandle    = regexp.MustCompile(`^projects/[^/]+/zones/([a-z]+-[a-z]+[0-9]+-[a-z0-9]+)/disks/[^/]+$`)
	gceMultiZoneHandle = regexp.MustCompile(`^projects/[^/]+/(regions/[^/]+|zones/multi-zone)/disks/`)
)

// ProfileOf returns the profile of a driver, or a cautious one for a driver that we do not know.
func ProfileOf(driver string) Profile {
	p := Profile{ClonesTied: true}
	switch driver {
	case "ebs.csi.aws.com":
		p = Profile{zoneKeys: []string{"topology.ebs.csi.aws.com/zone", v1.LabelTopologyZone}, zonal: true, ClonesTied: true}
	case "pd.csi.storage.gke.io":
		p = Profile{
			zoneKeys: []string{"topology.gke.io/zone", v1.LabelTopologyZone}, zonal: true, ClonesTied: true,
			multiZone: []parameter{
				{"replication-type", "regional-pd"},
				{"type", "hyperdisk-balanced-high-availability"},
				{"enable-multi-zone-provisioning", "true"},
			},
			zoneInHandle: gceZoneInHandle, multiZoneHandle: gceMultiZoneHandle,
		}
	case "disk.csi.azure.com":
		p = Profile{
			zoneKeys: []string{"topology.disk.csi.azure.com/zone", v1.LabelTopologyZone}, zonal: true, ClonesTied: true,
			multiZone: []parameter{{"skuName", "ZRS"}, {"storageAccountType", "ZRS"}},
		}
	case "cinder.csi.openstack.org":
		// Not zonal: a cloud may allow attaching across zones, and only the driver's own configuration says so.
		p = Profile{
			zoneKeys: []string{"topology.cinder.csi.openstack.org/zone"}, ClonesTied: true, SnapshotsTied: true,
			zoneParameter: "availability", volumeZones: true,
		}
	case "csi.hetzner.cloud":
		p = Profile{zoneKeys: []string{"csi.hetzner.cloud/location"}, zonal: true}
	case "diskplugin.csi.alibabacloud.com":
		p = Profile{
			zoneKeys: []string{"topology.diskplugin.csi.alibabacloud.com/zone", v1.LabelTopologyZone}, zonal: true,
			multiZone: []parameter{{"type", "cloud_regional_disk_auto"}}, zoneParameter: "zoneId",
		}
	case "ebs.csi.volcengine.com":
		p = Profile{zoneKeys: []string{v1.LabelTopologyZone}, zonal: true, zoneParameter: "zone"}
	case "csi.vsphere.vmware.com":
		// Administrators name the topology keys, and a datastore may be shared between zones.
		p = Profile{ClonesTied: true, SnapshotsTied: true}
	}
	p.driver = driver
	return p
}

// Zones returns the driver's view of the snapshot's zones.
func (p Profile) Zones(snapshot *topology.Snapshot) topology.Zones {
	return snapshot.Zones(p.driver, p.zoneKeys...)
}

// Reach resolves ZonesAuto for a disk made with these parameters, or having these attributes. It stays ZonesAuto where
// the profile cannot tell.
func (p Profile) Reach(declared Zones, parameters map[string]string) Zones {
	if declared != ZonesAuto {
		return declared
	}
	for _, multi := range p.multiZone {
		// Alibaba's type is a list of choices.
		for value := range strings.SplitSeq(lookup(parameters, multi.key), ",") {
			if strings.HasSuffix(strings.ToLower(strings.TrimSpace(value)), strings.ToLower(multi.valueSuffix)) {
				return ZonesMulti
			}
		}
	}
	if p.zonal {
		return ZonesSingle
	}
	return ZonesAuto
}

// ReachOfVolume is Reach for a disk that exists. A static disk need not be what its class would make, so for a driver
// with disks of both kinds only the volume itself can show that it has one zone.
func (p Profile) ReachOfVolume(declared Zones, volume *topology.Volume) Zones {
	if p.multiZoneHandle != nil && p.multiZoneHandle.MatchString(volume.Handle) {
		return ZonesMulti
	}
	reach := p.Reach(declared, volume.Attributes)
	if declared != ZonesAuto || reach != ZonesSingle || len(p.multiZone) == 0 {
		return reach
	}
	if _, found := p.ZoneInHandle(volume.Handle); found {
		return ZonesSingle
	}
	for _, multi := range p.multiZone {
		if lookup(volume.Attributes, multi.key) != "" {
			return ZonesSingle
		}
	}
	return ZonesAuto
}

// Override is a class parameter that the driver obeys before the request's topology.
type Override struct {
	Parameter string
	Zones     []string
	// MayBeStorageZone says that a name that no node carries is a zone of the storage, and says nothing about nodes.
	MayBeStorageZone bool
}

// Override returns the parameter that limits the zone, if the class sets one.
func (p Profile) Override(parameters map[string]string) (Override, bool) {
	override := Override{Parameter: p.zoneParameter, MayBeStorageZone: p.volumeZones}
	if p.zoneParameter != "" {
		for zone := range strings.SplitSeq(lookup(parameters, p.zoneParameter), ",") {
			if zone = strings.TrimSpace(zone); zone != "" {
				override.Zones = append(override.Zones, zone)
			}
		}
	}
	return override, len(override.Zones) > 0
}

// ZoneInHandle returns the zone that a volume handle names.
func (p Profile) ZoneInHandle(handle string) (string, bool) {
	if p.zoneInHandle != nil {
		if match := p.zoneInHandle.FindStringSubmatch(handle); match != nil {
			return match[1], true
		}
	}
	return "", false
}

func lookup(parameters map[string]string, key string) string {
	if value, found := parameters[key]; found {
		return value
	}
	for candidate, value := range parameters {
		if strings.EqualFold(candidate, key) {
			return value
		}
	}
	return ""
}
