package main

import (
	"fmt"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"

	"github.com/csi-zonekeeper/csi-zonekeeper/test/internal/testbed"
)

const zoneBoundPods = 12

// showPlacement returns how many pods run.
func (d *demo) showPlacement(prefix string, parameters ...string) int {
	fmt.Printf("Creating %d pods, each bound to a zone and with a new disk.\n\n", zoneBoundPods)
	classes := []*storagev1.StorageClass{
		d.Class(prefix+"-delayed", testbed.WaitForConsumer, parameters...),
		d.Class(prefix+"-immediate", testbed.Immediate, parameters...),
	}
	d.Create(classes[0], classes[1])
	classOf := func(i int) *storagev1.StorageClass { return classes[i*len(classes)/zoneBoundPods] }
	pods := make([]*corev1.Pod, zoneBoundPods)
	for i := range pods {
		name := fmt.Sprintf("%s-%d", prefix, i+1)
		pods[i] = d.Pod(name, name)
		pods[i].Spec.NodeSelector = testbed.InZone(fmt.Sprintf("zone-%c", 'a'+i%3))
		d.Create(d.Claim(name, classOf(i)), pods[i])
	}

	const row = "  %-10s %-21s %-9s %-10s %s\n"
	fmt.Printf(row, "POD", "BINDING MODE", "POD ZONE", "DISK ZONE", "STATE")
	running := 0
	for i, pod := range pods {
		podZone, diskZone := pod.Spec.NodeSelector[corev1.LabelTopologyZone], d.DiskOf(pod.Name).Zones[0]
		state := "Running"
		if podZone == diskZone {
			d.WaitRunning(pod.Name)
			running++
		} else {
			d.WaitEvent(pod.Name, "FailedScheduling", "affinity")
			state = string(d.GetPod(pod.Name).Status.Phase) + ": no node can reach its disk"
		}
		fmt.Printf(row, pod.Name, *classOf(i).VolumeBindingMode, podZone, diskZone, state)
	}
	return running
}
