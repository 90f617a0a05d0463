package provision_test

import (
	"context"
	"fmt"

	"github.com/container-storage-interface/spec/lib/go/csi"
	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes/fake"
	"k8s.io/client-go/tools/record"
	"k8s.io/klog/v2"

	"github.com/csi-zonekeeper/csi-zonekeeper/sidecar/cluster"
	"github.com/csi-zonekeeper/csi-zonekeeper/sidecar/observe"
	"github.com/csi-zonekeeper/csi-zonekeeper/sidecar/provision"
	"github.com/csi-zonekeeper/csi-zonekeeper/topology/policy"
)

// A PVC asks for zone b, so the driver is offered no other.
func ExampleProvisioner_CreateVolume() {
	const driver = "ebs.csi.aws.com"
	client := fake.NewSimpleClientset(
		&v1.Node{ObjectMeta: metav1.ObjectMeta{Name: "node-1", Labels: map[string]string{v1.LabelTopologyZone: "b"}}},
		&storagev1.StorageClass{ObjectMeta: metav1.ObjectMeta{Name: "gp3"}, Provisioner: driver},
		&v1.PersistentVolumeClaim{
			ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "data", UID: "1234", Annotations: map[string]string{"zonekeeper/zone": "b"}},
			Spec:       v1.PersistentVolumeClaimSpec{StorageClassName: new("gp3")},
		})
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	cache := cluster.New(client)
	go cache.Run(ctx)
	cache.WaitSynced(ctx)
	provisioner := provision.New(provision.Config{
		Client: client, Cluster: cache, Driver: driver, Topology: true, DefaultPlacement: policy.PlacementPin,
		Events: observe.NewEvents(klog.Logger{}, &record.FakeRecorder{}), Metrics: observe.NewMetrics(driver),
	})
	go provisioner.Run(ctx)

	request := &csi.CreateVolumeRequest{Name: "pvc-1234", AccessibilityRequirements: &csi.TopologyRequirement{Requisite: []*csi.Topology{
		{Segments: map[string]string{v1.LabelTopologyZone: "a"}}, {Segments: map[string]string{v1.LabelTopologyZone: "b"}},
	}}}
	err := provisioner.CreateVolume(ctx, request, func(_ context.Context, request *csi.CreateVolumeRequest) (*csi.CreateVolumeResponse, error) {
		for _, term := range request.GetAccessibilityRequirements().GetRequisite() {
			fmt.Println(term.GetSegments())
		}
		return &csi.CreateVolumeResponse{}, nil
	})
	fmt.Println(err)
	// Output:
	// map[topology.kubernetes.io/zone:b]
	// <nil>
}
