package main

import (
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/csi-zonekeeper/csi-zonekeeper/test/internal/testbed"
)

// databasePool is the label and the taint of two nodes that only the databases use.
const databasePool = "example.com/database"

func (d *demo) addDatabaseNodes() {
	for _, name := range []string{"a2", "a3"} {
		d.AddNode(testbed.NodeSpec{
			Name: name, Zone: "zone-a",
			Labels: map[string]string{databasePool: "true"},
			Taints: []corev1.Taint{{Key: databasePool, Effect: corev1.TaintEffectNoSchedule}},
		})
	}
}

// showFailover returns the time from the taint until the database runs again.
func (d *demo) showFailover(name string) time.Duration {
	class := d.Class(name, testbed.WaitForConsumer)
	class.AllowedTopologies = []corev1.TopologySelectorTerm{{
		MatchLabelExpressions: []corev1.TopologySelectorLabelRequirement{{Key: d.ZoneKey, Values: []string{"zone-a"}}},
	}}
	set := d.StatefulSet(name, 1, class)
	set.Spec.Template.Spec.NodeSelector = map[string]string{databasePool: "true"}
	set.Spec.Template.Spec.Tolerations = []corev1.Toleration{{Key: databasePool, Operator: corev1.TolerationOpExists}}
	d.Create(class, set)
	pod := d.WaitRunning(name + "-0")
	dead := d.Node(pod.Spec.NodeName)

	fmt.Printf("\nThe database %s runs on node %s, which now loses power.\n", pod.Name, dead.Name)
	if d.quick {
		dead.Kill()
	} else {
		fmt.Println("Waiting for Kubernetes to notice, which the sidecar does not speed up...")
		dead.PowerOff()
		noticed := d.Time("the node is not Ready", func() bool { return dead.HasTaint(corev1.TaintNodeUnreachable) })
		fmt.Printf("The node is NotReady after %.0f s.\n", noticed.Seconds())
	}
	fmt.Println()

	fenced := time.Now()
	log := func(format string, args ...any) {
		fmt.Printf("  %5.1f s  %s\n", time.Since(fenced).Seconds(), fmt.Sprintf(format, args...))
	}
	dead.Fence(corev1.TaintEffectNoExecute)
	log("%s gets the out-of-service taint", dead.Name)
	d.Time("the disk is detached", func() bool { return len(dead.Attachments()) == 0 })
	log("the disk is detached")
	d.Time("the database runs again", func() bool {
		pod = d.GetPod(name + "-0")
		return testbed.IsRunning(pod) && pod.Spec.NodeName != dead.Name
	})
	recovery := time.Since(fenced)
	log("%s runs on %s", pod.Name, pod.Spec.NodeName)

	dead.PowerOn()
	dead.Unfence()
	d.Delete(set)
	return recovery
}
