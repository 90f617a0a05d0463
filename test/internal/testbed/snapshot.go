package testbed

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/yaml"

	"github.com/csi-zonekeeper/csi-zonekeeper/test/internal/proc"
)

const snapshotGroup = "snapshot.storage.k8s.io"

// The snapshot API's resources, for World.Dynamic.
var (
	VolumeSnapshots        = schema.GroupVersionResource{Group: snapshotGroup, Version: "v1", Resource: "volumesnapshots"}
	VolumeSnapshotContents = VolumeSnapshots.GroupVersion().WithResource("volumesnapshotcontents")
	VolumeSnapshotClasses  = VolumeSnapshots.GroupVersion().WithResource("volumesnapshotclasses")
)

// EnableSnapshots starts csi-snapshotter in every controller pod, also in later ones, and creates a VolumeSnapshotClass
// named SnapshotClass. The first call on a control plane installs the CRDs and starts the snapshot-controller.
func (w *World) EnableSnapshots() {
	w.t.Helper()
	if w.snapshots {
		return
	}
	w.cluster.snapshotsOnce.Do(func() {
		w.cluster.snapshotsErr = errors.New("another world could not start the snapshot-controller")
		w.defineSnapshots()
		w.startSnapshotController()
		w.cluster.snapshotsErr = nil
	})
	w.Must(w.cluster.snapshotsErr)
	w.snapshots = true
	w.Create(snapshotObject("VolumeSnapshotClass", "", w.SnapshotClass(), map[string]any{"driver": w.Driver, "deletionPolicy": "Delete"}))
	for _, c := range w.Controllers {
		c.Snapshotter = c.newCSISidecar("csi-snapshotter")
		if c.started {
			w.Must(c.Snapshotter.Start())
		}
	}
}

// SnapshotClass names the driver's only VolumeSnapshotClass. It is not marked as the default.
func (w *World) SnapshotClass() string { return w.Name("snapshots") }

// Snapshot creates a VolumeSnapshot of a claim, and waits until it is ready.
func (w *World) Snapshot(name, claim string) {
	w.t.Helper()
	w.EnableSnapshots()
	w.WaitBound(claim)
	w.Create(snapshotObject("VolumeSnapshot", w.Namespace, name, map[string]any{"spec": map[string]any{
		"volumeSnapshotClassName": w.SnapshotClass(), "source": map[string]any{"persistentVolumeClaimName": claim},
	}}))
	w.Eventually("snapshot "+name+" is ready", func() error {
		snapshot, err := w.Dynamic.Resource(VolumeSnapshots).Namespace(w.Namespace).Get(w.ctx, name, metav1.GetOptions{})
		if err != nil {
			return err
		}
		if ready, _, _ := unstructured.NestedBool(snapshot.Object, "status", "readyToUse"); !ready {
			return fmt.Errorf("its status is %v", snapshot.Object["status"])
		}
		return nil
	})
}

// Restore builds a claim that is filled from a snapshot.
func (w *World) Restore(name string, class *storagev1.StorageClass, snapshot string) *corev1.PersistentVolumeClaim {
	claim := w.Claim(name, class)
	claim.Spec.DataSource = &corev1.TypedLocalObjectReference{APIGroup: new(snapshotGroup), Kind: "VolumeSnapshot", Name: snapshot}
	return claim
}

func snapshotObject(kind, namespace, name string, fields map[string]any) *unstructured.Unstructured {
	object := &unstructured.Unstructured{Object: fields}
	object.SetGroupVersionKind(VolumeSnapshots.GroupVersion().WithKind(kind))
	object.SetNamespace(namespace)
	object.SetName(name)
	return object
}

func (w *World) defineSnapshots() {
	ctx := context.WithoutCancel(w.ctx)
	dir, err := w.bed.Tools.SnapshotCRDs(ctx)
	w.Must(err)
	for _, resource := range []schema.GroupVersionResource{VolumeSnapshotClasses, VolumeSnapshotContents, VolumeSnapshots} {
		data, err := os.ReadFile(filepath.Join(dir, snapshotGroup+"_"+resource.Resource+".yaml"))
		w.Must(err)
		definition := &unstructured.Unstructured{}
		w.Must(yaml.Unmarshal(data, definition))
		// Not World.Create: the definitions outlive the world.
		_, err = w.clientFor(definition).Create(ctx, definition, metav1.CreateOptions{})
		w.Must(err)
		w.Eventually(resource.Resource+" are served", func() error {
			_, err := w.Dynamic.Resource(resource).List(ctx, metav1.ListOptions{})
			return err
		})
	}
}

func (w *World) startSnapshotController() {
	const name = "snapshot-controller"
	args := []string{"--kubeconfig=" + w.Plane.Kubeconfig, "--v=2"}
	if !w.options.Exclusive { // it serves every world
		args = append(args, "--kube-api-qps=200", "--kube-api-burst=400")
	}
	w.cluster.snapshotController = proc.New(proc.Spec{
		Name: name, Path: w.Program(name), Args: args, LogPath: filepath.Join(w.cluster.dir, name+".log"), Supervised: true,
	})
	w.Must(w.cluster.snapshotController.Start())
}

// snapshotReferences lists the world's VolumeSnapshots and their contents.
func (w *World) snapshotReferences() []reference {
	if !w.snapshots {
		return nil
	}
	var references []reference
	snapshots, err := w.Dynamic.Resource(VolumeSnapshots).Namespace(w.Namespace).List(w.ctx, metav1.ListOptions{})
	w.Must(err)
	for _, snapshot := range snapshots.Items {
		references = append(references, reference{VolumeSnapshots, w.Namespace, snapshot.GetName()})
	}
	contents, err := w.Dynamic.Resource(VolumeSnapshotContents).List(w.ctx, metav1.ListOptions{})
	w.Must(err)
	for _, content := range contents.Items {
		if driver, _, _ := unstructured.NestedString(content.Object, "spec", "driver"); driver == w.Driver {
			references = append(references, reference{VolumeSnapshotContents, "", content.GetName()})
		}
	}
	return references
}
