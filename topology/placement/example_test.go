package placement_test

import (
	"fmt"

	"github.com/container-storage-interface/spec/lib/go/csi"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/csi-zonekeeper/csi-zonekeeper/topology"
	"github.com/csi-zonekeeper/csi-zonekeeper/topology/placement"
)

func ExampleDecide() {
	inZone := func(zone string) map[string]string { return map[string]string{v1.LabelTopologyZone: zone} }
	snapshot := topology.NewSnapshot(
		&v1.Node{ObjectMeta: metav1.ObjectMeta{Name: "node-1", Labels: inZone("eu-west-1a")}},
		&v1.Node{ObjectMeta: metav1.ObjectMeta{Name: "node-4", Labels: inZone("eu-west-1b")}},
	)
	offered := []*csi.Topology{{Segments: inZone("eu-west-1a")}, {Segments: inZone("eu-west-1b")}}

	decision := placement.Decide(snapshot, placement.Request{
		Claim:     &topology.Claim{Namespace: "shop", Name: "data-db-0", SelectedNode: "node-4"},
		Class:     &topology.Class{Name: "gp3", Driver: "ebs.csi.aws.com"},
		Preferred: placement.Terms(offered),
	})
	narrowed := decision.Narrow(&csi.TopologyRequirement{Requisite: offered, Preferred: offered})

	fmt.Printf("%s: %s\n", decision.Place(), decision.Why)
	fmt.Println(placement.Describe(placement.Terms(narrowed.GetRequisite())))
	// Output:
	// zone eu-west-1b: node node-4 is there
	// topology.kubernetes.io/zone=eu-west-1b
}
