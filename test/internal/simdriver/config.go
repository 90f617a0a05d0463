// Package simdriver is a zonal disk cloud and its CSI driver, as strict as the real ones.
// The cloud keeps a ledger of all harm done to its disks.
package simdriver

import (
	"cmp"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
)

// Pick is how the driver chooses a zone.
type Pick int

// Without a topology requirement, all of them choose the default zone.
const (
	AnyRequisite   Pick = iota // ignores the preferred list, which the CSI spec allows
	FirstPreferred             // as most cloud drivers do
	IgnoreTopology             // always the default zone
)

// Retry is what the driver does when a known name is asked for in another zone.
type Retry int

// The three ways of real drivers.
const (
	RefuseRetry  Retry = iota // ALREADY_EXISTS, as Hetzner does
	SecondDisk                // as GCE does
	ExistingDisk              // OK, wherever it is, as Cinder does
)

// The parameters that the driver always knows.
const (
	TypeParameter = "type"
	// MultiZoneParameter set to MultiZoneValue asks for a disk in two zones, unless Config.MultiZone is set.
	MultiZoneParameter = "replication"
	MultiZoneValue     = "regional"
)

// Config describes a driver. The zero value of every field but Name is usable.
type Config struct {
	Name string

	// ZoneKey is the topology key of requests and replies; "topology.<Name>/zone" by default.
	ZoneKey string
	// ExtraKeys are further keys in each CSINode. Their values are the node's labels.
	ExtraKeys []string
	// NoTopology makes a driver that says nothing of topology, though its disks are still zonal.
	NoTopology bool
	// Reply makes the topology of a reply; by default a ZoneKey term per zone. See NoReply.
	Reply func(zones []string) []*csi.Topology
	// ListsTopology adds each disk's topology to ListVolumes and ControllerGetVolume.
	ListsTopology bool

	Pick        Pick
	DefaultZone string // "zone-a" by default
	Retry       Retry
	// Handle makes a volume's id. It must differ by zone under SecondDisk. By default it reveals no zone.
	Handle func(name string, zones []string) string

	// Parameters are the known class parameters besides those named here. Any other is refused.
	Parameters []string
	// ZoneParameter names a parameter that overrides the request's topology.
	ZoneParameter string
	// MultiZone holds parameter values, any of which asks for a multi-zone disk.
	MultiZone map[string]string
	// MultiZoneReach lists the zones of every multi-zone disk, as with Azure's ZRS. If it is empty,
	// such a disk takes the first two zones of the request, and a request with fewer is refused.
	MultiZoneReach []string

	// A clone is always made in its source's zone, and so is a restore under SnapshotsTied.
	SnapshotsTied bool
	// SourceElsewhere is the answer when the request rules out that zone. With OK the disk is made there anyway.
	SourceElsewhere codes.Code

	// AllowsDoubleAttach makes a cloud that attaches a single-node disk twice if asked. The ledger counts that as harm.
	AllowsDoubleAttach bool

	// FirstSnapshot is how long a disk's first snapshot takes to become ready, and NextSnapshot how long one takes
	// while an earlier one is kept, since it then holds only the changes.
	FirstSnapshot, NextSnapshot time.Duration

	// Latency is how long each method takes.
	Latency map[Method]time.Duration
}

// NoReply is a Config.Reply for a driver that does not say where it made a disk.
func NoReply([]string) []*csi.Topology { return nil }

// AttachLatency is a Config.Latency under which an attach and a detach each take d.
func AttachLatency(d time.Duration) map[Method]time.Duration {
	return map[Method]time.Duration{Publish: d, Unpublish: d}
}

// TopologyKeys returns the keys that the driver registers on each node.
func (c Config) TopologyKeys() []string {
	if c.NoTopology {
		return nil
	}
	return append([]string{c.ZoneKey}, c.ExtraKeys...)
}

func (c Config) withDefaults() Config {
	c.ZoneKey = cmp.Or(c.ZoneKey, "topology."+c.Name+"/zone")
	c.DefaultZone = cmp.Or(c.DefaultZone, "zone-a")
	if c.MultiZone == nil {
		c.MultiZone = map[string]string{MultiZoneParameter: MultiZoneValue}
	}
	return c
}

func (c Config) topology(zones []string) []*csi.Topology {
	if c.NoTopology {
		return nil
	}
	if c.Reply != nil {
		return c.Reply(zones)
	}
	terms := make([]*csi.Topology, len(zones))
	for i, zone := range zones {
		terms[i] = &csi.Topology{Segments: map[string]string{c.ZoneKey: zone}}
	}
	return terms
}
