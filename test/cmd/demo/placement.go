package main

import (
	"fmt"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"

	"github.com/csi-zonekeeper/csi-zonekeeper/test/internal/testbed"
)

const zoneBoundPods = 12

// showPlacement returns how many pods run.
func (d demo) showPlacement(prefix string, parameters ...string) int {
	fmt.Printf("Creating %d pods, each of which must run in one zone and has a new PVC.\n\n", zoneBoundPods)
	classes := []*storagev1.StorageClass{
		d.Class(prefix+"-delayed", testbed.WaitForConsumer, parameters...),
		d.Class(prefix+"-immediate", testbed.Immediate, parameters...),
	}
	d.Create(classes[0], classes[1])
	classOf := func(i int) *storagev1.StorageClass { return classes[i*len(classes)/zoneBoundPods] }
	pods := make([]*corev1.Pod, zoneBoundPods)
	for i := range pods {
		// A name that ended in "-1" would be spread over the zones like a StatefulSet's, in step with the pods.
		letter := string(rune('a' + i%3))
		name := fmt.Sprintf("%s-%s%d", prefix, letter, i/3+1)
		pods[i] = d.Pod(name, name)
		pods[i].Spec.NodeSelector = testbed.InZone(d.Zone(letter))
		d.Create(d.Claim(name, classOf(i)), pods[i])
	}

	const row = "  %-10s %-21s %-14s %-14s %s\n"
	fmt.Printf(row, "POD", "BINDING MODE", "POD ZONE", "DISK ZONE", "STATE")
	running := 0
	for i, pod := range pods {
		podZone, diskZone := pod.Spec.NodeSelector[corev1.LabelTopologyZone], d.DiskOf(pod.Name).Zones[0]
		state := "Running"
		if podZone == diskZone {
			d.WaitRunning(pod.Name)
			running++
		} else {
			state = string(d.GetPod(pod.Name).Status.Phase) + ": its disk is in another zone"
		}
		fmt.Printf(row, pod.Name, *classOf(i).VolumeBindingMode, podZone, diskZone, state)
	}
	return running
}
