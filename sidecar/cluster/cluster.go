package cluster

import (
	"context"
	"slices"
	"sync"

	"k8s.io/client-go/kubernetes"

	"github.com/csi-zonekeeper/csi-zonekeeper/topology"
)

// Cluster is the sidecar's one cache.
type Cluster struct {
	feeds []*feed
	// probe is nil unless ProbeLink was called.
	probe func(context.Context)
	link  *link

	// lock guards the snapshot, the feeds' objects and the list of mirrors.
	lock     sync.RWMutex
	snapshot *topology.Snapshot
	mirrors  []*Mirror

	handlersLock sync.RWMutex
	handlers     []*Handler
}

// Handler is told of a change once the snapshot shows it. before is nil for a new object, and after for a deleted one.
// It may be called from several goroutines at once, may call View, and must not block.
type Handler func(before, after topology.Object)

// New returns a cache that stays empty until Run.
func New(client kubernetes.Interface) *Cluster {
	c := &Cluster{snapshot: topology.NewSnapshot(), link: newLink()}
	core, storage := client.CoreV1(), client.StorageV1()
	c.feeds = []*feed{
		newFeed(c, "nodes", core.Nodes()),
		newFeed(c, "pods", core.Pods("")),
		newFeed(c, "persistentvolumeclaims", core.PersistentVolumeClaims("")),
		newFeed(c, "persistentvolumes", core.PersistentVolumes()),
		newFeed(c, "csinodes", storage.CSINodes()),
		newFeed(c, "storageclasses", storage.StorageClasses()),
		newFeed(c, "volumeattachments", storage.VolumeAttachments()),
	}
	for _, f := range c.feeds {
		f.status = c.link.add("watching " + f.resource)
	}
	return c
}

// IncludeNamespaces adds the labels of namespaces, which only placement reads and nothing waits for. Call it before Run.
func (c *Cluster) IncludeNamespaces(client kubernetes.Interface) {
	namespaces := newFeed(c, "namespaces", client.CoreV1().Namespaces())
	namespaces.status = newLink().add("watching namespaces")
	c.feeds = append(c.feeds, namespaces)
}

// Run feeds the cache until ctx ends.
func (c *Cluster) Run(ctx context.Context) {
	var running sync.WaitGroup
	for _, f := range c.feeds {
		running.Go(func() { f.run(ctx) })
	}
	if c.probe != nil {
		c.probe(ctx)
	}
	running.Wait()
}

// View calls read with a snapshot that does not change meanwhile. The attach guard waits for it, so read must be
// quick, and must not call the Cluster. Use a Mirror for long work.
func (c *Cluster) View(read func(*topology.Snapshot)) {
	c.lock.RLock()
	defer c.lock.RUnlock()
	read(c.snapshot)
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
