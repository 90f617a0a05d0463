// Package controller finds each CSI driver's controller pods, and csi-zonekeeper among them. It says whether calls
// really pass through csi-zonekeeper, and whether the controller outlives a node. It does no I/O.
package controller

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/ptr"

	"github.com/csi-zonekeeper/csi-zonekeeper/cmd/kubectl-zonekeeper/internal/cluster"
	"github.com/csi-zonekeeper/csi-zonekeeper/cmd/kubectl-zonekeeper/internal/csipod"
	"github.com/csi-zonekeeper/csi-zonekeeper/cmd/kubectl-zonekeeper/internal/inventory"
	"github.com/csi-zonekeeper/csi-zonekeeper/internal/config"
	"github.com/csi-zonekeeper/csi-zonekeeper/topology"
)

// leaseSlack is how old a renewal may look before its Lease counts as lapsed. It is generous, since clocks differ.
const leaseSlack = 2 * time.Minute

// Controllers is what shows of the CSI drivers' controllers in one inventory.
type Controllers struct {
	inventory *inventory.Inventory
	snapshot  *topology.Snapshot
	// attaches has every known driver, and whether its volumes are attached.
	attaches map[string]bool
	// workloads groups the replicas, so that what is known of one holds for its siblings.
	workloads []*workload
	leases    []*coordinationv1.Lease
	// images holds the drivers whose node plugin runs an image.
	images map[string]sets.Set[string]
	// visible is whether a controller pod would show if there were one.
	visible bool
	drivers map[string]*Driver

	// nodeLeases holds when each node's Lease was last written, by the clock whose present is leaseClock.
	nodeLeases map[string]time.Time
	leaseClock time.Time
	nodeEvents map[string][]*v1.Event
}

type workload struct {
	replicas []*Replica
	// drivers is empty if nothing says which driver it serves.
	drivers []string
}

// New finds the controllers.
func New(view *cluster.View) *Controllers { return Find(view.Inventory, view.Snapshot()) }

// Find reads the controllers off an inventory and its snapshot.
func Find(inv *inventory.Inventory, snapshot *topology.Snapshot) *Controllers {
	cs := &Controllers{inventory: inv, snapshot: snapshot, images: map[string]sets.Set[string]{}, drivers: map[string]*Driver{}}
	cs.findDrivers()
	cs.findHeartbeats()
	for lease := range inventory.All[*coordinationv1.Lease](inv) {
		if lease.Namespace != v1.NamespaceNodeLease && ptr.Deref(lease.Spec.HolderIdentity, "") != "" {
			cs.leases = append(cs.leases, lease)
		}
	}
	byName := map[string]*workload{}
	for pod := range inventory.All[*v1.Pod](inv) {
		// Drivers run in namespaces that a dump of one application leaves out.
		cs.visible = cs.visible || pod.Namespace == metav1.NamespaceSystem
		if !inventory.MentionsCSI(pod) {
			continue
		}
		cs.noteNodePlugin(pod)
		if replica := newReplica(pod, snapshot); replica != nil {
			key := pod.Namespace + "/" + replica.Workload
			byName[key] = cmp.Or(byName[key], &workload{})
			byName[key].replicas = append(byName[key].replicas, replica)
		}
	}
	for _, key := range slices.Sorted(maps.Keys(byName)) {
		w := byName[key]
		slices.SortFunc(w.replicas, func(a, b *Replica) int { return cmp.Compare(a.Pod.Name, b.Pod.Name) })
		w.drivers = cs.identify(w)
		cs.workloads = append(cs.workloads, w)
	}
	cs.identifyTheLast()
	_, confined := inv.Confined[inventory.Pod]
	cs.visible = inv.Has(inventory.Pod) && !confined && (inv.Live || cs.visible || len(cs.workloads) > 0)
	return cs
}

func (cs *Controllers) findDrivers() {
	cs.attaches = map[string]bool{}
	for registration := range inventory.All[*storagev1.CSINode](cs.inventory) {
		for _, driver := range registration.Spec.Drivers {
			cs.attaches[driver.Name] = true
		}
	}
	for volume := range cs.snapshot.Volumes() {
		cs.attaches[volume.Driver] = true
	}
	for driver := range inventory.All[*storagev1.CSIDriver](cs.inventory) {
		cs.attaches[driver.Name] = ptr.Deref(driver.Spec.AttachRequired, true)
	}
	delete(cs.attaches, "")
}

// Names returns every driver that has a CSIDriver, a node or a PV, sorted.
func (cs *Controllers) Names() []string { return slices.Sorted(maps.Keys(cs.attaches)) }

