package main

import (
	"fmt"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
)

const (
	mockDriver    = "sim.csi.example.com"
	mockNamespace = "shop"
)

// mockCluster computes each object from its number, so that a cluster of any size costs the benchmark no memory.
// Its nodes have no addresses. Pod i uses PVC i, if there is one.
type mockCluster struct {
	nodes int
	// The pods come in this order: running with a disk, Pending with a disk because the nodes are full, Pending with a
	// PVC that has no disk yet, and running without a disk.
	attached, pending, fresh, plain int
	// padding is the size of an annotation on each pod.
	padding   int
	placement string
	// zoneDown makes every node of zone-a not Ready and out of service.
	zoneDown bool
}

// mockKind is how the mock API lists a resource.
type mockKind struct {
	list  runtime.Object
	count int
	item  func(int) runtime.Object
}

func (c *mockCluster) kind(resource string) mockKind {
	disks := c.attached + c.pending
	return map[string]mockKind{
		"nodes":                  {&corev1.NodeList{}, c.nodes, c.node},
		"csinodes":               {&storagev1.CSINodeList{}, c.nodes, c.csiNode},
		"pods":                   {&corev1.PodList{}, disks + c.fresh + c.plain, c.pod},
		"persistentvolumeclaims": {&corev1.PersistentVolumeClaimList{}, disks + c.fresh, c.claim},
		"persistentvolumes":      {&corev1.PersistentVolumeList{}, disks, c.volume},
		"volumeattachments":      {&storagev1.VolumeAttachmentList{}, c.attached, c.attachment},
		"storageclasses":         {&storagev1.StorageClassList{}, 1, c.class},
		"statefulsets":           {&appsv1.StatefulSetList{}, disks, c.statefulSet},
		"namespaces":             {list: &corev1.NamespaceList{}},
	}[resource]
}

func zoneOf(i int) string { return fmt.Sprintf("zone-%c", 'a'+i%3) }

func uidOf(kind rune, i int) types.UID {
	return types.UID(fmt.Sprintf("%08x-0000-4000-8000-%012x", kind, i))
}

func volumeName(i int) string { return "pvc-" + string(uidOf('c', i)) }

func metaOf(name string, kind rune, i int) metav1.ObjectMeta {
	return metav1.ObjectMeta{
		Name: fmt.Sprint(name, "-", i), UID: uidOf(kind, i), ResourceVersion: "5", CreationTimestamp: metav1.Unix(1700000000, 0),
	}
}

func resources(cpu, memory string) corev1.ResourceList {
	return corev1.ResourceList{corev1.ResourceCPU: resource.MustParse(cpu), corev1.ResourceMemory: resource.MustParse(memory)}
}

func (c *mockCluster) node(i int) runtime.Object {
	node := &corev1.Node{ObjectMeta: metaOf("node", 'n', i), Status: corev1.NodeStatus{
		Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}}, Allocatable: resources("16", "64Gi"),
	}}
	node.Labels = map[string]string{corev1.LabelHostname: node.Name, corev1.LabelTopologyZone: zoneOf(i), corev1.LabelOSStable: "linux"}
	if c.zoneDown && i%3 == 0 {
		node.Status.Conditions[0].Status = corev1.ConditionUnknown
		node.Spec.Taints = []corev1.Taint{{Key: corev1.TaintNodeOutOfService, Effect: corev1.TaintEffectNoSchedule}}
	}
	return node
}

func (c *mockCluster) csiNode(i int) runtime.Object {
	driver := storagev1.CSINodeDriver{Name: mockDriver, NodeID: fmt.Sprint("node-", i), TopologyKeys: []string{corev1.LabelTopologyZone}}
	return &storagev1.CSINode{ObjectMeta: metaOf("node", 'r', i), Spec: storagev1.CSINodeSpec{Drivers: []storagev1.CSINodeDriver{driver}}}
}

