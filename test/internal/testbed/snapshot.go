package testbed

import (
	"fmt"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"
)

const snapshotGroup = "snapshot.storage.k8s.io"

// With no schema and no status subresource, the objects can be written as the snapshot controller leaves them.
const snapshotDefinition = `
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: %[1]s.snapshot.storage.k8s.io
  annotations: {api-approved.kubernetes.io: "unapproved, for tests"}
spec:
  group: snapshot.storage.k8s.io
  names: {plural: %[1]s, kind: %[2]s}
  scope: %[3]s
  versions:
    - {name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}
`

const volumeSnapshot = `
apiVersion: snapshot.storage.k8s.io/v1
kind: VolumeSnapshot
metadata: {namespace: %q, name: %q}
spec: {source: {persistentVolumeClaimName: %q}}
status: {boundVolumeSnapshotContentName: %q, readyToUse: true, restoreSize: 1Gi}
`

const volumeSnapshotContent = `
apiVersion: snapshot.storage.k8s.io/v1
kind: VolumeSnapshotContent
metadata: {name: %q}
spec:
  driver: %q
  deletionPolicy: Delete
  source: {volumeHandle: %q}
  volumeSnapshotRef: {namespace: %q, name: %q, uid: %q}
status: {snapshotHandle: %q, readyToUse: true}
`

// Snapshot takes a snapshot of a claim's disk, and stores it as a ready VolumeSnapshot.
func (w *World) Snapshot(name, claim string) {
	w.t.Helper()
	w.defineSnapshotKind("volumesnapshots", "VolumeSnapshot", "Namespaced")
	w.defineSnapshotKind("volumesnapshotcontents", "VolumeSnapshotContent", "Cluster")
	disk := w.DiskOf(claim)
	handle, err := w.Cloud.TakeSnapshot(name, disk.Handle)
	w.Must(err)
	snapshot := w.parse(volumeSnapshot, w.Namespace, name, claim, w.Name(name))
	w.Create(snapshot)
	w.Create(w.parse(volumeSnapshotContent, w.Name(name), w.Driver, disk.Handle, w.Namespace, name, snapshot.GetUID(), handle))
}

// Restore builds a claim that is filled from a snapshot.
func (w *World) Restore(name string, class *storagev1.StorageClass, snapshot string) *corev1.PersistentVolumeClaim {
	claim := w.Claim(name, class)
	claim.Spec.DataSource = &corev1.TypedLocalObjectReference{APIGroup: new(snapshotGroup), Kind: "VolumeSnapshot", Name: snapshot}
	return claim
}

func (w *World) defineSnapshotKind(plural, kind, scope string) {
	definition := w.parse(snapshotDefinition, plural, kind, scope)
	if _, err := w.clientFor(definition).Create(w.ctx, definition, metav1.CreateOptions{}); !apierrors.IsAlreadyExists(err) {
		w.Must(err)
	}
	w.Eventually(plural+" are served", func() error {
		return w.Client.Discovery().RESTClient().Get().AbsPath("/apis", snapshotGroup, "v1", plural).Do(w.ctx).Error()
	})
}

func (w *World) parse(format string, args ...any) *unstructured.Unstructured {
	object := &unstructured.Unstructured{}
	w.Must(yaml.Unmarshal(fmt.Appendf(nil, format, args...), object))
	return object
}
