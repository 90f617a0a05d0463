package diagnose

import (
	"cmp"
	"regexp"
	"slices"
	"strings"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/csi-zonekeeper/csi-zonekeeper/cmd/kubectl-zonekeeper/internal/inventory"
	"github.com/csi-zonekeeper/csi-zonekeeper/topology"
	"github.com/csi-zonekeeper/csi-zonekeeper/topology/policy"
)

// sidecarName names the container, and starts the name of each Lease.
const sidecarName = "csi-zonekeeper"

// sidecars is what shows of csi-zonekeeper in a cluster.
type sidecars struct {
	running []sidecar
	// holders has the holder of each live Lease of ours.
	holders map[string]string
	// visible is whether a sidecar would show if there were one.
	visible bool
}

// sidecar is one running container.
type sidecar struct {
	pod *v1.Pod
	// drivers is empty for a proxy that asks its driver for the name.
	drivers          []string
	proxy            bool
	defaultPlacement policy.Placement
}

func (c *Cluster) findSidecars() {
	c.sidecars.holders = map[string]string{}
	for lease := range inventory.All[*coordinationv1.Lease](c.inventory) {
		if spec := lease.Spec; strings.HasPrefix(lease.Name, sidecarName+"-") && spec.HolderIdentity != nil && *spec.HolderIdentity != "" &&
			spec.RenewTime != nil && c.inventory.Now.Sub(spec.RenewTime.Time) < 2*time.Minute {
			c.sidecars.holders[lease.Name] = *spec.HolderIdentity
		}
	}
	for pod := range inventory.All[*v1.Pod](c.inventory) {
		for _, container := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
			switch {
			case container.Name == sidecarName && c.alive(pod):
				c.sidecars.running = append(c.sidecars.running, newSidecar(pod, slices.Concat(container.Command, container.Args)))
			case strings.Contains(container.Image, "csi-attacher"):
				c.attachers = append(c.attachers, pod)
			}
		}
	}
	// Drivers run in namespaces that a dump of one application leaves out.
	_, confined := c.inventory.Confined[inventory.Pod]
	c.sidecars.visible = c.inventory.Has(inventory.Pod) && !confined && (c.inventory.Live || c.seen[metav1.NamespaceSystem] || len(c.attachers) > 0)
}

func (c *Cluster) alive(pod *v1.Pod) bool {
	node := c.snapshot.Node(pod.Spec.NodeName)
	return pod.Status.Phase == v1.PodRunning && (node == nil || node.Ready)
}

func newSidecar(pod *v1.Pod, args []string) sidecar {
	s := sidecar{pod: pod, proxy: len(flagValues(args, "listen-address")) > 0}
	for _, names := range flagValues(args, "driver-name") {
		s.drivers = append(s.drivers, strings.Split(names, ",")...)
	}
	for _, value := range flagValues(args, "default-placement") {
		s.defaultPlacement, _ = policy.ParsePlacement(value) // With a bad value it would not be running.
	}
	return s
}

func flagValues(args []string, flag string) []string {
	var values []string
	for i, arg := range args {
		switch name, value, joined := strings.Cut(strings.TrimLeft(arg, "-"), "="); {
		case name != flag:
		case joined:
			values = append(values, value)
		case i+1 < len(args):
			values = append(values, args[i+1])
		}
	}
	return values
}

var notInLeaseName = regexp.MustCompile(`[^a-zA-Z0-9-]`)

func leaseName(driver string) string {
	return sidecarName + "-" + notInLeaseName.ReplaceAllString(driver, "-")
}

// serving returns the containers that may serve a driver. A proxy names none, unless its Lease does.
func (s sidecars) serving(driver string) []sidecar {
	return slices.DeleteFunc(slices.Clone(s.running), func(one sidecar) bool {
		if len(one.drivers) > 0 {
			return !slices.Contains(one.drivers, driver)
		}
		for lease, holder := range s.holders {
			if strings.HasPrefix(holder, one.pod.Name) && lease != leaseName(driver) {
				return true
			}
		}
		return false
	})
}

func (s sidecars) present(driver string) bool {
	return s.holders[leaseName(driver)] != "" || s.holders[leaseName("standalone-"+driver)] != "" || len(s.serving(driver)) > 0
}

// absent is true where there is certainly none.
func (s sidecars) absent(driver string) bool { return s.visible && !s.present(driver) }

// standalone is true where all that serve a driver are known to stand outside its calls.
func (s sidecars) standalone(driver string) bool {
	serving := s.serving(driver)
	return s.present(driver) && s.holders[leaseName(driver)] == "" && !slices.ContainsFunc(serving, isProxy)
}

func isProxy(one sidecar) bool { return one.proxy }

func (c *Cluster) policyOf(class *topology.Class) (policy.Policy, error) {
	var fallback policy.Placement
	for _, one := range c.sidecars.serving(class.Driver) {
		fallback = cmp.Or(fallback, one.defaultPlacement)
	}
	return policy.Of(class, fallback)
}

// attachersDown says so if attachers can be seen, and none of them runs.
func (c *Cluster) attachersDown() string {
	if len(c.attachers) == 0 || slices.ContainsFunc(c.attachers, c.alive) {
		return ""
	}
	return "No csi-attacher is running: " + list(each(c.attachers, func(pod *v1.Pod) string {
		if node := c.snapshot.Node(pod.Spec.NodeName); node != nil && !node.Ready {
			return "pod " + keyOf(pod).String() + " is on " + node.Name + ", which has been " + c.outage(node)
		}
		return "pod " + keyOf(pod).String() + " is " + string(pod.Status.Phase)
	})) + "."
}

// HasSidecar reports whether any csi-zonekeeper can be seen to run.
func (c *Cluster) HasSidecar() bool { return len(c.sidecars.running)+len(c.sidecars.holders) > 0 }
