// Package diagnose finds why pods do not run and what the next failure will cost, and words it for an operator.
//
// The decisions are those of package topology and the packages below it. Like them, it does no I/O.
package diagnose

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	coordinationv1 "k8s.io/api/coordination/v1"
	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"

	"github.com/csi-zonekeeper/csi-zonekeeper/cmd/kubectl-zonekeeper/internal/inventory"
	"github.com/csi-zonekeeper/csi-zonekeeper/topology"
	"github.com/csi-zonekeeper/csi-zonekeeper/topology/evacuation"
)

// Cluster is an inventory, indexed. It serves one question, from one goroutine.
type Cluster struct {
	inventory *inventory.Inventory
	snapshot  *topology.Snapshot
	// flags make a suggested command reach the same cluster.
	flags []string

	// The API objects, for what the snapshot leaves out.
	nodes   map[string]*v1.Node
	pods    map[types.NamespacedName]*v1.Pod
	claims  map[types.NamespacedName]*v1.PersistentVolumeClaim
	volumes map[string]*v1.PersistentVolume
	drivers map[string]*storagev1.CSIDriver
	leases  map[types.NamespacedName]*coordinationv1.Lease

	workloads map[ref]*workload
	// seen holds the namespaces of which some pod or claim is known.
	seen      map[string]bool
	sidecars  sidecars
	attachers []*v1.Pod

	// What the diagnosis has asked for and not found in the input.
	needed                   map[inventory.Kind]bool
	neededNamespaces, cutOut map[string]bool
	misses                   int

	zonalDrivers  map[string]bool
	zonesByDriver map[string]driverZones
	nodeZones     map[string]string
	volumeZones   map[*topology.Volume][]string
	// labelValues holds the values that nodes have for each label.
	labelValues map[string]map[string]bool
	// reached holds the nodes that match each volume affinity, of which a cluster has few.
	reached   map[string][]*topology.Node
	forecasts map[string]evacuation.Plan
}

// New indexes an inventory. The flags, already quoted, are added to every suggested command.
func New(inv *inventory.Inventory, flags ...string) *Cluster {
	objects := make([]runtime.Object, len(inv.Objects))
	for i, object := range inv.Objects {
		objects[i] = object
	}
	c := &Cluster{
		inventory:        inv,
		snapshot:         topology.NewSnapshot(objects...),
		flags:            flags,
		nodes:            byName[*v1.Node](inv),
		pods:             byKey[*v1.Pod](inv),
		claims:           byKey[*v1.PersistentVolumeClaim](inv),
		volumes:          byName[*v1.PersistentVolume](inv),
		drivers:          byName[*storagev1.CSIDriver](inv),
		leases:           byKey[*coordinationv1.Lease](inv),
		seen:             map[string]bool{},
		needed:           map[inventory.Kind]bool{},
		neededNamespaces: map[string]bool{},
		cutOut:           map[string]bool{},
		zonalDrivers:     map[string]bool{},
		zonesByDriver:    map[string]driverZones{},
		volumeZones:      map[*topology.Volume][]string{},
		reached:          map[string][]*topology.Node{},
		forecasts:        map[string]evacuation.Plan{},
	}
	for key := range c.pods {
		c.seen[key.Namespace] = true
	}
	for key := range c.claims {
		c.seen[key.Namespace] = true
	}
	if !inv.Has(inventory.Attachment) {
		c.inferAttachments()
	}
	c.indexNodes()
	c.indexWorkloads()
	c.findSidecars()
	return c
}

// Snapshot returns the view of the cluster that the decisions take.
func (c *Cluster) Snapshot() *topology.Snapshot { return c.snapshot }

func byName[T inventory.Object](inv *inventory.Inventory) map[string]T {
	objects := map[string]T{}
	for object := range inventory.All[T](inv) {
		objects[object.GetName()] = object
	}
	return objects
}

func byKey[T inventory.Object](inv *inventory.Inventory) map[types.NamespacedName]T {
	objects := map[types.NamespacedName]T{}
	for object := range inventory.All[T](inv) {
		objects[keyOf(object)] = object
	}
	return objects
}

func keyOf(object metav1.Object) types.NamespacedName {
	return types.NamespacedName{Namespace: object.GetNamespace(), Name: object.GetName()}
}

const csiVolumePrefix = "kubernetes.io/csi/"

