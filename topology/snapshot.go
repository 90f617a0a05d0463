package topology

import (
	"iter"
	"maps"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
)

// Object is an API object cut down to what decisions read. It is never changed once made, so it may outlive the
// snapshot that it came from.
type Object interface {
	addTo(*Snapshot)
	removeFrom(*Snapshot)
}

// Trim cuts an API object down, and translates in-tree volumes and classes to CSI. It returns nil for a kind that no
// decision reads.
func Trim(object runtime.Object) Object {
	switch o := object.(type) {
	case *v1.Namespace:
		return &namespace{name: o.Name, labels: o.Labels}
	case *v1.Node:
		return newNode(o)
	case *storagev1.CSINode:
		return newCSINode(o)
	case *v1.Pod:
		return NewPod(o)
	case *storagev1.StorageClass:
		return newClass(o)
	case *v1.PersistentVolumeClaim:
		return newClaim(o)
	case *v1.PersistentVolume:
		return newVolume(o)
	case *storagev1.VolumeAttachment:
		return newAttachment(o)
	case *storagev1.CSIDriver:
		return newCSIDriver(o)
	case *storagev1.CSIStorageCapacity:
		return newCapacity(o)
	case *policyv1.PodDisruptionBudget:
		return newBudget(o)
	case *appsv1.StatefulSet:
		return newStatefulSet(o)
	}
	return nil
}

// Snapshot is an indexed view of a cluster. Any number of goroutines may read it while none writes. Slices that it
// returns are its own: do not change them, and copy them to keep them past the next write.
type Snapshot struct {
	namespaces   map[string]labels.Set
	nodes        []*Node // sorted by name
	nodesByName  map[string]*Node
	nodesByLabel map[string]map[string][]*Node // key, value: sorted by name
	csiNodes     map[string]*CSINode
	driverKeys   map[string]map[string]int // driver, topology key: how many nodes register it
	driverNodes  map[string]int
	classes      map[string]*Class

	claims               map[types.NamespacedName]*Claim
	claimsByUID          map[types.UID]*Claim
	claimsByPopulatorKey index[string, *Claim]
	volumes              map[string]*Volume
	volumesByDisk        index[Disk, *Volume]

	attachments         map[string]*Attachment
	attachmentsByNode   index[string, *Attachment]
	attachmentsByVolume index[string, *Attachment]
	inlineAttachments   index[Disk, *Attachment]

	pods        map[types.NamespacedName]*Pod
	podsByNode  index[string, *Pod]
	podsByClaim index[types.NamespacedName, *Pod]
	podsByLabel index[label, *Pod]
	// indexedKeys are the keys in podsByLabel. It is nil if that has all.
	indexedKeys sets.Set[string]
	// podsByAntiAffinity finds the pods whose anti-affinity may match a label. The zero label holds those that may match any.
	podsByAntiAffinity index[label, *Pod]
	loads              map[string]load

	statefulSets map[types.NamespacedName]*StatefulSet
	// budgets are by namespace.
	budgets           index[string, *Budget]
	reportsCapacity   map[string]bool
	capacities        map[types.NamespacedName]*capacity
	capacitiesByClass index[classOnNodes, *capacity]
}

// NewSnapshot returns a snapshot of the given API objects. Kinds that no decision reads are left out.
func NewSnapshot(objects ...runtime.Object) *Snapshot {
	s := &Snapshot{
		namespaces:   map[string]labels.Set{},
		nodesByName:  map[string]*Node{},
		nodesByLabel: map[string]map[string][]*Node{},
		csiNodes:     map[string]*CSINode{},
		driverKeys:   map[string]map[string]int{},
		driverNodes:  map[string]int{},
		classes:      map[string]*Class{},
		claims:       map[types.NamespacedName]*Claim{},
		claimsByUID:  map[types.UID]*Claim{},
		volumes:      map[string]*Volume{},
		attachments:  map[string]*Attachment{},
		pods:         map[types.NamespacedName]*Pod{},
		loads:        map[string]load{},

		statefulSets:    map[types.NamespacedName]*StatefulSet{},
		reportsCapacity: map[string]bool{},
		capacities:      map[types.NamespacedName]*capacity{},
	}
	for _, object := range objects {
		if trimmed := Trim(object); trimmed != nil {
			s.Put(trimmed)
		}
	}
	return s
}

