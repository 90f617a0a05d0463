package inject

import (
	"path"
	"regexp"
	"slices"
	"strings"
)

// role is what a container is to the driver. Those with a role go through the proxy.
type role string

const (
	provisioner  role = "provisioner"
	attacher     role = "attacher"
	otherSidecar role = "sidecar"
	// noRole includes the liveness probe: through the proxy, a fault of ours would restart the driver.
	noRole role = "none"
)

var (
	roleWord      = regexp.MustCompile(`provisioner|attacher|resizer|snapshotter|health-monitor-controller|volume-?modifier`)
	bystanderWord = regexp.MustCompile(`liveness|registrar|rbac-proxy`)
)

// guessRole trusts no name alone: drivers are called csi-provisioner, and mirrors rename images.
func guessRole(c *container) role {
	if c.Name == sidecarName || c.bystander() {
		return noRole
	}
	_, _, mountsDefault := c.mountOf(defaultAddress)
	if c.findFlag(addressFlag) == nil && (c.declaresEndpoint() || !mountsDefault && !strings.Contains(c.imageName(), "csi-")) {
		return noRole
	}
	word := roleWord.FindString(c.imageName())
	if word == "" && (mountsDefault || c.findFlag(addressFlag) != nil) && !c.declaresEndpointFlag() {
		word = roleWord.FindString(c.Name + " " + strings.Join(c.Command, " "))
	}
	switch role(word) {
	case "":
		return noRole
	case provisioner, attacher:
		return role(word)
	default:
		return otherSidecar
	}
}

// bystander reports whether a container may share the socket without being the driver or a client to proxy.
func (c *container) bystander() bool { return bystanderWord.MatchString(c.imageName() + " " + c.Name) }

// declaresEndpoint reports whether a container is told where to serve, as drivers are.
func (c *container) declaresEndpoint() bool {
	_, inEnvironment := c.environment()["CSI_ENDPOINT"]
	return inEnvironment || c.declaresEndpointFlag()
}

func (c *container) declaresEndpointFlag() bool {
	return slices.ContainsFunc([]string{"endpoint", "csi-endpoint"}, func(name string) bool { return c.findFlag(name) != nil })
}

// imageName returns the last part of the image, with its tag.
func (c *container) imageName() string {
	name, _, _ := strings.Cut(c.Image, "@")
	return strings.ToLower(path.Base(name))
}

// assignRoles returns the containers that are clients of a driver.
func (w *workload) assignRoles(chosen map[string]string) []*container {
	var clients []*container
	for _, c := range w.containers {
		if c.role = guessRole(c); chosen[c.Name] != "" && c.Name != sidecarName {
			c.role = role(chosen[c.Name])
		}
		if c.role != noRole {
			clients = append(clients, c)
		}
	}
	return clients
}

func hasRole(containers []*container, r role) bool {
	return slices.ContainsFunc(containers, func(c *container) bool { return c.role == r })
}

func names(containers []*container) string {
	var all []string
	for _, c := range containers {
		all = append(all, c.Name)
	}
	return strings.Join(all, ", ")
}
