package simdriver

import (
	"cmp"
	"context"
	"fmt"
	"hash/crc32"
	"slices"
	"strings"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
)

const defaultBytes = 1 << 30

func (c controller) CreateVolume(_ context.Context, request *csi.CreateVolumeRequest) (*csi.CreateVolumeResponse, error) {
	if request.GetName() == "" || len(request.GetVolumeCapabilities()) == 0 {
		return nil, status.Error(codes.InvalidArgument, "a name and capabilities are required")
	}
	if err := c.cloud.Config.checkParameters(request.GetParameters()); err != nil {
		return nil, err
	}
	disk, err := c.cloud.create(request)
	if err != nil {
		return nil, err
	}
	volume := disk.volume()
	volume.AccessibleTopology = c.cloud.Config.topology(disk.Zones)
	return &csi.CreateVolumeResponse{Volume: volume}, nil
}

func (c *Cloud) create(request *csi.CreateVolumeRequest) (*Disk, error) {
	offered, err := c.Config.offeredZones(request.GetAccessibilityRequirements())
	if err != nil {
		return nil, err
	}
	origin, err := c.origin(request.GetVolumeContentSource())
	if err != nil {
		return nil, err
	}
	zones, err := c.chooseZones(request, offered, origin.Zones)
	if err != nil {
		return nil, err
	}
	wanted := &Disk{
		Name:     request.GetName(),
		Zones:    zones,
		Bytes:    cmp.Or(request.GetCapacityRange().GetRequiredBytes(), origin.Bytes, defaultBytes),
		Created:  time.Now(),
		Contents: slices.Clone(origin.Contents),
		source:   request.GetVolumeContentSource(),
	}
	if wanted.Bytes < origin.Bytes {
		return nil, status.Errorf(codes.OutOfRange, "%d bytes cannot hold a source of %d", wanted.Bytes, origin.Bytes)
	}
	if existing, err := c.earlierAttempt(wanted, offered); existing != nil || err != nil {
		return existing, err
	}
	for _, zone := range zones {
		if code := c.stockOuts[zone]; code != codes.OK {
			return nil, status.Errorf(code, "zone %s is out of disks", zone)
		}
	}
	if c.Config.Handle != nil {
		wanted.Handle = c.Config.Handle(wanted.Name, zones)
	} else {
		wanted.Handle = c.newID("vol", wanted.Name)
	}
	c.disks[wanted.Handle] = wanted
	delete(c.deleted, wanted.Handle)
	return wanted, nil
}

func (c *Cloud) newID(kind, name string) string {
	c.serial++
	return fmt.Sprintf("%s-%08x%04x", kind, crc32.ChecksumIEEE([]byte(name)), c.serial)
}

func (c *Cloud) earlierAttempt(wanted *Disk, offered []string) (*Disk, error) {
	for _, disk := range c.disks {
		if disk.Name != wanted.Name {
			continue
		}
		samePlace := slices.Equal(disk.Zones, wanted.Zones)
		switch {
		case !samePlace && c.Config.Retry == SecondDisk && len(disk.Zones) == 1:
			continue
		case disk.Bytes != wanted.Bytes || !proto.Equal(disk.source, wanted.source):
			return nil, status.Errorf(codes.AlreadyExists, "%s exists with another size or source", disk.Name)
		case !samePlace && c.Config.Retry == RefuseRetry && !overlap(disk.Zones, offered):
			return nil, status.Errorf(codes.AlreadyExists, "%s exists in %v", disk.Name, disk.Zones)
		}
		return disk, nil
	}
	return nil, nil // A first attempt is no error.
}

