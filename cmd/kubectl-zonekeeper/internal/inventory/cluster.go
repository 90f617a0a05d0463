package inventory

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/pager"
)

// FromCluster lists every kind in every namespace, since any pod can take a node's room. A kind that the user may not
// list everywhere is listed in the given namespace, and failing that is missing.
func FromCluster(ctx context.Context, client kubernetes.Interface, namespace string) (*Inventory, error) {
	all := resources()
	listings := make([]listing, len(all))
	var wg sync.WaitGroup
	for i, r := range all {
		wg.Go(func() { listings[i] = r.listWidest(ctx, client, namespace) })
	}
	wg.Wait()

	inv := &Inventory{Missing: map[Kind]string{}, Confined: map[Kind]string{}, Now: time.Now(), Live: true}
	for i, r := range all {
		switch l := listings[i]; {
		case apierrors.IsForbidden(l.err):
			inv.Missing[r.kind] = "you may not list " + r.plural
		case l.err != nil:
			return nil, fmt.Errorf("listing %s: %w", r.plural, l.err)
		default:
			inv.Objects = append(inv.Objects, l.objects...)
			if l.namespace != metav1.NamespaceAll {
				inv.Confined[r.kind] = l.namespace
			}
		}
	}
	if len(inv.Missing) == len(all) {
		return nil, errors.Join(errors.New("you may list nothing that a diagnosis needs"), listings[0].err)
	}
	return inv, nil
}

type listing struct {
	objects   []Object
	namespace string
	err       error
}

func (r resource) listWidest(ctx context.Context, client kubernetes.Interface, namespace string) listing {
	l := r.list(ctx, client, metav1.NamespaceAll)
	if apierrors.IsForbidden(l.err) && r.namespaced && namespace != metav1.NamespaceAll {
		return r.list(ctx, client, namespace)
	}
	return l
}

func (r resource) list(ctx context.Context, client kubernetes.Interface, namespace string) listing {
	pages := pager.New(func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
		return r.client(client).Get().UseProtobufAsDefault().Namespace(namespace).Resource(r.plural).
			VersionedParams(&options, scheme.ParameterCodec).Do(ctx).Get()
	})
	l := listing{namespace: namespace}
	l.err = pages.EachListItem(ctx, metav1.ListOptions{}, func(item runtime.Object) error {
		object, ok := item.(Object)
		if !ok {
			return fmt.Errorf("the server sent a %T", item)
		}
		slim(object)
		l.objects = append(l.objects, object)
		return nil
	})
	return l
}

func (r resource) client(client kubernetes.Interface) rest.Interface {
	switch r.group {
	case appsv1.GroupName:
		return client.AppsV1().RESTClient()
	case coordinationv1.GroupName:
		return client.CoordinationV1().RESTClient()
	case storagev1.GroupName:
		return client.StorageV1().RESTClient()
	}
	return client.CoreV1().RESTClient()
}

// List returns the objects of one kind: those in the namespace, if the kind has namespaces.
func List(ctx context.Context, client kubernetes.Interface, kind Kind, namespace string) ([]Object, error) {
	r, _ := resourceOf(metav1.TypeMeta{Kind: string(kind)})
	if !r.namespaced {
		namespace = metav1.NamespaceAll
	}
	l := r.list(ctx, client, namespace)
	return l.objects, l.err
}
