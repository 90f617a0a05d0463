package cluster

import (
	"context"
	"fmt"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metainternalversion "k8s.io/apimachinery/pkg/apis/meta/internalversion"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"

	"github.com/csi-zonekeeper/csi-zonekeeper/topology"
)

// pageSize bounds how many whole objects of a kind are in memory at once.
const pageSize = 500

// feed is both ends of a reflector for one kind. An informer would hold the whole list, untrimmed, while it starts,
// and a second index of it ever after.
type feed struct {
	cluster  *Cluster
	resource string
	list     cache.ListWithContextFunc
	watch    cache.WatchFuncWithContext
	optional bool

	known   map[types.NamespacedName]topology.Object
	synced  bool
	failure error
}

type resourceClient[List runtime.Object] interface {
	List(context.Context, metav1.ListOptions) (List, error)
	Watch(context.Context, metav1.ListOptions) (watch.Interface, error)
}

func newFeed[List runtime.Object](c *Cluster, resource string, client resourceClient[List]) *feed {
	return &feed{
		cluster:  c,
		resource: resource,
		list: func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
			return client.List(ctx, options)
		},
		watch: client.Watch,
		known: map[types.NamespacedName]topology.Object{},
	}
}

func (f *feed) run(ctx context.Context) {
	source := &cache.ListWatch{ListWithContextFunc: f.listTrimmed, WatchFuncWithContext: f.startWatch}
	cache.NewReflectorWithOptions(cache.ToListWatcherWithWatchListSemantics(source, f), nil, f, cache.ReflectorOptions{
		Name:            f.resource,
		TypeDescription: f.resource,
		// The default grows to a minute, which a failover would have to wait out once the API is back.
		Backoff: &wait.Backoff{Duration: 500 * time.Millisecond, Factor: 2, Jitter: 1, Steps: 4, Cap: 4 * time.Second},
	}).RunWithContext(ctx)
}

// IsWatchListSemanticsUnSupported keeps the reflector from streaming the list, which it would collect untrimmed.
func (*feed) IsWatchListSemanticsUnSupported() bool { return true }

// trimmed carries a topology.Object through the reflector.
type trimmed struct {
	metav1.TypeMeta
	key    types.NamespacedName
	object topology.Object
}

func (t *trimmed) DeepCopyObject() runtime.Object { return t }

func trim(item any) (*trimmed, error) {
	switch object := item.(type) {
	case *trimmed:
		return object, nil
	case interface {
		runtime.Object
		metav1.Object
	}:
		key := types.NamespacedName{Namespace: object.GetNamespace(), Name: object.GetName()}
		if cut := topology.Trim(object); cut != nil {
			return &trimmed{key: key, object: cut}, nil
		}
	}
	return nil, fmt.Errorf("cannot cache a %T", item)
}

// listTrimmed reads the latest state page by page. The reflector's own options would have the API server ignore the limit.
func (f *feed) listTrimmed(ctx context.Context, _ metav1.ListOptions) (runtime.Object, error) {
	all := &metainternalversion.List{}
	options := metav1.ListOptions{Limit: pageSize}
	for {
		page, err := f.list(ctx, options)
		if err != nil {
			f.setFailure(err)
			return nil, err
		}
		if err := meta.EachListItem(page, func(item runtime.Object) error {
			cut, err := trim(item)
			all.Items = append(all.Items, cut)
			return err
		}); err != nil {
			return nil, err
		}
		pageMeta, err := meta.ListAccessor(page)
		if err != nil {
			return nil, err
		}
		all.ResourceVersion = pageMeta.GetResourceVersion()
		if options.Continue = pageMeta.GetContinue(); options.Continue == "" {
			return all, nil
		}
	}
}

func (f *feed) startWatch(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
	watcher, err := f.watch(ctx, options)
	if !apierrors.IsResourceExpired(err) {
		f.setFailure(err)
	}
	return watcher, err
}

func (f *feed) setFailure(err error) {
	f.cluster.lock.Lock()
	defer f.cluster.lock.Unlock()
	if err != nil || f.failure != nil {
		f.failure = err
		f.cluster.announceState()
	}
}

func (f *feed) Add(item any) error { return f.Update(item) }

func (f *feed) Update(item any) error {
	cut, err := trim(item)
	if err != nil {
		return err
	}
	f.apply(change{key: cut.key, after: cut.object})
	return nil
}

func (f *feed) Delete(item any) error {
	cut, err := trim(item)
	if err != nil {
		return err
	}
	f.apply(change{key: cut.key})
	return nil
}

func (f *feed) Replace(items []any, _ string) error {
	changes := make([]change, 0, len(items))
	listed := make(map[types.NamespacedName]bool, len(items))
	for _, item := range items {
		cut, err := trim(item)
		if err != nil {
			return err
		}
		changes = append(changes, change{key: cut.key, after: cut.object})
		listed[cut.key] = true
	}
	for key := range f.known {
		if !listed[key] {
			changes = append(changes, change{key: key})
		}
	}
	f.apply(changes...)

	f.cluster.lock.Lock()
	defer f.cluster.lock.Unlock()
	f.synced, f.failure = true, nil
	f.cluster.announceState()
	return nil
}

func (*feed) Resync() error { return nil }

type change struct {
	key           types.NamespacedName
	before, after topology.Object
}

// apply makes the changes all at once, and then tells the handlers.
func (f *feed) apply(changes ...change) {
	f.cluster.lock.Lock()
	for i := range changes {
		c := &changes[i]
		c.before = f.known[c.key]
		if c.after != nil {
			f.known[c.key] = c.after
			f.cluster.snapshot.Put(c.after)
		} else if c.before != nil {
			delete(f.known, c.key)
			f.cluster.snapshot.Remove(c.before)
		}
	}
	f.cluster.lock.Unlock()
	for _, c := range changes {
		if c.before != nil || c.after != nil {
			f.cluster.notify(c.before, c.after)
		}
	}
}
