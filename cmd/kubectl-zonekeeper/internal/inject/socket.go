package inject

import (
	"errors"
	"fmt"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"
)

const (
	// defaultAddress is what a stock sidecar dials without --csi-address.
	defaultAddress = "/run/csi/socket"
	// maxSocketPath is Linux's limit.
	maxSocketPath = 107
)

var networkAddress = regexp.MustCompile(`^[^/]*:`)

// socket names a socket in terms that all containers of a pod share, wherever they mount it.
type socket struct {
	volume, file string
}

func (s socket) String() string { return s.volume + "/" + s.file }

// socketPath returns the file in an address. Drivers read unix://csi/csi.sock as /csi/csi.sock.
func socketPath(address, workingDir string) (string, error) {
	file := address
	if scheme, rest, ok := strings.Cut(address, ":"); ok && strings.EqualFold(scheme, "unix") {
		file = rest
	}
	if networkAddress.MatchString(file) || strings.Trim(file, "/.") == "" || strings.HasPrefix(file, "@") {
		return "", fmt.Errorf("%q is not the path of a Unix socket", address)
	}
	if path.IsAbs(file) {
		return path.Clean(file), nil
	}
	return path.Join("/", workingDir, file), nil
}

// socketAt resolves an address as the container sees it.
func (c *container) socketAt(address string) (socket, error) {
	file, err := socketPath(address, c.WorkingDir)
	if err != nil {
		return socket{}, err
	}
	m, inside, ok := c.mountOf(file)
	switch {
	case !ok:
		return socket{}, fmt.Errorf("%s is on none of its volumes", file)
	case m.SubPathExpr != "":
		return socket{}, fmt.Errorf("%s is mounted with subPathExpr, which is known only at run time", file)
	}
	return socket{m.Volume, path.Join(m.SubPath, inside)}, nil
}

// socketOf resolves the value of a flag.
func (c *container) socketOf(flag string) (socket, error) {
	address, known := c.flagValue(flag, defaultAddress)
	if !known {
		return socket{}, fmt.Errorf("the manifest does not show the value of --%s=%s", flag, address)
	}
	return c.socketAt(address)
}

// pathTo returns the path under which the container reaches a socket.
func (c *container) pathTo(s socket) (string, error) {
	for _, m := range c.Mounts {
		inside := strings.TrimPrefix(path.Join("/", s.file), path.Join("/", m.SubPath))
		file := path.Join("/", m.Path, inside)
		if reached, err := c.socketAt(file); err != nil || reached != s {
			continue
		}
		if len(file) > maxSocketPath {
			return "", fmt.Errorf("%s is longer than the %d bytes of a socket's path: mount the volume at a shorter one", file, maxSocketPath)
		}
		return file, nil
	}
	return "", fmt.Errorf("none of its mounts would show %s: mount the socket's directory", s)
}

// groupBySocket tells which clients dial which socket.
func groupBySocket(clients []*container, addresses map[string]string) (map[socket][]*container, error) {
	groups := map[socket][]*container{}
	for _, c := range clients {
		s, err := c.socketOf(addressFlag)
		if address, given := addresses[c.Name]; given {
			s, err = c.socketAt(address)
		}
		if err != nil {
			return nil, fmt.Errorf("container %q: %w; give its socket with --address %[1]s=PATH, or leave it alone with --role %[1]s=none", c.Name, err)
		}
		groups[s] = append(groups[s], c)
	}
	return groups, nil
}

// matches reports whether --socket, given or not, allows s.
func (s socket) matches(choice string) bool {
	return choice == "" || choice == s.volume || choice == s.String()
}

// chooseSocket returns the one socket to stand in front of. It does not guess which of several is a disk driver's.
func chooseSocket(groups map[socket][]*container, choice string) (socket, error) {
	var fitting []socket
	var choices strings.Builder
	for _, s := range slices.SortedFunc(maps.Keys(groups), func(a, b socket) int { return strings.Compare(a.String(), b.String()) }) {
		fmt.Fprintf(&choices, "\n  --socket %s  (dialled by %s)", s, names(groups[s]))
		if s.matches(choice) {
			fitting = append(fitting, s)
		}
	}
	switch len(fitting) {
	case 0:
		return socket{}, fmt.Errorf("no stock sidecar dials --socket %s; choose from:%s", choice, &choices)
	case 1:
		return fitting[0], nil
	}
	return socket{}, errors.New("the stock sidecars dial different sockets; choose the disk driver's:" + choices.String())
}

// proxySocket returns a socket beside the driver's, which some drivers unlink at start.
func (w *workload) proxySocket(driver socket) socket {
	name := "zonekeeper.sock"
	if !w.ownsVolume(driver.volume) || path.Base(driver.file) == name {
		// The pods of other workloads may see the same directory.
		name = "zonekeeper-" + w.Name() + ".sock"
	}
	return socket{driver.volume, path.Join(path.Dir(driver.file), name)}
}

// driverOf returns the container that most likely serves a socket, or nil if the pod has none.
func (w *workload) driverOf(s socket) *container {
	var driver *container
	for _, c := range w.containers {
		if c.role == noRole && c.mounts(s.volume) && !c.bystander() && (driver == nil || !driver.declaresEndpoint() && c.declaresEndpoint()) {
			driver = c
		}
	}
	return driver
}
