package policy_test

import (
	"fmt"

	"github.com/csi-zonekeeper/csi-zonekeeper/topology"
	"github.com/csi-zonekeeper/csi-zonekeeper/topology/policy"
)

func ExampleOf() {
	class := &topology.Class{
		Name:        "gp3",
		Parameters:  map[string]string{policy.PlacementKey: "off"},
		Annotations: map[string]string{policy.PlacementKey: "pin", policy.ZonesKey: "two"},
	}
	classPolicy, err := policy.Of(class, policy.PlacementAudit)
	fmt.Println(classPolicy.Placement)
	fmt.Println(err)
	// Output:
	// pin
	// StorageClass "gp3": zonekeeper/zones: unknown value "two", use one of auto, single, multi
}

func ExampleProfile_Reach() {
	gce := policy.ProfileOf("pd.csi.storage.gke.io")
	fmt.Println(gce.Reach(policy.ZonesAuto, map[string]string{"type": "pd-ssd"}))
	fmt.Println(gce.Reach(policy.ZonesAuto, map[string]string{"replication-type": "regional-pd"}))
	// Output:
	// single
	// multi
}
