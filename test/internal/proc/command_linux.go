package proc

import (
	"os"
	"os/exec"
	"syscall"
)

func command(spec Spec) (*exec.Cmd, error) {
	// A process group of its own keeps Ctrl-C from the child, so that the parent can stop things in order.
	attr := &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
	path, args := spec.Path, spec.Args
	if spec.Hostname != "" {
		path, args = "/bin/sh", append([]string{"-c", `hostname "$0" && exec "$@"`, spec.Hostname, spec.Path}, args...)
		attr.Cloneflags |= syscall.CLONE_NEWUTS
	}
	if spec.PrivateNetwork {
		attr.Cloneflags |= syscall.CLONE_NEWNET
	}
	if attr.Cloneflags != 0 && os.Geteuid() != 0 {
		attr.Cloneflags |= syscall.CLONE_NEWUSER
		attr.UidMappings = []syscall.SysProcIDMap{{HostID: os.Geteuid(), Size: 1}}
		attr.GidMappings = []syscall.SysProcIDMap{{HostID: os.Getegid(), Size: 1}}
	}
	cmd := exec.Command(path, args...) // Process ends it.
	cmd.SysProcAttr = attr
	return cmd, nil
}
