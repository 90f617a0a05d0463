// Package testbed puts together a real control plane, the real CSI sidecars, csi-zonekeeper,
// and simulated kubelets and disks. A Bed is shared by a process; each test gets a World of its own.
package testbed

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"sync"
	"sync/atomic"

	"k8s.io/client-go/dynamic"

	"github.com/csi-zonekeeper/csi-zonekeeper/test/internal/controlplane"
	"github.com/csi-zonekeeper/csi-zonekeeper/test/internal/proc"
	"github.com/csi-zonekeeper/csi-zonekeeper/test/internal/simkubelet"
	"github.com/csi-zonekeeper/csi-zonekeeper/test/internal/tools"
)

// An idle control plane costs a tenth of a core, and a starting one a whole core.
const maxExclusive = 2

// Bed hands out worlds. Its shared control plane starts when the first world needs it.
type Bed struct {
	Tools *tools.Finder
	// SharedFlags are those of the shared control plane. Set them before the first world.
	SharedFlags controlplane.Options

	dir       string
	worlds    atomic.Int32
	keepLogs  atomic.Bool
	exclusive chan struct{}
	drivers   sync.Map // driver name to a channel that holds a token while a world uses the name

	mu        sync.Mutex
	shared    *cluster
	sharedErr error
}

// New returns a bed that reports downloads and builds to progress. The caller must Close it.
func New(progress io.Writer) (*Bed, error) {
	finder, err := tools.NewFinder(progress)
	if err != nil {
		return nil, err
	}
	dir, err := os.MkdirTemp("", "zk")
	if err != nil {
		return nil, err
	}
	return &Bed{Tools: finder, dir: dir, exclusive: make(chan struct{}, maxExclusive)}, nil
}

// Close stops the shared control plane. It removes all files, unless a world has failed.
func (b *Bed) Close() error {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.shared != nil {
		b.shared.stop()
	}
	if b.keepLogs.Load() {
		return nil
	}
	return os.RemoveAll(b.dir)
}

type cluster struct {
	*controlplane.ControlPlane
	dynamic dynamic.Interface
	fleet   *simkubelet.Fleet
	dir     string
	cancel  context.CancelFunc

	snapshotsOnce      sync.Once
	snapshotsErr       error
	snapshotController *proc.Process
}

func (c *cluster) stop() {
	c.cancel()
	if c.snapshotController != nil {
		c.snapshotController.Kill()
	}
	c.Stop()
}

func (b *Bed) sharedCluster(ctx context.Context) (*cluster, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.shared == nil && b.sharedErr == nil {
		b.shared, b.sharedErr = b.startCluster(ctx, b.dir, b.SharedFlags)
	}
	return b.shared, b.sharedErr
}

func (b *Bed) startCluster(ctx context.Context, dir string, options controlplane.Options) (*cluster, error) {
	plane, err := controlplane.Start(ctx, b.Tools, dir, options)
	if err != nil {
		return nil, err
	}
	watches, cancel := context.WithCancel(context.WithoutCancel(ctx))
	c := &cluster{ControlPlane: plane, dir: dir, cancel: cancel}
	var fleetErr error
	c.fleet, fleetErr = simkubelet.NewFleet(watches, plane.Client)
	c.dynamic, err = dynamic.NewForConfig(plane.Config)
	if err := errors.Join(err, fleetErr); err != nil {
		c.stop()
		return nil, fmt.Errorf("connect to the control plane: %w", err)
	}
	return c, nil
}

// driverSlot keeps two worlds on the shared control plane from playing the same driver at once.
func (b *Bed) driverSlot(name string) chan struct{} {
	value, _ := b.drivers.LoadOrStore(name, make(chan struct{}, 1))
	slot, _ := value.(chan struct{})
	return slot
}
