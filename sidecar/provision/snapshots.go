package provision

import (
	"context"
	"fmt"
	"maps"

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
	p.cache.View(func(snapshot *topology.Snapshot) { keys = placement.Snapshots(snapshot, *request) })
	sources := map[types.NamespacedName]string{}
	maps.Copy(sources, request.SnapshotSources)
	for _, key := range keys {
		if _, known := sources[key]; known {
			continue
		}
		content, err := p.snapshotField(ctx, "volumesnapshots", key, "status", "boundVolumeSnapshotContentName")
		if err == nil && content != "" {
			sources[key], err = p.snapshotField(ctx, "volumesnapshotcontents", types.NamespacedName{Name: content}, "spec", "source", "volumeHandle")
		}
		if err != nil {
			return fmt.Errorf("reading snapshot %s: %w", key, err)
		}
	}
	request.SnapshotSources = sources
	return nil
}

// snapshotField returns "" for an object or field that does not exist.
func (p *Provisioner) snapshotField(ctx context.Context, resource string, key types.NamespacedName, path ...string) (string, error) {
	kind := schema.GroupVersionResource{Group: "snapshot.storage.k8s.io", Version: "v1", Resource: resource}
	ctx, cancel := context.WithTimeout(ctx, apiTimeout)
	defer cancel()
	object, err := p.config.Dynamic.Resource(kind).Namespace(key.Namespace).Get(ctx, key.Name, metav1.GetOptions{})
	if err != nil {
		return "", unlessNotFound(err)
	}
	value, _, err := unstructured.NestedString(object.Object, path...)
	return value, err
}
