package simkubelet

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/types"
)

const (
	leasePeriod = 10 * time.Second
	retryPeriod = 300 * time.Millisecond
	// leastGrace is how long a real kubelet lets the containers of a force-deleted pod run on.
	leastGrace = 2 * time.Second
)

// Disks is the machine's view of one driver's disks.
type Disks interface {
	Mount(handle, machine string) error
	Unmount(handle, machine string)
}

// Machine is what a kubelet registers and runs on.
type Machine struct {
	Node    *corev1.Node
	Drivers []storagev1.CSINodeDriver
	// Disks is keyed by driver name. Volumes of other drivers mount once Kubernetes says that they are attached.
	Disks map[string]Disks
}

// Kubelet is one simulated kubelet. Its methods are safe for concurrent use.
type Kubelet struct {
	fleet   *Fleet
	machine Machine
	name    string
	wake    chan struct{}
	// SlowToStop makes a force-deleted pod write on for a moment. Otherwise it stops before any detach could hurt it.
	SlowToStop atomic.Bool

	mu         sync.Mutex
	disconnect func() // nil while cut off

	// The loop owns these while it runs.
	running  map[types.UID]bool
	stale    map[types.UID]bool
	mounts   map[volume]bool
	reported *corev1.Node // the reply to our last status write, which the cache may not have yet
}

// NewKubelet returns a kubelet that is powered off.
func (f *Fleet) NewKubelet(machine Machine) *Kubelet {
	return &Kubelet{
		fleet: f, machine: machine, name: machine.Node.Name, wake: make(chan struct{}, 1),
		running: map[types.UID]bool{}, mounts: map[volume]bool{},
	}
}

// PowerOn boots the machine, or ends a partition. It registers the node if there is none of its name.
func (k *Kubelet) PowerOn(ctx context.Context) error {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.disconnect != nil {
		return nil
	}
	if err := k.register(ctx); err != nil {
		return err
	}
	if err := k.findStalePods(ctx); err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	var loops sync.WaitGroup
	k.fleet.kubelets.Store(k.name, k)
	loops.Go(func() { k.syncLoop(ctx) })
	loops.Go(func() { k.leaseLoop(ctx) })
	k.disconnect = func() {
		cancel()
		loops.Wait()
		k.fleet.kubelets.CompareAndDelete(k.name, k)
	}
	return nil
}

// Partition cuts the kubelet off from the API server. Its pods go on writing to their disks.
func (k *Kubelet) Partition() {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.cutOff()
}

// PowerOff stops the kubelet and all its pods at once, and tells nobody.
func (k *Kubelet) PowerOff() {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.cutOff()
	clear(k.running)
	k.unmountExcept(nil)
}

func (k *Kubelet) cutOff() {
	if k.disconnect != nil {
		k.disconnect()
		k.disconnect = nil
	}
}

func (k *Kubelet) syncLoop(ctx context.Context) {
	for {
		var retry <-chan time.Time
		if err := k.sync(ctx); err != nil {
			retry = time.After(retryPeriod)
		}
		select {
		case <-ctx.Done():
			return
		case <-k.wake:
		case <-retry:
		}
	}
}

func (k *Kubelet) leaseLoop(ctx context.Context) {
	for wait := leasePeriod; ; {
		select {
		case <-ctx.Done():
			return
		case <-time.After(wait):
		}
		wait = leasePeriod
		if err := k.RenewLease(ctx); err != nil {
			wait = time.Second
		}
	}
}
