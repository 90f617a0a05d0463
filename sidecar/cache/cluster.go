package cache

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"sync/atomic"

	"k8s.io/client-go/kubernetes"

	"github.com/csi-zonekeeper/csi-zonekeeper/topology"
)

// Cluster is the sidecar's one cache.
type Cluster struct {
	stores []*store
	// probe is nil unless ProbeLink was called.
	probe func(context.Context)
	link  *link
	// memoryFull is nil unless LimitMemory was called.
	memoryFull func() bool
	// dropping is set while a kind is stopped and not yet dropped, so that its memory is about to be free.
	dropping atomic.Bool

	// lock guards the snapshot.
	lock     sync.RWMutex
	snapshot *topology.Snapshot

	// claims indexes only the PVCs and StorageClasses. No decision holds its lock.
	claimsLock sync.RWMutex
	claims     *topology.Snapshot

	// copy is a second index of all objects, for whoever has put a token in copyTurn. backlog holds the changes that it
	// does not show yet.
	copyTurn    chan struct{}
	copy        *topology.Snapshot
	backlogLock sync.Mutex
	backlog     []change

	deleted deletedNodes

	handlersLock sync.RWMutex
	handlers     []*Handler
}

// Handler is told of a change once the snapshot shows it. before is nil for a new object, and after for a deleted one.
// It may be called from several goroutines at once, may call View but not ViewCopy, and must not block.
type Handler func(before, after topology.Object)

// New returns a cache that stays empty until Run.
func New(client kubernetes.Interface) *Cluster {
	c := &Cluster{
		snapshot: topology.NewLeanSnapshot(), claims: topology.NewSnapshot(), copy: topology.NewLeanSnapshot(),
		copyTurn: make(chan struct{}, 1), link: newLink(), deleted: deletedNodes{byName: map[string]deletedNode{}},
	}
	core, storage := client.CoreV1(), client.StorageV1()
	c.stores = []*store{
		newStore(c, Nodes, "nodes", core.Nodes()),
		newStore(c, Pods, "pods", core.Pods("")),
		newStore(c, Claims, "persistentvolumeclaims", core.PersistentVolumeClaims("")),
		newStore(c, Volumes, "persistentvolumes", core.PersistentVolumes()),
		newStore(c, CSINodes, "csinodes", storage.CSINodes()),
		newStore(c, Classes, "storageclasses", storage.StorageClasses()),
		newStore(c, Attachments, "volumeattachments", storage.VolumeAttachments()),
	}
	for _, s := range c.stores {
		s.status = c.link.add("watching "+s.resource, s.kind)
	}
	return c
}

// IncludeNamespaces adds the labels of namespaces, which only placement reads. Call it before Run.
func (c *Cluster) IncludeNamespaces(client kubernetes.Interface) {
	c.includeOptional(newStore(c, 0, "namespaces", client.CoreV1().Namespaces()))
}

// IncludeStatefulSets adds the order of their pods, which only failover reads. Call it before Run.
func (c *Cluster) IncludeStatefulSets(client kubernetes.Interface) {
	c.includeOptional(newStore(c, 0, "statefulsets", client.AppsV1().StatefulSets("")))
}

// includeOptional adds a kind that nothing waits for, and whose failures do not show in State.
func (c *Cluster) includeOptional(s *store) {
	s.status = newLink().add("watching "+s.resource, 0)
	c.stores = append(c.stores, s)
}

// Run fills the cache and keeps it current until ctx ends.
func (c *Cluster) Run(ctx context.Context) {
	var running sync.WaitGroup
	for _, s := range c.stores {
		running.Go(func() { s.run(ctx) })
	}
	if c.probe != nil {
		c.probe(ctx)
	}
	running.Wait()
}

// View calls read with a snapshot that does not change meanwhile. The attach guard waits for it, so read must be
// quick, and must not call the Cluster. Use ViewCopy for long work.
func (c *Cluster) View(read func(*topology.Snapshot)) {
	c.lock.RLock()
	defer c.lock.RUnlock()
	read(c.snapshot)
}

// ViewClaims is View for a snapshot of only the PVCs and StorageClasses. It waits for no decision, so a CSI call can use it.
func (c *Cluster) ViewClaims(read func(*topology.Snapshot)) {
	c.claimsLock.RLock()
	defer c.claimsLock.RUnlock()
	read(c.claims)
}

// ViewCopy is View for long work, such as placement's. Its snapshot is as new as View's, but has a lock of its own, so
// that neither the watches nor View ever wait for read. Its readers take turns.
func (c *Cluster) ViewCopy(read func(*topology.Snapshot)) {
	c.copyTurn <- struct{}{}
	defer func() { <-c.copyTurn }()
	c.catchUp()
	read(c.copy)
}

// ViewWhole is ViewCopy for a decision. It calls read only if ctx has not ended by its turn, and the snapshot has every
// object of the given kinds.
func (c *Cluster) ViewWhole(ctx context.Context, kinds Kinds, read func(*topology.Snapshot)) error {
	select {
	case c.copyTurn <- struct{}{}:
		defer func() { <-c.copyTurn }()
	case <-ctx.Done():
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	// A kind is marked as read after its last object has come, and as unread before its first is dropped.
	before := c.State()
	c.catchUp()
	after := c.State()
	if !before.HasRead(kinds) || !after.HasRead(kinds) {
		return cmp.Or(after.Failure, errNotSynced)
	}
	read(c.copy)
	return nil
}

func (c *Cluster) catchUp() {
	c.backlogLock.Lock()
	changes := c.backlog
	c.backlog = nil
	c.backlogLock.Unlock()
	for _, change := range changes {
		change.applyTo(c.copy)
	}
}

func (c *Cluster) addToBacklog(changes []change) {
	c.backlogLock.Lock()
	defer c.backlogLock.Unlock()
	if len(c.backlog) == 0 {
		go c.ViewCopy(func(*topology.Snapshot) {}) // So that the backlog does not grow while nobody reads.
	}
	c.backlog = append(c.backlog, changes...)
}

// OnChange calls handler for every change from now until ctx ends.
func (c *Cluster) OnChange(ctx context.Context, handler Handler) {
	c.handlersLock.Lock()
	defer c.handlersLock.Unlock()
	c.handlers = append(c.handlers, &handler)
	context.AfterFunc(ctx, func() {
		c.handlersLock.Lock()
		defer c.handlersLock.Unlock()
		c.handlers = slices.DeleteFunc(c.handlers, func(h *Handler) bool { return h == &handler })
	})
}

func (c *Cluster) notify(before, after topology.Object) {
	c.handlersLock.RLock()
	defer c.handlersLock.RUnlock()
	for _, handler := range c.handlers {
		(*handler)(before, after)
	}
}
