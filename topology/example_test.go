package topology_test

import (
	"fmt"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/csi-zonekeeper/csi-zonekeeper/topology"
)

func ExampleFit_Obstacles() {
	snapshot := topology.NewSnapshot(&v1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: "node-1", Labels: map[string]string{v1.LabelTopologyZone: "eu-west-1a"}},
		Spec:       v1.NodeSpec{Unschedulable: true},
		Status:     v1.NodeStatus{Conditions: []v1.NodeCondition{{Type: v1.NodeReady, Status: v1.ConditionTrue}}},
	})
	pod := topology.NewPod(&v1.Pod{Spec: v1.PodSpec{NodeSelector: map[string]string{v1.LabelTopologyZone: "eu-west-1b"}}})

	for _, obstacle := range snapshot.WhatIf().Fit(pod).Obstacles(snapshot.Node("node-1")) {
		fmt.Println(obstacle)
	}
	// Output:
	// cordoned
	// nodeSelector does not match
}