// Put adds an object, in place of any of the same kind and name.
func (s *Snapshot) Put(object Object) {
	object.removeFrom(s)
	object.addTo(s)
}

// Remove drops the object of the same kind and name, if there is one.
func (s *Snapshot) Remove(object Object) { object.removeFrom(s) }

// Nodes returns every node, by name.
func (s *Snapshot) Nodes() []*Node { return s.nodes }

// Node returns the named node, or nil.
func (s *Snapshot) Node(name string) *Node { return s.nodesByName[name] }

// Class returns the named StorageClass, or nil.
func (s *Snapshot) Class(name string) *Class { return s.classes[name] }

// Classes yields every StorageClass, in no order.
func (s *Snapshot) Classes() iter.Seq[*Class] { return maps.Values(s.classes) }

// Claim returns the named claim, or nil.
func (s *Snapshot) Claim(key types.NamespacedName) *Claim { return s.claims[key] }

// ClaimByUID returns the claim with that UID, or nil.
func (s *Snapshot) ClaimByUID(uid types.UID) *Claim { return s.claimsByUID[uid] }

// Claims yields every claim, in no order.
func (s *Snapshot) Claims() iter.Seq[*Claim] { return maps.Values(s.claims) }

// ClaimCount returns how many claims there are.
func (s *Snapshot) ClaimCount() int { return len(s.claims) }

// ClaimsOf returns those of a pod's claims that exist.
func (s *Snapshot) ClaimsOf(pod *Pod) []*Claim {
	var claims []*Claim
	for _, name := range pod.Claims {
		if claim := s.claims[types.NamespacedName{Namespace: pod.Namespace, Name: name}]; claim != nil {
			claims = append(claims, claim)
		}
	}
	return claims
}

// Volume returns the named PersistentVolume, or nil.
func (s *Snapshot) Volume(name string) *Volume { return s.volumes[name] }

// Volumes yields every PersistentVolume, in no order.
func (s *Snapshot) Volumes() iter.Seq[*Volume] { return maps.Values(s.volumes) }

// VolumesOf returns the PersistentVolumes that name a disk. Nothing stops two from naming the same one.
func (s *Snapshot) VolumesOf(disk Disk) []*Volume { return s.volumesByDisk.get(disk.canonical()) }

// Attachment returns the named VolumeAttachment, or nil.
func (s *Snapshot) Attachment(name string) *Attachment { return s.attachments[name] }

// Attachments yields every VolumeAttachment, in no order.
func (s *Snapshot) Attachments() iter.Seq[*Attachment] { return maps.Values(s.attachments) }

// AttachmentsOn returns a node's VolumeAttachments, in no order. The Node itself need not exist.
func (s *Snapshot) AttachmentsOn(node string) []*Attachment { return s.attachmentsByNode.get(node) }

// AttachmentsOf returns a disk's VolumeAttachments, through any PersistentVolume or inline.
func (s *Snapshot) AttachmentsOf(disk Disk) []*Attachment {
	attachments := slices.Clone(s.inlineAttachments.get(disk.canonical()))
	for _, volume := range s.VolumesOf(disk) {
		attachments = append(attachments, s.attachmentsByVolume.get(volume.Name)...)
	}
	return attachments
}

// DiskOf returns an attachment's disk. It is zero if the PersistentVolume is unknown.
func (s *Snapshot) DiskOf(attachment *Attachment) Disk {
	if volume := s.volumes[attachment.Volume]; volume != nil {
		return volume.Disk
	}
	return attachment.Inline
}

// Pod returns the named pod, or nil.
func (s *Snapshot) Pod(key types.NamespacedName) *Pod { return s.pods[key] }

// PodsOn returns a node's pods, in no order. The empty name gives the pods that are not scheduled.
func (s *Snapshot) PodsOn(node string) []*Pod { return s.podsByNode.get(node) }

// PodsUsing returns the pods that name a claim, in no order.
func (s *Snapshot) PodsUsing(claim *Claim) []*Pod { return s.podsByClaim.get(claim.Key()) }

type label struct{ key, value string }

// namespace serves the namespaceSelector of pod affinity.
type namespace struct {
	name   string
	labels labels.Set
}

func (n *namespace) addTo(s *Snapshot)      { s.namespaces[n.name] = n.labels }
func (n *namespace) removeFrom(s *Snapshot) { delete(s.namespaces, n.name) }
