// Package failover moves disks and pods off fenced nodes, keeps a disk from being attached while it still detaches,
// and, if asked to, fences nodes itself.
//
// It only carries out what package internal/fencing decides. The attacher does the detaching, and Kubernetes all the rest.
package failover

import (
	"context"
	"time"

	"k8s.io/client-go/kubernetes"

	"github.com/csi-zonekeeper/csi-zonekeeper/internal/fencing"
	"github.com/csi-zonekeeper/csi-zonekeeper/sidecar/cluster"
	"github.com/csi-zonekeeper/csi-zonekeeper/sidecar/internal/heartbeat"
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
	// AttachGuardTimeout is how long after a detach was asked for the guard stands aside. Zero means two minutes.
	AttachGuardTimeout time.Duration
	// Leading, if set, is asked with each live read. An error stops the writes that the read was for.
	Leading func(context.Context) error
	// Heartbeats is nil without unattended failover.
	Heartbeats *heartbeat.Monitor
}

// Fencing says when to fence a node that nobody has tainted.
type Fencing struct {
	On Signals
	// Delay is how long a signal must last, with no renewal of the node's Lease.
	Delay time.Duration
	Max   Limit
	// UnresponsiveAfter takes the place of Delay for the signal unresponsive.
	UnresponsiveAfter time.Duration
}

// DefaultFencing fences nothing, and has the default delays and limit.
func DefaultFencing() Fencing {
	f := fencing.Defaults()
	return Fencing{Signals(f.On), f.Delay, Limit(f.Max), f.UnresponsiveAfter}
}

// Signals are the signs that are taken to mean that a machine is off. It is the flag.Value of --fence-on.
type Signals fencing.Signals

// Any reports whether some signal is on.
func (s Signals) Any() bool { return fencing.Signals(s).Any() }

// Taints reports whether a signal is on that adds the out-of-service taint.
func (s Signals) Taints() bool { return fencing.Signals(s).Taints() }

func (s Signals) String() string { return fencing.Signals(s).String() }

// Set reads a comma-separated list, which may be empty.
func (s *Signals) Set(list string) error { return (*fencing.Signals)(s).Set(list) }

// Limit is how many nodes may be fenced before we fence no more. It is the flag.Value of --max-fenced.
type Limit fencing.Limit

func (l Limit) String() string { return fencing.Limit(l).String() }

// Set reads a count or a percentage.
func (l *Limit) Set(text string) error { return (*fencing.Limit)(l).Set(text) }
