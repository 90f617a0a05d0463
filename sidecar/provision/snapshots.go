package provision

import (
	"context"
	"fmt"
	"maps"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/csi-zonekeeper/csi-zonekeeper/topology"
	"github.com/csi-zonekeeper/csi-zonekeeper/topology/placement"
)

// readSnapshotSources finds the disks behind the VolumeSnapshots that a decision depends on, if the request lacks them.
func (p *Provisioner) readSnapshotSources(ctx context.Context, request *placement.Request) error {
	var keys []types.NamespacedName
	p.config.Cluster.ViewCopy(func(snapshot *topology.Snapshot) { keys = placement.Snapshots(snapshot, *request) })
	sources := map[types.NamespacedName]string{}
	maps.Copy(sources, request.SnapshotSources)
	for _, key := range keys {
		if _, known := sources[key]; known {
			continue
		}
		handle, taken, err := p.snapshotSource(ctx, key)
		if err != nil {
			return fmt.Errorf("reading snapshot %s: %w", key, err)
		}
		if taken {
			sources[key] = handle
		}
	}
	request.SnapshotSources = sources
	return nil
}

// snapshotSource returns the handle of the disk in whose zone a snapshot must be restored, or "" if there is none.
func (p *Provisioner) snapshotSource(ctx context.Context, key types.NamespacedName) (handle string, taken bool, err error) {
	snapshot, err := p.readSnapshotObject(ctx, "volumesnapshots", key)
	contentName, _, _ := unstructured.NestedString(snapshot, "status", "boundVolumeSnapshotContentName")
	if contentName == "" {
		return "", false, err
	}
	content, err := p.readSnapshotObject(ctx, "volumesnapshotcontents", types.NamespacedName{Name: contentName})
	handle, _, _ = unstructured.NestedString(content, "spec", "source", "volumeHandle")
	className, _, _ := unstructured.NestedString(content, "spec", "volumeSnapshotClassName")
	if className == "" {
		return handle, true, err
	}
	class, err := p.readSnapshotObject(ctx, "volumesnapshotclasses", types.NamespacedName{Name: className})
	if apierrors.IsForbidden(err) {
		return handle, true, nil // An older role lacks the right, and the source's zone suits any snapshot.
	}
	if parameters, _, _ := unstructured.NestedStringMap(class, "parameters"); p.profile.RestoresInAnyZone(parameters) {
		handle = ""
	}
	return handle, true, err
}

// readSnapshotObject returns nil for an object that does not exist.
func (p *Provisioner) readSnapshotObject(ctx context.Context, resource string, key types.NamespacedName) (map[string]any, error) {
	kind := schema.GroupVersionResource{Group: "snapshot.storage.k8s.io", Version: "v1", Resource: resource}
	ctx, cancel := context.WithTimeout(ctx, apiTimeout)
	defer cancel()
	object, err := p.config.Dynamic.Resource(kind).Namespace(key.Namespace).Get(ctx, key.Name, metav1.GetOptions{})
	if err != nil {
		return nil, unlessNotFound(err)
	}
	return object.Object, nil
}