func (c *Cloud) chooseZones(request *csi.CreateVolumeRequest, offered, tied []string) ([]string, error) {
	config := c.Config
	override, overridden := request.GetParameters()[config.ZoneParameter]
	switch multi := config.isMultiZone(request.GetParameters()); {
	case multi && len(config.MultiZoneReach) > 0:
		return config.MultiZoneReach, nil
	case multi && len(offered) < 2:
		return nil, status.Errorf(codes.InvalidArgument, "a multi-zone disk needs two zones, got %v", offered)
	case multi:
		return offered[:2], nil
	case len(tied) == 1:
		if len(offered) > 0 && !overlap(tied, offered) && config.SourceElsewhere != codes.OK {
			return nil, status.Errorf(config.SourceElsewhere, "the source is in %s, not in %v", tied[0], offered)
		}
		return tied, nil
	case overridden:
		return []string{override}, nil
	case len(offered) == 0 || config.Pick == IgnoreTopology:
		return []string{config.DefaultZone}, nil
	case config.Pick == FirstPreferred:
		return offered[:1], nil
	}
	// A hash looks random, and still gives a retry of the same request the same zone.
	sorted := slices.Sorted(slices.Values(offered))
	return []string{sorted[int(crc32.ChecksumIEEE([]byte(request.GetName()))>>1)%len(sorted)]}, nil
}

// origin returns the size and contents that a source gives a new disk, and the zones that it ties the disk to.
func (c *Cloud) origin(source *csi.VolumeContentSource) (Disk, error) {
	if volume := source.GetVolume(); volume != nil {
		disk := c.find(volume.GetVolumeId())
		if disk == nil {
			return Disk{}, noDisk(volume.GetVolumeId())
		}
		return *disk, nil
	}
	if source.GetSnapshot() == nil {
		return Disk{}, nil
	}
	id := source.GetSnapshot().GetSnapshotId()
	snapshot, ok := c.snapshots[id]
	switch {
	case !ok:
		return Disk{}, status.Errorf(codes.NotFound, "no snapshot %s", id)
	case !snapshot.IsReady():
		return Disk{}, status.Errorf(codes.Unavailable, "snapshot %s is not ready", id)
	}
	origin := Disk{Bytes: snapshot.Bytes, Contents: snapshot.Contents}
	if c.Config.SnapshotsTied {
		origin.Zones = snapshot.zones
	}
	return origin, nil
}

// offeredZones returns a requirement's distinct zones, the preferred ones first.
func (c Config) offeredZones(requirement *csi.TopologyRequirement) ([]string, error) {
	if requirement == nil {
		return nil, nil
	}
	requisite, preferred := requirement.GetRequisite(), requirement.GetPreferred()
	if c.NoTopology || len(requisite)+len(preferred) == 0 {
		return nil, status.Error(codes.InvalidArgument, "the topology requirement is empty or not supported")
	}
	var zones []string
	for _, term := range slices.Concat(preferred, requisite) {
		if len(requisite) > 0 && !slices.ContainsFunc(requisite, func(t *csi.Topology) bool { return proto.Equal(t, term) }) {
			return nil, status.Errorf(codes.InvalidArgument, "preferred term %v is not requisite", term.GetSegments())
		}
		zone, ok := c.zoneOf(term)
		if !ok {
			return nil, status.Errorf(codes.InvalidArgument, "term %v lacks %s", term.GetSegments(), c.ZoneKey)
		}
		if !slices.Contains(zones, zone) {
			zones = append(zones, zone)
		}
	}
	return zones, nil
}

func (c Config) zoneOf(term *csi.Topology) (string, bool) {
	for _, key := range c.TopologyKeys() {
		if zone, ok := term.GetSegments()[key]; ok && (key == c.ZoneKey || strings.HasSuffix(key, "/zone")) {
			return zone, true
		}
	}
	return "", false
}

func (c Config) isMultiZone(parameters map[string]string) bool {
	for key, value := range c.MultiZone {
		if strings.EqualFold(parameters[key], value) {
			return true
		}
	}
	return false
}

func (c Config) checkParameters(parameters map[string]string) error {
	for key := range parameters {
		_, multiZone := c.MultiZone[key]
		known := multiZone || key == TypeParameter || key == c.ZoneParameter ||
			slices.Contains(c.Parameters, key) || strings.HasPrefix(key, "csi.storage.k8s.io/")
		if !known {
			return status.Errorf(codes.InvalidArgument, "unknown parameter %q", key)
		}
	}
	return nil
}

func overlap(a, b []string) bool {
	return slices.ContainsFunc(a, func(zone string) bool { return slices.Contains(b, zone) })
}
