package cluster

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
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

const (
	// pageSize bounds how many whole objects of a kind are in memory at once. A tenant can give each 256 KB of annotations.
	pageSize = 100
	// batchSize bounds how many changes are made before waiting readers get their turn.
	batchSize = 256
)

var (
	errWatchTimedOut = errors.New("the connection timed out or was closed")
	errWatchBroke    = errors.New("the watch ended early")
)

// feed is both ends of a reflector for one kind. An informer would hold the whole list, untrimmed, while it starts,
// and a second index of it ever after.
type feed struct {
	cluster  *Cluster
	resource string
	list     cache.ListWithContextFunc
	watch    cache.WatchFuncWithContext
	status   *status

	known map[types.NamespacedName]topology.Object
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
			f.status.setFailure(err)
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
	// The server ends a healthy watch at the time that we ask for, give or take the drift of its clock.
	due := time.Now().Add(time.Duration(*options.TimeoutSeconds)*time.Second - 5*time.Second)
	watcher, err := f.watch(ctx, options)
	if reflect.TypeOf(watcher) == reflect.TypeOf(watch.NewEmptyWatch()) {
		err = errWatchTimedOut // client-go's answer to a timeout is this watch, and no error.
	}
	f.report(err)
	if err != nil {
		return nil, err
	}
	events := make(chan watch.Event)
	relay := watch.NewProxyWatcher(events)
	go func() {
		defer close(events)
		for event := range watcher.ResultChan() {
			if event.Type == watch.Error && ctx.Err() == nil {
				f.report(apierrors.FromObject(event.Object))
			}
			select {
			case events <- event:
			case <-relay.StopChan():
			}
			if event.Type == watch.Error {
				return
			}
		}
		if time.Now().Before(due) && ctx.Err() == nil {
			f.report(errWatchBroke)
		}
	}()
	go func() {
		<-relay.StopChan()
		watcher.Stop()
	}()
	return relay, nil
}

// report notes how a watch fares. One that is too old to resume says nothing about the link.
func (f *feed) report(err error) {
	if !apierrors.IsResourceExpired(err) {
		f.status.setFailure(err)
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
	var changes []change
	listed := make(map[types.NamespacedName]bool, len(items))
	for _, item := range items {
		cut, err := trim(item)
		if err != nil {
			return err
		}
		// Most objects are as they were, and then neither readers nor handlers need be troubled.
		if !reflect.DeepEqual(f.known[cut.key], cut.object) {
			changes = append(changes, change{key: cut.key, after: cut.object})
		}
		listed[cut.key] = true
	}
	for key := range f.known {
		if !listed[key] {
			changes = append(changes, change{key: key})
		}
	}
	for batch := range slices.Chunk(changes, batchSize) {
		f.apply(batch...)
	}
	f.status.setSynced()
	return nil
}

func (*feed) Resync() error { return nil }

type change struct {
	key           types.NamespacedName
	before, after topology.Object
}

func (c change) applyTo(snapshot *topology.Snapshot) {
	if c.after != nil {
		snapshot.Put(c.after)
	} else if c.before != nil {
		snapshot.Remove(c.before)
	}
}

// apply makes the changes all at once, and then tells the handlers.
func (f *feed) apply(changes ...change) {
	f.store(changes)
	for _, c := range changes {
		if c.before != nil || c.after != nil {
			f.cluster.notify(c.before, c.after)
		}
	}
}

// store fills in what each change replaces.
func (f *feed) store(changes []change) {
	f.cluster.lock.Lock()
	defer f.cluster.lock.Unlock()
	for i := range changes {
		c := &changes[i]
		c.before = f.known[c.key]
		if c.after != nil {
			f.known[c.key] = c.after
		} else {
			delete(f.known, c.key)
		}
		c.applyTo(f.cluster.snapshot)
	}
	f.cluster.addToBacklog(changes)
}
