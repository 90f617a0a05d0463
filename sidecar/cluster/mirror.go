package cluster

import (
	"sync"

	"github.com/csi-zonekeeper/csi-zonekeeper/topology"
)

// Mirror is a second index of a Cluster's objects, with a lock of its own. However long it is read, the Cluster goes on
// following the API and serving its own readers.
type Mirror struct {
	lock     sync.Mutex
	snapshot *topology.Snapshot

	pendingLock sync.Mutex
	pending     []change
}

// Mirror returns a new Mirror. Changes queue up in it until its next View, so call that now and then.
func (c *Cluster) Mirror() *Mirror {
	m := &Mirror{snapshot: topology.NewSnapshot()}
	c.lock.Lock()
	defer c.lock.Unlock()
	for _, f := range c.feeds {
		for key, object := range f.known {
			m.enqueue(change{key: key, after: object})
		}
	}
	c.mirrors = append(c.mirrors, m)
	return m
}

// View calls read with a snapshot that is as new as the Cluster's. Readers take turns.
func (m *Mirror) View(read func(*topology.Snapshot)) {
	m.lock.Lock()
	defer m.lock.Unlock()
	for _, c := range m.dequeue() {
		c.applyTo(m.snapshot)
	}
	read(m.snapshot)
}

func (m *Mirror) enqueue(changes ...change) {
	m.pendingLock.Lock()
	defer m.pendingLock.Unlock()
	m.pending = append(m.pending, changes...)
}

func (m *Mirror) dequeue() (changes []change) {
	m.pendingLock.Lock()
	defer m.pendingLock.Unlock()
	changes, m.pending = m.pending, nil
	return changes
}