// noteNodePlugin learns a driver's images from its node plugin, which keeps its socket in a folder named after the driver.
func (cs *Controllers) noteNodePlugin(pod *v1.Pod) {
	for _, volume := range pod.Spec.Volumes {
		if volume.HostPath == nil {
			continue
		}
		_, below, _ := strings.Cut(volume.HostPath.Path, "plugins/")
		driver, _, _ := strings.Cut(below, "/")
		if _, known := cs.attaches[driver]; !known {
			continue
		}
		for _, c := range pod.Spec.Containers {
			cs.images[c.Image] = sets.New(driver).Union(cs.images[c.Image])
		}
	}
}

// identify goes by the best evidence that there is. No API object ties a controller pod to its driver.
func (cs *Controllers) identify(w *workload) []string {
	for _, r := range w.replicas {
		if r.Sidecar != nil && len(r.Sidecar.Drivers) > 0 {
			return r.Sidecar.Drivers
		}
	}
	for _, serves := range []func(r *Replica, driver string) bool{
		func(r *Replica, driver string) bool { return !r.Pod.Spec.HostNetwork && cs.leads(r, driver) },
		func(r *Replica, driver string) bool { return r.mentions(driver) },
		func(r *Replica, driver string) bool { return cs.images[r.driverImage()].Has(driver) },
		cs.leads, // On the host's network a pod has its node's name, as other drivers' pods there do.
	} {
		if drivers := slices.DeleteFunc(cs.Names(), func(driver string) bool {
			return !slices.ContainsFunc(w.replicas, func(r *Replica) bool { return serves(r, driver) })
		}); len(drivers) > 0 {
			return drivers
		}
	}
	return nil
}

// leads reports whether a replica holds the driver's Lease of csi-zonekeeper, of csi-attacher or of csi-provisioner.
func (cs *Controllers) leads(r *Replica, driver string) bool {
	ours := config.LeaseName([]string{driver}, false)
	plain := strings.TrimPrefix(ours, csipod.ContainerName+"-")
	return slices.ContainsFunc(cs.leases, func(lease *coordinationv1.Lease) bool {
		return slices.Contains([]string{ours, "external-attacher-leader-" + plain, plain}, strings.ToLower(lease.Name)) && r.holds(lease)
	})
}

// identifyTheLast gives the nameless controllers to the one driver that has none, if there is just one.
func (cs *Controllers) identifyTheLast() {
	left := slices.DeleteFunc(cs.Names(), func(driver string) bool {
		return !cs.attaches[driver] || slices.ContainsFunc(cs.workloads, func(w *workload) bool {
			return slices.Contains(w.drivers, driver) && w.replicas[0].containers.Has(csipod.Attacher)
		})
	})
	for _, w := range cs.workloads {
		if first := w.replicas[0]; len(w.drivers) == 0 && len(left) == 1 && (first.Sidecar != nil || first.containers.Has(csipod.Attacher)) {
			w.drivers = left
		}
	}
}

// Any reports whether csi-zonekeeper can be seen to run, for any driver.
func (cs *Controllers) Any() bool {
	return slices.ContainsFunc(cs.leases, func(lease *coordinationv1.Lease) bool {
		return strings.HasPrefix(lease.Name, csipod.ContainerName+"-") && cs.held(lease)
	}) || slices.ContainsFunc(cs.workloads, func(w *workload) bool { return slices.ContainsFunc(w.replicas, (*Replica).SidecarRuns) })
}

func (cs *Controllers) held(lease *coordinationv1.Lease) bool {
	return lease.Spec.RenewTime != nil && cs.inventory.Now.Sub(lease.Spec.RenewTime.Time) < leaseSlack
}

// heldLease returns the Lease of that name, in any namespace, unless it has lapsed.
func (cs *Controllers) heldLease(name string) *coordinationv1.Lease {
	if i := slices.IndexFunc(cs.leases, func(l *coordinationv1.Lease) bool { return l.Name == name && cs.held(l) }); i >= 0 {
		return cs.leases[i]
	}
	return nil
}

// workloadOf names a pod's controller as kubectl takes it. A Deployment names its ReplicaSets after itself.
func workloadOf(pod *v1.Pod) string {
	owner := metav1.GetControllerOfNoCopy(pod)
	if owner == nil || owner.Kind == "Node" {
		return "pod/" + pod.Name
	}
	if name, hashed := strings.CutSuffix(owner.Name, "-"+pod.Labels[appsv1.DefaultDeploymentUniqueLabelKey]); hashed {
		return "deploy/" + name
	}
	return strings.Replace(strings.ToLower(owner.Kind), "statefulset", "sts", 1) + "/" + owner.Name
}
