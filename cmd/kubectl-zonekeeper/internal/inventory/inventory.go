// Package inventory reads the API objects that a diagnosis needs, from a cluster or from saved kubectl output, and
// keeps track of what it could not read.
package inventory

import (
	"iter"
	"reflect"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
)

// Kind is a kind of API object.
type Kind string

// The kinds that are read.
const (
	Node         Kind = "Node"
	Pod          Kind = "Pod"
	Claim        Kind = "PersistentVolumeClaim"
	Volume       Kind = "PersistentVolume"
	Attachment   Kind = "VolumeAttachment"
	Class        Kind = "StorageClass"
	Registration Kind = "CSINode"
	Driver       Kind = "CSIDriver"
	StatefulSet  Kind = "StatefulSet"
	Deployment   Kind = "Deployment"
	Lease        Kind = "Lease"
	Namespace    Kind = "Namespace"
)

// DumpCommand saves every kind that is read.
const DumpCommand = "kubectl get nodes,csinodes,csidrivers,sc,pv,pvc,volumeattachments,pods,deploy,sts,leases,ns -A -o yaml"

// Object is an API object of one of the kinds.
type Object interface {
	runtime.Object
	metav1.Object
}

// Inventory is what is known of a cluster at one moment.
type Inventory struct {
	Objects []Object
	// Missing holds the reason for each kind of which nothing is known. A kind that a dump has no object of is
	// missing: there may be none, or it may have been left out.
	Missing map[Kind]string
	// Confined holds the one namespace in which a kind could be listed, for a user who may not list it everywhere.
	Confined map[Kind]string
	// Now is the present or, for a dump, the latest moment that it mentions.
	Now time.Time
	// Live is false for a dump.
	Live bool
}

// Has reports whether objects of the kind would be here if they existed.
func (inv *Inventory) Has(kind Kind) bool {
	_, missing := inv.Missing[kind]
	return !missing
}

// All yields the objects of one type.
func All[T Object](inv *Inventory) iter.Seq[T] {
	return func(yield func(T) bool) {
		for _, object := range inv.Objects {
			if typed, ok := object.(T); ok && !yield(typed) {
				return
			}
		}
	}
}

// OfKind returns the objects of one kind, leaving out those of other namespaces than the given one, if any.
func (inv *Inventory) OfKind(kind Kind, namespace string) []Object {
	r, _ := resourceOf(metav1.TypeMeta{Kind: string(kind)})
	wanted := reflect.TypeOf(r.newObject())
	return slices.DeleteFunc(slices.Clone(inv.Objects), func(o Object) bool {
		return reflect.TypeOf(o) != wanted || r.namespaced && namespace != "" && o.GetNamespace() != namespace
	})
}

type resource struct {
	kind          Kind
	group, plural string
	namespaced    bool
	newObject     func() Object
}

func resources() []resource {
	return []resource{
		{Pod, v1.GroupName, "pods", true, func() Object { return &v1.Pod{} }},
		{Node, v1.GroupName, "nodes", false, func() Object { return &v1.Node{} }},
		{Claim, v1.GroupName, "persistentvolumeclaims", true, func() Object { return &v1.PersistentVolumeClaim{} }},
		{Volume, v1.GroupName, "persistentvolumes", false, func() Object { return &v1.PersistentVolume{} }},
		{Attachment, storagev1.GroupName, "volumeattachments", false, func() Object { return &storagev1.VolumeAttachment{} }},
		{Class, storagev1.GroupName, "storageclasses", false, func() Object { return &storagev1.StorageClass{} }},
		{Registration, storagev1.GroupName, "csinodes", false, func() Object { return &storagev1.CSINode{} }},
		{Driver, storagev1.GroupName, "csidrivers", false, func() Object { return &storagev1.CSIDriver{} }},
		{StatefulSet, appsv1.GroupName, "statefulsets", true, func() Object { return &appsv1.StatefulSet{} }},
		{Deployment, appsv1.GroupName, "deployments", true, func() Object { return &appsv1.Deployment{} }},
		{Lease, coordinationv1.GroupName, "leases", true, func() Object { return &coordinationv1.Lease{} }},
		{Namespace, v1.GroupName, "namespaces", false, func() Object { return &v1.Namespace{} }},
	}
}

// slim drops the bulky fields that nothing reads.
func slim(object Object) {
	object.SetManagedFields(nil)
	delete(object.GetAnnotations(), v1.LastAppliedConfigAnnotation)
	switch o := object.(type) {
	case *v1.Node:
		o.Status.Images = nil
	case *v1.Pod:
		for _, containers := range [][]v1.Container{o.Spec.InitContainers, o.Spec.Containers} {
			for i := range containers {
				c := &containers[i]
				c.Env, c.VolumeMounts, c.LivenessProbe, c.ReadinessProbe, c.StartupProbe = nil, nil, nil, nil, nil
			}
		}
	}
}
