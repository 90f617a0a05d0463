// Package cluster keeps a topology.Snapshot in step with the Kubernetes API.
package cluster

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"k8s.io/client-go/kubernetes"

	"github.com/csi-zonekeeper/csi-zonekeeper/topology"
)

var errNotSynced = errors.New("the cluster has not been read yet")

// Cluster is the sidecar's one cache.
type Cluster struct {
	feeds []*feed

	// lock guards the snapshot and the feeds' state.
	lock     sync.RWMutex
	snapshot *topology.Snapshot
	// stateChanged is closed, and replaced, when a feed syncs, fails or recovers.
	stateChanged chan struct{}

	handlersLock sync.RWMutex
	handlers     []*Handler
}

// Handler is told of a change once the snapshot shows it. before is nil for a new object, and after for a deleted one.
// It may be called from several goroutines at once, may call View, and must not block.
type Handler func(before, after topology.Object)

// New returns a cache that stays empty until Run.
func New(client kubernetes.Interface) *Cluster {
	c := &Cluster{snapshot: topology.NewSnapshot(), stateChanged: make(chan struct{})}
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
	return c
}

// IncludeNamespaces adds the labels of namespaces, which only placement reads and nothing waits for. Call it before Run.
func (c *Cluster) IncludeNamespaces(client kubernetes.Interface) {
	namespaces := newFeed(c, "namespaces", client.CoreV1().Namespaces())
	namespaces.optional = true
	c.feeds = append(c.feeds, namespaces)
}

// Run feeds the cache until ctx ends.
func (c *Cluster) Run(ctx context.Context) {
	var running sync.WaitGroup
	for _, f := range c.feeds {
		running.Go(func() { f.run(ctx) })
	}
	running.Wait()
}

// View calls read with a snapshot that does not change meanwhile. read must not block, or call the Cluster.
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

// State is how far the cache can be trusted.
type State struct {
	// Synced means that every kind has been read once. It stays true when the API goes away.
	Synced bool
	// Failure is why some kind is not being followed now, or nil.
	Failure error
	// Changed is closed when this State is out of date.
	Changed <-chan struct{}
}

// Err is nil if the cache is complete and following the API.
func (s State) Err() error {
	if s.Failure == nil && !s.Synced {
		return errNotSynced
	}
	return s.Failure
}

// State returns the cache's present state.
func (c *Cluster) State() State {
	c.lock.RLock()
	defer c.lock.RUnlock()
	state := State{Synced: true, Changed: c.stateChanged}
	for _, f := range c.feeds {
		if f.optional {
			continue
		}
		state.Synced = state.Synced && f.synced
		if state.Failure == nil && f.failure != nil {
			state.Failure = fmt.Errorf("watching %s: %w", f.resource, f.failure)
		}
	}
	return state
}

// WaitSynced waits until every kind has been read once, however long the API is away. It returns false if ctx ends first.
func (c *Cluster) WaitSynced(ctx context.Context) bool {
	return c.wait(ctx, func(s State) bool { return s.Synced }).Synced
}

// Settled waits out start-up: until the cache has synced, the API has failed, or ctx ends.
func (c *Cluster) Settled(ctx context.Context) State {
	return c.wait(ctx, func(s State) bool { return s.Synced || s.Failure != nil })
}

func (c *Cluster) wait(ctx context.Context, done func(State) bool) State {
	for {
		state := c.State()
		if done(state) {
			return state
		}
		select {
		case <-state.Changed:
		case <-ctx.Done():
			return state
		}
	}
}

// announceState needs the lock held.
func (c *Cluster) announceState() {
	close(c.stateChanged)
	c.stateChanged = make(chan struct{})
}