func (c *mockCluster) pod(i int) runtime.Object {
	app := fmt.Sprint("checkout-service-", i/10)
	pod := &corev1.Pod{ObjectMeta: metaOf(app+"-7d9f8b6c5d", 'p', i)}
	pod.Namespace = mockNamespace
	pod.OwnerReferences = []metav1.OwnerReference{
		{APIVersion: "apps/v1", Kind: "ReplicaSet", Name: app + "-7d9f8b6c5d", UID: uidOf('o', i/10), Controller: new(true)},
	}
	pod.Labels = map[string]string{
		"app.kubernetes.io/name": app, "app.kubernetes.io/instance": app, "app.kubernetes.io/component": "server", "pod-template-hash": app,
		"app.kubernetes.io/version": "1.2.3", "app.kubernetes.io/managed-by": "Helm", "helm.sh/chart": "service-1.2.3",
	}
	pod.Annotations = map[string]string{"example.com/config": string(make([]byte, c.padding))}
	pod.Spec.NodeSelector = map[string]string{corev1.LabelOSStable: "linux"}
	for _, key := range []string{corev1.TaintNodeNotReady, corev1.TaintNodeUnreachable} {
		pod.Spec.Tolerations = append(pod.Spec.Tolerations, corev1.Toleration{
			Key: key, Operator: corev1.TolerationOpExists, Effect: corev1.TaintEffectNoExecute, TolerationSeconds: new(int64(300)),
		})
	}
	withClaims, cpu := c.attached+c.pending+c.fresh, "8"
	if i < c.attached || i >= withClaims {
		pod.Spec.NodeName, cpu = fmt.Sprint("node-", i%c.nodes), "500m"
	}
	if i < withClaims {
		claim := &corev1.PersistentVolumeClaimVolumeSource{ClaimName: fmt.Sprint("data-", i)}
		pod.Spec.Volumes = []corev1.Volume{{Name: "data", VolumeSource: corev1.VolumeSource{PersistentVolumeClaim: claim}}}
	}
	pod.Spec.Containers = []corev1.Container{{Name: "app", Resources: corev1.ResourceRequirements{Requests: resources(cpu, "1Gi")}}}
	return pod
}

// statefulSet owns no pod, and is there to be cached.
func (c *mockCluster) statefulSet(i int) runtime.Object {
	set := &appsv1.StatefulSet{ObjectMeta: metaOf("database", 's', i)}
	pod, _ := c.pod(i).(*corev1.Pod)
	set.Namespace, set.Spec.Template = mockNamespace, corev1.PodTemplateSpec{ObjectMeta: pod.ObjectMeta, Spec: pod.Spec}
	return set
}

func (c *mockCluster) claim(i int) runtime.Object {
	claim := &corev1.PersistentVolumeClaim{ObjectMeta: metaOf("data", 'c', i)}
	claim.Namespace, claim.Spec.StorageClassName = mockNamespace, new("disk")
	if i < c.attached+c.pending {
		claim.Spec.VolumeName = volumeName(i)
	}
	return claim
}

func (c *mockCluster) volume(i int) runtime.Object {
	inZone := corev1.NodeSelectorRequirement{
		Key: corev1.LabelTopologyZone, Operator: corev1.NodeSelectorOpIn, Values: []string{zoneOf(i % c.nodes)},
	}
	volume := &corev1.PersistentVolume{ObjectMeta: metaOf("", 'v', i), Spec: corev1.PersistentVolumeSpec{
		StorageClassName: "disk", AccessModes: []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce},
		ClaimRef: &corev1.ObjectReference{Namespace: mockNamespace, Name: fmt.Sprint("data-", i)},
		NodeAffinity: &corev1.VolumeNodeAffinity{Required: &corev1.NodeSelector{
			NodeSelectorTerms: []corev1.NodeSelectorTerm{{MatchExpressions: []corev1.NodeSelectorRequirement{inZone}}},
		}},
	}}
	volume.Name, volume.Spec.CSI = volumeName(i), &corev1.CSIPersistentVolumeSource{Driver: mockDriver, VolumeHandle: fmt.Sprint("disk-", i)}
	return volume
}

func (c *mockCluster) attachment(i int) runtime.Object {
	return &storagev1.VolumeAttachment{
		ObjectMeta: metaOf("csi", 'a', i), Status: storagev1.VolumeAttachmentStatus{Attached: true},
		Spec: storagev1.VolumeAttachmentSpec{
			Attacher: mockDriver, NodeName: fmt.Sprint("node-", i%c.nodes),
			Source: storagev1.VolumeAttachmentSource{PersistentVolumeName: new(volumeName(i))},
		},
	}
}

// class binds Immediate, which is the API's default.
func (c *mockCluster) class(int) runtime.Object {
	class := &storagev1.StorageClass{ObjectMeta: metav1.ObjectMeta{Name: "disk"}, Provisioner: mockDriver}
	if c.placement != "" {
		class.Annotations = map[string]string{"zonekeeper/placement": c.placement}
	}
	return class
}
