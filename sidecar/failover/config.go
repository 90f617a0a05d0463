// Package failover moves disks and pods off fenced nodes, keeps a disk from being attached while it still detaches,
// and, if asked to, fences nodes itself.
//
// It only ever deletes VolumeAttachments and pods. The attacher does the detaching, and Kubernetes all the rest.
package failover

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"k8s.io/client-go/kubernetes"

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

// Fencing says when to fence a node that nobody has tainted.
type Fencing struct {
	On Signals
	// Delay is how long a signal must last, with no renewal of the node's Lease.
	Delay time.Duration
	Max   Limit
}

// DefaultFencing fences nothing, and has the default delay and limit.
func DefaultFencing() Fencing {
	return Fencing{Delay: time.Minute, Max: Limit{value: 20, percent: true}}
}

const (
	cloudShutdown = "cloud-shutdown"
	nodeDeleted   = "node-deleted"
)

// Signals are the signs that are taken to mean that a machine is off. It is the flag.Value of --fence-on.
type Signals struct{ cloudShutdown, nodeDeleted bool }

// Any reports whether some signal is on.
func (s Signals) Any() bool { return s != Signals{} }

// Taints reports whether a signal is on that needs the right to change nodes.
func (s Signals) Taints() bool { return s.cloudShutdown }

func (s Signals) String() string {
	var names []string
	if s.cloudShutdown {
		names = append(names, cloudShutdown)
	}
	if s.nodeDeleted {
		names = append(names, nodeDeleted)
	}
	return strings.Join(names, ",")
}

// Set reads a comma-separated list, which may be empty.
func (s *Signals) Set(list string) error {
	var read Signals
	for name := range strings.SplitSeq(list, ",") {
		switch name = strings.TrimSpace(name); strings.ToLower(name) {
		case "":
		case cloudShutdown:
			read.cloudShutdown = true
		case nodeDeleted:
			read.nodeDeleted = true
		default:
			return fmt.Errorf("unknown signal %q, use %s, %s, or both with a comma between", name, cloudShutdown, nodeDeleted)
		}
	}
	*s = read
	return nil
}

// Limit is how many nodes may be fenced before we fence no more. It is the flag.Value of --max-fenced.
type Limit struct {
	value   int
	percent bool
}

func (l Limit) String() string {
	if l.percent {
		return strconv.Itoa(l.value) + "%"
	}
	return strconv.Itoa(l.value)
}

// Set reads a count or a percentage.
func (l *Limit) Set(text string) error {
	number, percent := strings.CutSuffix(strings.TrimSpace(text), "%")
	value, err := strconv.Atoi(number)
	if err != nil || value < 1 || percent && value > 100 {
		return errors.New("use a count of 1 or more, or a whole percentage from 1% to 100%; to fence nothing, leave out --fence-on")
	}
	*l = Limit{value, percent}
	return nil
}

func (l Limit) of(nodes int) int {
	if l.percent {
		return max(1, nodes*l.value/100)
	}
	return max(1, l.value)
}