// inferAttachments makes do with the nodes' status, which shows finished attachments and no errors.
func (c *Cluster) inferAttachments() {
	for _, node := range c.nodes {
		for _, attached := range node.Status.VolumesAttached {
			driver, handle, _ := strings.Cut(strings.TrimPrefix(string(attached.Name), csiVolumePrefix), "^")
			if volumes := c.snapshot.VolumesOf(topology.Disk{Driver: driver, Handle: handle}); len(volumes) > 0 {
				c.snapshot.Put(topology.Trim(&storagev1.VolumeAttachment{
					ObjectMeta: metav1.ObjectMeta{Name: node.Name + "/" + volumes[0].Name},
					Spec: storagev1.VolumeAttachmentSpec{
						Attacher: driver, NodeName: node.Name, Source: storagev1.VolumeAttachmentSource{PersistentVolumeName: &volumes[0].Name},
					},
					Status: storagev1.VolumeAttachmentStatus{Attached: true},
				}))
			}
		}
	}
}

// mounted reports whether a node's kubelet last said that it uses a disk.
func (c *Cluster) mounted(node string, disk topology.Disk) bool {
	raw := c.nodes[node]
	return raw != nil && slices.Contains(raw.Status.VolumesInUse, v1.UniqueVolumeName(csiVolumePrefix+disk.Driver+"^"+disk.Handle))
}

// attachable reports whether a driver's volumes get VolumeAttachments.
func (c *Cluster) attachable(driver string) bool {
	object := c.drivers[driver]
	return driver != "" && (object == nil || object.Spec.AttachRequired == nil || *object.Spec.AttachRequired)
}

func usesDisks(pod *topology.Pod) bool { return len(pod.Claims)+len(pod.InlineDisks) > 0 }

// volumesOf returns those of a pod's PersistentVolumes that exist.
func (c *Cluster) volumesOf(pod *topology.Pod) []*topology.Volume {
	var volumes []*topology.Volume
	for _, claim := range c.snapshot.ClaimsOf(pod) {
		if volume := c.snapshot.Volume(claim.Volume); volume != nil {
			volumes = append(volumes, volume)
		}
	}
	return volumes
}

// usersOf returns the pods that name a volume's claim and have not finished.
func (c *Cluster) usersOf(volume *topology.Volume) []*topology.Pod {
	claim := c.snapshot.Claim(volume.Claim)
	if claim == nil || claim.Volume != volume.Name {
		return nil
	}
	return slices.DeleteFunc(sortedPods(c.snapshot.PodsUsing(claim)), func(p *topology.Pod) bool { return p.Finished })
}

func sortedPods(pods []*topology.Pod) []*topology.Pod {
	return slices.SortedFunc(slices.Values(pods), func(a, b *topology.Pod) int {
		return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
	})
}

func sortedAttachments(attachments []*topology.Attachment) []*topology.Attachment {
	return slices.SortedFunc(slices.Values(attachments), func(a, b *topology.Attachment) int {
		return cmp.Or(cmp.Compare(a.Node, b.Node), cmp.Compare(a.Volume, b.Volume), cmp.Compare(a.Name, b.Name))
	})
}

func sortedKeys[V any](entries map[string]V) []string { return slices.Sorted(maps.Keys(entries)) }

func podRef(pod *topology.Pod) ref          { return ref{"pod", pod.Namespace, pod.Name} }
func claimRef(claim *topology.Claim) ref    { return ref{"pvc", claim.Namespace, claim.Name} }
func volumeRef(volume *topology.Volume) ref { return ref{kind: "pv", name: volume.Name} }
func nodeRef(name string) ref               { return ref{kind: "node", name: name} }
func classRef(name string) ref              { return ref{kind: "sc", name: name} }

func podName(pod *topology.Pod) string    { return pod.Name }
func podKey(pod *topology.Pod) string     { return pod.Key().String() }
func nodeName(node *topology.Node) string { return node.Name }

// diskName calls a volume by its claim, which is the name that people know.
func diskName(volume *topology.Volume) string {
	if volume.Claim.Name == "" {
		return "PV " + volume.Name
	}
	return "claim " + volume.Claim.Name
}

func affecting(findings []Finding, pods ...*topology.Pod) []Finding {
	for i := range findings {
		findings[i].Pods = slices.Concat(findings[i].Pods, each(pods, podKey))
	}
	return findings
}
