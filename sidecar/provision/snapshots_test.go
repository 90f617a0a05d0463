package provision

import (
	"testing"

	"google.golang.org/grpc/codes"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	dynamicfake "k8s.io/client-go/dynamic/fake"
	"sigs.k8s.io/yaml"
)

// The snapshot was taken in zone c, and the provisioner prefers a.
func TestOnlyASnapshotThatIsNoBackupTiesItsRestore(t *testing.T) {
	for snapshotType, want := range map[string]string{"snapshot": "c", "backup": "a"} {
		const cinder = "cinder.csi.openstack.org"
		pinnedBy(t, cinder, func(r *rig) {
			var objects []runtime.Object
			for _, text := range []string{
				"kind: VolumeSnapshot, metadata: {namespace: default, name: nightly}, status: {boundVolumeSnapshotContentName: content}",
				"kind: VolumeSnapshotContent, metadata: {name: content}, spec: {volumeSnapshotClassName: class, source: {volumeHandle: source}}",
				"kind: VolumeSnapshotClass, metadata: {name: class}, parameters: {type: " + snapshotType + "}",
			} {
				object := &unstructured.Unstructured{}
				r.must(yaml.Unmarshal([]byte("{apiVersion: snapshot.storage.k8s.io/v1, "+text+"}"), object))
				objects = append(objects, object)
			}
			r.add(&v1.PersistentVolume{
				ObjectMeta: metav1.ObjectMeta{Name: "source", Labels: map[string]string{zoneKey: "c"}},
				Spec:       v1.PersistentVolumeSpec{PersistentVolumeSource: v1.PersistentVolumeSource{CSI: &v1.CSIPersistentVolumeSource{Driver: cinder, VolumeHandle: "source"}}},
			}, &v1.PersistentVolumeClaim{
				ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: "restore", UID: "uid-restore", ResourceVersion: "1"},
				Spec:       v1.PersistentVolumeClaimSpec{StorageClassName: new("disk"), DataSource: &v1.TypedLocalObjectReference{Kind: "VolumeSnapshot", Name: "nightly"}},
			})
			r.addPod("restore")
			p := r.startWith(r.client, func(c *Config) { c.Dynamic = dynamicfake.NewSimpleDynamicClient(runtime.NewScheme(), objects...) })

			r.expect(p, "restore", "abc", codes.OK, want, codes.OK)
		})
	}
}
