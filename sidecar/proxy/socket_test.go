package proxy

import (
	"net"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
)

func TestListenTakesOverOnlyADeadSocket(t *testing.T) {
	folder := socketFolder(t)
	socket, file := filepath.Join(folder, "socket"), filepath.Join(folder, "file")
	if err := os.WriteFile(file, []byte("data"), 0o600); err != nil {
		t.Fatal(err)
	}
	first := must(net.ListenUnix("unix", &net.UnixAddr{Name: socket}))
	first.SetUnlinkOnClose(false)

	for path, want := range map[string]string{
		socket: "another process listens", file: "is not a socket", filepath.Join(folder, "no", "socket"): "folder exists",
	} {
		if _, err := Listen(t.Context(), path); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: %v, want %q", path, err, want)
		}
	}
	if string(must(os.ReadFile(file))) != "data" {
		t.Error("the file was changed")
	}

	_ = first.Close()
	second := must(Listen(t.Context(), socket))
	defer func() { _ = second.Close() }()
	if mode := must(os.Stat(socket)).Mode().Perm(); mode != 0o600 {
		t.Errorf("mode = %o, want 600", mode)
	}
}

func TestMatchOwner(t *testing.T) {
	folder := socketFolder(t)
	ours, driver := filepath.Join(folder, "ours"), filepath.Join(folder, "driver")
	listener := must(Listen(t.Context(), ours))
	defer func() { _ = listener.Close() }()
	if err := matchOwner(ours, driver); err == nil {
		t.Error("no error without the driver's socket")
	}
	if err := os.WriteFile(driver, nil, 0o777); err != nil {
		t.Fatal(err)
	}
	// Only root can give a file away. For anyone else, the driver has our own user.
	want := os.Geteuid()
	if os.Chown(driver, 1000, -1) == nil {
		want = 1000
	}
	if err := matchOwner(ours, driver); err != nil {
		t.Fatal(err)
	}
	info := must(os.Stat(ours))
	if owner := int(info.Sys().(*syscall.Stat_t).Uid); owner != want || info.Mode().Perm() != 0o600 {
		t.Errorf("owner = %d and mode = %o, want %d and 600", owner, info.Mode().Perm(), want)
	}
}
