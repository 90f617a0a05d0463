package proxy

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"syscall"
	"time"
)

// socketMode admits only our own user: whoever can connect can delete every disk.
const socketMode = 0o600

// Listen opens a Unix socket for our own user alone, in place of one that a dead process left behind.
func Listen(ctx context.Context, path string) (net.Listener, error) {
	if err := removeStale(ctx, path); err != nil {
		return nil, err
	}
	config := net.ListenConfig{Control: func(_, _ string, raw syscall.RawConn) error {
		// Linux creates the file with this mode, so it is never open to others. Elsewhere the Chmod below must do.
		return raw.Control(func(fd uintptr) { _ = syscall.Fchmod(int(fd), socketMode) })
	}}
	listener, err := config.Listen(ctx, "unix", path)
	if err != nil {
		return nil, fmt.Errorf("%w: check that the folder exists and that user %d may write to it", err, os.Getuid())
	}
	if err := os.Chmod(path, socketMode); err != nil {
		return nil, errors.Join(err, listener.Close())
	}
	return listener, nil
}

// matchOwner gives our socket to the user who owns the driver's. The CSI sidecars could dial that one, so they can then
// dial ours, also where only their images say which user they are. It stays closed to every other user and group.
func matchOwner(path, driverPath string) error {
	driver, err := os.Stat(driverPath)
	if err != nil {
		return err
	}
	// A root driver says nothing about who the CSI sidecars are, so then the socket stays with the user that we were given.
	owner := int(driver.Sys().(*syscall.Stat_t).Uid)
	if owner == 0 || owner == os.Geteuid() {
		return nil
	}
	if err := os.Lchown(path, owner, -1); err != nil {
		return fmt.Errorf("%w: if the CSI sidecars cannot dial it, run this container as user %d, who owns the driver's socket", err, owner)
	}
	return nil
}

func removeStale(ctx context.Context, path string) error {
	info, err := os.Lstat(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil
	case err != nil:
		return err
	case info.Mode().Type() != fs.ModeSocket:
		return fmt.Errorf("%s exists and is not a socket: choose another path", path)
	}
	conn, err := (&net.Dialer{Timeout: time.Second}).DialContext(ctx, "unix", path)
	if err == nil {
		return errors.Join(fmt.Errorf("another process listens on %s: choose another path", path), conn.Close())
	}
	if !errors.Is(err, syscall.ECONNREFUSED) {
		return fmt.Errorf("cannot tell whether %s is in use: %w", path, err)
	}
	return os.Remove(path)
}
