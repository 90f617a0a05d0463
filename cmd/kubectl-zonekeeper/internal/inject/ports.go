package inject

import (
	"fmt"
	"regexp"
	"strconv"

	"sigs.k8s.io/kustomize/kyaml/yaml"

	"github.com/csi-zonekeeper/csi-zonekeeper/cmd/kubectl-zonekeeper/internal/manifest"
)

// firstPort lies below the ranges of node ports and ephemeral ports, and away from those of CSI drivers.
const firstPort = 28471

const (
	healthFlag = "health-endpoint"
	httpFlag   = "http-endpoint"
)

var number = regexp.MustCompile(`\d+`)

// ports is a set of ports that may be in use.
type ports map[uint16]bool

// takenPorts counts every number in the pod's containers, since many ports appear only in a flag or a
// variable. On the host's network, the stream's other pods that use it count too.
func takenPorts(w *workload, all []*workload) ports {
	taken := ports{}
	for _, other := range all {
		if other.Node == w.Node || other.pod.HostNetwork && w.pod.HostNetwork {
			taken.collect(manifest.Get(other.spec, "containers"))
			taken.collect(manifest.Get(other.spec, "initContainers"))
		}
	}
	return taken
}

func (p ports) collect(n *yaml.Node) {
	if n == nil {
		return
	}
	for _, digits := range number.FindAllString(n.Value, -1) {
		if port, err := strconv.ParseUint(digits, 10, 16); err == nil {
			p[uint16(port)] = true
		}
	}
	for _, child := range n.Content {
		p.collect(child)
	}
}

// choose returns the ports for health and for metrics.
func (p ports) choose(o *options) (health, http uint16, err error) {
	for _, chosen := range []uint16{o.healthPort, o.httpPort} {
		if chosen != 0 && p[chosen] {
			return 0, 0, fmt.Errorf("another container seems to use port %d: choose another with --health-port or --http-port", chosen)
		}
		p[chosen] = true
	}
	take := func(port uint16) uint16 {
		if port == 0 {
			for port = firstPort; port != 0 && p[port]; {
				port++
			}
			p[port] = true
		}
		return port
	}
	return take(o.healthPort), take(o.httpPort), nil
}
