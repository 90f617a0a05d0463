package failover

import (
	"context"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/klog/v2"

	"github.com/csi-zonekeeper/csi-zonekeeper/topology"
	"github.com/csi-zonekeeper/csi-zonekeeper/topology/evacuation"
)

const (
	// nodeWorkers is how many nodes are dealt with at once.
	nodeWorkers = 16
	// callTimeout keeps a dead connection from holding a worker.
	callTimeout = 10 * time.Second
	firstRetry  = 100 * time.Millisecond
	lastRetry   = 5 * time.Second
)

// Run runs the leader's controllers until ctx ends. The cache must have synced. Nothing is carried over from an earlier
// call or another replica: all that matters is read from the cluster.
func Run(ctx context.Context, config Config) {
	c := &controller{
		Config:   config,
		queue:    workqueue.NewTypedRateLimitingQueue(workqueue.NewTypedItemExponentialFailureRateLimiter[string](firstRetry, lastRetry)),
		records:  map[string]*record{},
		admitted: sets.New[string](),
	}
	c.Cluster.View(func(s *topology.Snapshot) { c.evictions.Resume(s, time.Now()) })
	c.Cluster.OnChange(ctx, c.changed)
	c.Cluster.View(func(s *topology.Snapshot) {
		for _, node := range s.Nodes() {
			c.queue.Add(node.Name)
		}
		for attachment := range s.Attachments() {
			c.queue.Add(attachment.Node)
		}
	})

	var running sync.WaitGroup
	for range nodeWorkers {
		running.Go(func() { drain(ctx, c.queue, c.sync) })
	}
	if !config.DryRun {
		running.Go(func() { runWaker(ctx, config) })
	}
	<-ctx.Done()
	c.queue.ShutDown()
	running.Wait()
	c.clearGauges()
}

// controller works on one node name at a time. The Node need not exist.
type controller struct {
	Config
	queue workqueue.TypedRateLimitingInterface[string]

	// lock guards the rest. It is taken inside Cluster.View, and never around it.
	lock      sync.Mutex
	evictions evacuation.Evictions
	// records holds the nodes that are not simply healthy. Each belongs to the worker that has the node's name.
	records map[string]*record
	// admitted are the nodes that count against the fencing limit although the cache shows no taint on them.
	admitted sets.Set[string]
}

func drain(ctx context.Context, queue workqueue.TypedInterface[string], process func(context.Context, string)) {
	for {
		name, shutDown := queue.Get()
		if shutDown {
			return
		}
		if ctx.Err() == nil {
			process(ctx, name)
		}
		queue.Done(name)
	}
}

// changed leaves out claims, volumes and classes: a node that they could matter to is looked at every few seconds.
func (c *controller) changed(before, after topology.Object) {
	object := after
	if object == nil {
		object = before
	}
	switch o := object.(type) {
	case *topology.Node:
		c.Cluster.View(func(s *topology.Snapshot) {
			c.lock.Lock()
			defer c.lock.Unlock()
			c.evictions.Observe(s, o.Name, time.Now())
		})
		c.queue.Add(o.Name)
	case *topology.Attachment:
		c.queue.Add(o.Node)
	case *topology.Pod:
		c.podChanged(o)
		// After a break in the watch, one change can stand for a pod and its replacement.
		if old, ok := before.(*topology.Pod); ok && old.Node != o.Node {
			c.podChanged(old)
		}
	}
}

func (c *controller) podChanged(pod *topology.Pod) {
	if pod.Node == "" {
		return
	}
	c.Cluster.View(func(s *topology.Snapshot) {
		if evacuation.StateOf(s.Node(pod.Node)) != evacuation.Healthy {
			c.queue.Add(pod.Node)
		}
	})
}

func (c *controller) sync(ctx context.Context, name string) {
	p := c.newPass(name)
	err := p.run(ctx)
	switch {
	case ctx.Err() != nil:
	case err != nil:
		klog.FromContext(ctx).Error(err, "Failover will try again", "node", name)
		c.queue.AddRateLimited(name)
	default:
		c.queue.Forget(name)
		if !p.next.IsZero() {
			c.queue.AddAfter(name, time.Until(p.next))
		}
	}
}
