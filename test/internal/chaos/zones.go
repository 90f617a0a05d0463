package chaos

import (
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/csi-zonekeeper/csi-zonekeeper/test/internal/testbed"
)

// zone is the index of a zone in a comparison, and of the one workload that runs there. The scheduler chooses other
// nodes in each world, so a fault strikes "the zone's host": whichever node has that workload's pod.
type zone int

const (
	// The workload in pinnedZone names its node. Those from firstAutoZone on have opted in to unattended failover.
	pinnedZone    zone = 0
	firstAutoZone zone = 3
	comparedZones      = 5

	autoClass = "auto"
)

func (z zone) String() string { return zoneName(int(z)) }

// pod is the target of whatever deletes the workload's pod, or needs it left alone.
func (z zone) pod() string { return z.String() + "'s pod" }

func (z zone) node(i int) string { return fmt.Sprintf("%c%d", 'a'+int(z), 1+i) }

func (z zone) workload(serial, claims int, deployment bool) workload {
	w := workload{name: fmt.Sprint(z, "-", serial), class: delayedClass, zone: z.String(), claims: claims, deployment: deployment}
	if z == pinnedZone {
		w.node, w.deployment = z.node(0), false
	}
	if z >= firstAutoZone {
		w.class = autoClass
	}
	return w
}

// zoneOf takes the name of a pod or the handle of a disk, which both start with their zone.
func zoneOf(name string) zone { return zone(strings.TrimPrefix(name, "zone-")[0] - 'a') }

func (s *scriptwriter) zone() zone { return zone(s.IntN(comparedZones)) }

// movableZone is one whose workload can run while its host is down.
func (s *scriptwriter) movableZone() zone { return zone(1 + s.IntN(comparedZones-1)) }

// autoZone is most often one that has opted in. In the others nothing at all may move a pod.
func (s *scriptwriter) autoZone() zone { return max(s.movableZone(), s.movableZone()) }

func (a *arena) nodesIn(z zone) []*testbed.Node {
	nodes := make([]*testbed.Node, nodesPerZone)
	for i := range nodes {
		nodes[i] = a.Node(z.node(i))
	}
	return nodes
}

// host returns the zone's first node if the workload's pod has none.
func (a *arena) host(z zone) *testbed.Node {
	for _, pod := range a.Pods() {
		if pod.Labels["app"] == a.workloads[z].name && pod.Spec.NodeName != "" && pod.DeletionTimestamp == nil {
			return a.Node(pod.Spec.NodeName)
		}
	}
	return a.Node(z.node(0))
}

// serving tells for each zone whether its workload has a pod that writes to all its disks. The cloud is the judge:
// a pod can be Ready on a disk that is gone, and not Ready while it works.
func (a *arena) serving() (up [comparedZones]bool) {
	claims, err := a.Client.CoreV1().PersistentVolumeClaims(a.Namespace).List(a.t.Context(), metav1.ListOptions{})
	a.Must(err)
	byVolume, writers := map[string][]string{}, map[string][]string{}
	for _, disk := range a.Cloud.Disks() {
		byVolume[disk.Name] = append(byVolume[disk.Name], disk.Writers...)
	}
	for _, claim := range claims.Items {
		writers[claim.Name] = byVolume[claim.Spec.VolumeName]
	}
	for _, pod := range a.Pods() {
		z := zoneOf(pod.Name)
		lacks := func(claim string) bool { return !slices.Contains(writers[claim], pod.Spec.NodeName) }
		if w := a.workloads[z]; pod.Labels["app"] == w.name && pod.DeletionTimestamp == nil && !slices.ContainsFunc(w.claimNames(), lacks) {
			up[z] = true
		}
	}
	return up
}

// describe lists what one needs to see why a zone's workload is down.
func (a *arena) describe(z zone) string {
	var text strings.Builder
	for _, pod := range a.Pods() {
		if zoneOf(pod.Name) == z {
			fmt.Fprintf(&text, "pod %s on %q is %s, terminating=%t\n", pod.Name, pod.Spec.NodeName, pod.Status.Phase, pod.DeletionTimestamp != nil)
		}
	}
	for _, node := range a.nodesIn(z) {
		n := node.Get()
		fmt.Fprintf(&text, "node %s has taints %v, volumesAttached %v, volumesInUse %v\n", n.Name, n.Spec.Taints, n.Status.VolumesAttached, n.Status.VolumesInUse)
	}
	for _, disk := range a.Cloud.Disks() {
		if zoneOf(disk.Handle) != z {
			continue
		}
		fmt.Fprintf(&text, "disk %s is attached to %v and written from %v\n", disk.Handle, disk.AttachedTo, disk.Writers)
		for _, va := range a.Attachments() {
			if *va.Spec.Source.PersistentVolumeName == disk.Name {
				fmt.Fprintf(&text, "  its VolumeAttachment on %s: deleting=%t, %s\n", va.Spec.NodeName, va.DeletionTimestamp != nil, &va.Status)
			}
		}
	}
	return text.String()
}

func cordon(node *testbed.Node) (uncordon func()) {
	node.Update(func(n *corev1.Node) { n.Spec.Unschedulable = true })
	return func() { node.Update(func(n *corev1.Node) { n.Spec.Unschedulable = false }) }
}
