// Package csisocket reads the addresses that CSI drivers and sidecars give their sockets.
package csisocket

import (
	"fmt"
	"path"
	"regexp"
	"strings"
)

// maxPath is Linux's limit, whichever system reads the address.
const maxPath = 107

var networkAddress = regexp.MustCompile(`^[a-zA-Z][a-zA-Z0-9+.-]*:/|^[^/]*:[0-9]+$`)

// Path returns the file that a CSI address names: a path, or one after unix:, unix:/ or unix://.
func Path(address string) (string, error) {
	file := address
	if scheme, rest, _ := strings.Cut(address, ":"); strings.EqualFold(scheme, "unix") {
		file = rest
	} else if networkAddress.MatchString(address) {
		return "", fmt.Errorf("%q is not a Unix socket: give a path such as /csi/csi.sock", address)
	}
	if file == "" || strings.HasSuffix(file, "/") || strings.ContainsRune(file, 0) {
		return "", fmt.Errorf("%q names no file: give a path such as /csi/csi.sock", address)
	}
	// Cleaning also turns Cinder's unix://csi/csi.sock into /csi/csi.sock, as that driver does.
	file = path.Clean(file)
	if strings.HasPrefix(file, "@") {
		return "", fmt.Errorf("%q is an abstract socket, which is open to every user: give a path such as /csi/csi.sock", address)
	}
	if len(file) > maxPath {
		return "", fmt.Errorf("%q is longer than the %d bytes that a socket's path can have: choose a shorter one", address, maxPath)
	}
	return file, nil
}
