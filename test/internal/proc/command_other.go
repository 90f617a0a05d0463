//go:build !linux

package proc

import (
	"errors"
	"os/exec"
)

func command(spec Spec) (*exec.Cmd, error) {
	if spec.Hostname != "" || spec.PrivateNetwork {
		return nil, errors.New("a hostname or a network of its own needs Linux")
	}
	return exec.Command(spec.Path, spec.Args...), nil // Process ends it.
}
