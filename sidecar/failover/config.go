// Package failover moves disks and pods off fenced nodes, keeps a disk from being attached while it still detaches,
// and, if asked to, fences nodes itself.
//
// It only ever deletes VolumeAttachments and pods. The attacher does the detaching, and Kubernetes all the rest.
package failover

import (
	"time"

	"k8s.io/client-go/kubernetes"

	"github.com/csi-zonekeeper/csi-zonekeeper/internal/fencing"
	"github.com/csi-zonekeeper/csi-zonekeeper/sidecar/cluster"
	"github.com/csi-zonekeeper/csi-zonekeeper/sidecar/observe"
)

// Config is what failover works with.
type Config struct {
	Client  kubernetes.Interface
	Cluster *cluster.Cluster
	Events  *observe.Events
	Metrics *observe.Metrics
	// Drivers names the CSI drivers whose disks are ours. It must not be empty.
	Drivers []string
	// DryRun changes nothing and reports everything.
	DryRun bool
	// DetachRetryMax is the longest pause between tries of a failing detach from a fenced node. It must be positive.
	DetachRetryMax time.Duration
	Fencing        Fencing
}

type (
	// Fencing says when to fence a node that nobody has tainted.
	Fencing = fencing.Fencing
	// Signals is the flag.Value of --fence-on.
	Signals = fencing.Signals
	// Limit is the flag.Value of --max-fenced.
	Limit = fencing.Limit
)

// DefaultFencing fences nothing, and has the default delays and limit.
func DefaultFencing() Fencing { return fencing.Defaults() }
