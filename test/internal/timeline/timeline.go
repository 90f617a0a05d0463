// Package timeline watches pods and disks leave a node, and notes when each gets how far.
package timeline

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"

	"github.com/csi-zonekeeper/csi-zonekeeper/test/internal/testbed"
)

// Stage is how far a pod or an attachment has come.
type Stage string

// The stages. A pod is old if it was there when the recording began, and an attachment if it is on the node.
const (
	Marked      Stage = "old pods Terminating"
	Deleted     Stage = "old pods gone"
	DetachAsked Stage = "detaches asked"
	Detached    Stage = "attachments gone"
	Created     Stage = "new pods made"
	Scheduled   Stage = "scheduled"
	AttachAsked Stage = "attaches asked"
	Attached    Stage = "attached"
	Running     Stage = "running"
	// Killed is a new pod that something has deleted.
	Killed Stage = "killed"
)

// Timeline is a recording.
type Timeline struct {
	// Stop ends the recording.
	Stop func()

	driver, node string

	mu      sync.Mutex
	old     map[types.UID]bool
	killed  []string
	reached map[Stage]map[types.UID]time.Time
}

// Record follows the world's pods and attachments until ctx ends or Stop is called.
func Record(ctx context.Context, w *testbed.World, node string) *Timeline {
	l, err := Watch(ctx, w.Client, w.Namespace, w.Driver, node)
	w.Must(err)
	return l
}

// Watch is Record for a namespace's pods and a driver's attachments in any cluster.
func Watch(ctx context.Context, client kubernetes.Interface, namespace, driver, node string) (*Timeline, error) {
	pods, err := client.CoreV1().Pods(namespace).List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, err
	}
	ctx, stop := context.WithCancel(ctx)
	l := &Timeline{Stop: stop, driver: driver, node: node, old: map[types.UID]bool{}, reached: map[Stage]map[types.UID]time.Time{}}
	for _, pod := range pods.Items {
		l.old[pod.UID] = true
	}
	handler := cache.ResourceEventHandlerFuncs{
		AddFunc:    func(object any) { l.see(object, false) },
		UpdateFunc: func(_, object any) { l.see(object, false) },
		DeleteFunc: func(object any) { l.see(object, true) },
	}
	factory := informers.NewSharedInformerFactoryWithOptions(client, 0, informers.WithNamespace(namespace))
	_, podsErr := factory.Core().V1().Pods().Informer().AddEventHandler(handler)
	_, attachmentsErr := factory.Storage().V1().VolumeAttachments().Informer().AddEventHandler(handler)
	factory.Start(ctx.Done())
	factory.WaitForCacheSync(ctx.Done())
	return l, errors.Join(podsErr, attachmentsErr)
}

func (l *Timeline) see(object any, gone bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if missed, ok := object.(cache.DeletedFinalStateUnknown); ok {
		object = missed.Obj
	}
	switch o := object.(type) {
	case *corev1.Pod:
		going := gone || o.DeletionTimestamp != nil
		if l.old[o.UID] {
			l.note(o.UID, map[Stage]bool{Marked: going, Deleted: gone})
		} else {
			if going {
				l.killed = append(l.killed, o.Name)
			}
			l.note(o.UID, map[Stage]bool{Created: true, Scheduled: o.Spec.NodeName != "", Running: testbed.IsRunning(o), Killed: going})
		}
	case *storagev1.VolumeAttachment:
		switch {
		case o.Spec.Attacher != l.driver:
		case o.Spec.NodeName == l.node:
			l.note(o.UID, map[Stage]bool{DetachAsked: gone || o.DeletionTimestamp != nil, Detached: gone})
		default:
			l.note(o.UID, map[Stage]bool{AttachAsked: true, Attached: o.Status.Attached})
		}
	}
}

func (l *Timeline) note(uid types.UID, stages map[Stage]bool) {
	for stage, reached := range stages {
		if l.reached[stage] == nil {
			l.reached[stage] = map[types.UID]time.Time{}
		}
		if _, noted := l.reached[stage][uid]; reached && !noted {
			l.reached[stage][uid] = time.Now()
		}
	}
}

// Times returns when each pod or attachment reached a stage, earliest first.
func (l *Timeline) Times(stage Stage) []time.Time {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.SortedFunc(maps.Values(l.reached[stage]), time.Time.Compare)
}

// WasKilled reports whether a new pod of that name has been deleted.
func (l *Timeline) WasKilled(pod string) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Contains(l.killed, pod)
}
