package provision

import (
	"context"
	"fmt"
	"maps"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/tools/pager"

	"github.com/csi-zonekeeper/csi-zonekeeper/topology"
	"github.com/csi-zonekeeper/csi-zonekeeper/topology/placement"
)

// The parameters that --extra-create-metadata adds.
const (
	claimNameParameter      = "csi.storage.k8s.io/pvc/name"
	claimNamespaceParameter = "csi.storage.k8s.io/pvc/namespace"
)

// apiTimeout leaves time to answer, or to ask the driver, within the provisioner's default deadline of 10 s.
const apiTimeout = 3 * time.Second

// trimAs is topology.Trim for an object whose kind is known.
func trimAs[T topology.Object](object runtime.Object) T {
	trimmed, _ := topology.Trim(object).(T)
	return trimmed
}

// findClaim returns the claim behind a request, or nil if a live read shows that there is none.
func (p *Provisioner) findClaim(ctx context.Context, request *csi.CreateVolumeRequest) (*topology.Claim, error) {
	name := request.GetName()
	key := types.NamespacedName{Namespace: request.GetParameters()[claimNamespaceParameter], Name: request.GetParameters()[claimNameParameter]}
	if key.Namespace == "" || key.Name == "" {
		return p.findByName(ctx, name)
	}
	var claim *topology.Claim
	p.config.Cluster.View(func(snapshot *topology.Snapshot) { claim = snapshot.Claim(key) })
	if claim != nil && placement.NamesClaim(name, claim.UID) {
		return claim, nil
	}
	// StatefulSets reuse names, so only the UID tells.
	claim, err := p.readClaim(ctx, key)
	if claim == nil || !placement.NamesClaim(name, claim.UID) {
		return nil, err
	}
	return claim, nil
}

// readClaim returns nil for a claim that does not exist.
func (p *Provisioner) readClaim(ctx context.Context, key types.NamespacedName) (*topology.Claim, error) {
	ctx, cancel := context.WithTimeout(ctx, apiTimeout)
	defer cancel()
	claim, err := p.config.Client.CoreV1().PersistentVolumeClaims(key.Namespace).Get(ctx, key.Name, metav1.GetOptions{})
	if err != nil {
		return nil, unlessNotFound(err)
	}
	return trimAs[*topology.Claim](claim), nil
}

func unlessNotFound(err error) error {
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}

// findByName gives the cache a moment to catch up with the provisioner's, if the alternative is to list many claims.
func (p *Provisioner) findByName(ctx context.Context, volumeName string) (claim *topology.Claim, err error) {
	const fewClaims, interval, patience = 100, 10 * time.Millisecond, 250 * time.Millisecond
	_ = wait.PollUntilContextTimeout(ctx, interval, patience, true, func(context.Context) (done bool, _ error) {
		p.config.Cluster.View(func(snapshot *topology.Snapshot) {
			claim = placement.FindClaim(snapshot, p.config.Driver, volumeName)
			done = claim != nil || snapshot.ClaimCount() <= fewClaims
		})
		return done, nil
	})
	if claim != nil {
		return claim, nil
	}
	return p.searchClaims(ctx, volumeName)
}

func (p *Provisioner) searchClaims(ctx context.Context, volumeName string) (*topology.Claim, error) {
	matches := topology.NewSnapshot()
	err := pager.New(func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
		ctx, cancel := context.WithTimeout(ctx, apiTimeout)
		defer cancel()
		return p.config.Client.CoreV1().PersistentVolumeClaims("").List(ctx, options)
	}).EachListItem(ctx, metav1.ListOptions{}, func(object runtime.Object) error {
		if claim, ok := object.(*v1.PersistentVolumeClaim); ok && placement.NamesClaim(volumeName, claim.UID) {
			matches.Put(topology.Trim(claim))
		}
		return nil
	})
	return placement.FindClaim(matches, p.config.Driver, volumeName), err
}

// findClass returns a claim's class, with the parameters that the driver will really get.
func (p *Provisioner) findClass(ctx context.Context, claim *topology.Claim, parameters map[string]string) (*topology.Class, error) {
	var found *topology.Class
	p.config.Cluster.View(func(snapshot *topology.Snapshot) { found = snapshot.Class(claim.Class) })
	if found == nil && claim.Class != "" {
		ctx, cancel := context.WithTimeout(ctx, apiTimeout)
		defer cancel()
		live, err := p.config.Client.StorageV1().StorageClasses().Get(ctx, claim.Class, metav1.GetOptions{})
		if err == nil {
			found = trimAs[*topology.Class](live)
		} else if !apierrors.IsNotFound(err) {
			return nil, err
		}
	}
	if found == nil {
		found = &topology.Class{Name: claim.Class, Immediate: claim.SelectedNode == ""}
	}
	return p.withParameters(*found, parameters), nil
}

func (p *Provisioner) withParameters(class topology.Class, parameters map[string]string) *topology.Class {
	merged := map[string]string{}
	maps.Copy(merged, class.Parameters)
	maps.Copy(merged, parameters)
	class.Driver, class.Parameters = p.config.Driver, merged
	return &class
}

// snapshotSources finds the disks behind the VolumeSnapshots that a decision depends on, if the request lacks them.
func (p *Provisioner) snapshotSources(ctx context.Context, request placement.Request) (map[types.NamespacedName]string, error) {
	var keys []types.NamespacedName
	p.config.Cluster.View(func(snapshot *topology.Snapshot) { keys = placement.Snapshots(snapshot, request) })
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
			return nil, fmt.Errorf("reading snapshot %s: %w", key, err)
		}
	}
	return sources, nil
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
