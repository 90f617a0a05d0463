package cluster_test

import (
	"context"
	"fmt"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes/fake"

	"github.com/csi-zonekeeper/csi-zonekeeper/sidecar/cluster"
	"github.com/csi-zonekeeper/csi-zonekeeper/topology"
)

func Example() {
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	cache := cluster.New(fake.NewSimpleClientset(&v1.Node{ObjectMeta: metav1.ObjectMeta{Name: "node-1"}}))
	go cache.Run(ctx)

	if cache.WaitSynced(ctx) {
		cache.View(func(snapshot *topology.Snapshot) { fmt.Println(snapshot.Nodes()[0].Name) })
	}
	// Output: node-1
}
