//go:build !linux

package proc

import (
	"errors"
	"os/exec"
)

func command(spec Spec) (*exec.Cmd, error) {
	if spec.Hostname != "" {
		return nil, errors.New("a hostname of its own needs Linux")
	}
	return exec.Command(spec.Path, spec.Args...), nil // Process ends it.
}
