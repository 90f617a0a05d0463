package proxy

import (
	"net"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
)

func TestSocketPath(t *testing.T) {
	for address, want := range map[string]string{
		"/csi/csi.sock": "/csi/csi.sock", "unix:/csi/csi.sock": "/csi/csi.sock", "unix://csi/csi.sock": "/csi/csi.sock",
		"UNIX:///csi/csi.sock": "/csi/csi.sock", "csi.sock": "csi.sock", "unix:csi.sock": "csi.sock",
		"tcp://127.0.0.1:9000": "", "127.0.0.1:9000": "", ":9000": "", "[::1]:9000": "", "dns:///driver": "",
		"": "", "unix://": "", "/csi/": "", "@abstract": "", "unix:@abstract": "", "/" + strings.Repeat("x", 200): "",
	} {
		if got, err := SocketPath(address); got != want || (err == nil) != (want != "") {
			t.Errorf("%q gives %q, %v; want %q", address, got, err, want)
		}
	}
}

func FuzzSocketPath(f *testing.F) {
	f.Add("unix://csi/csi.sock")
	f.Add("./@x")
	f.Fuzz(func(t *testing.T, address string) {
		if path, err := SocketPath(address); err == nil && (path == "" || path[0] == '@' || path[0] == 0 || path != filepath.Clean(path)) {
			t.Errorf("%q gives %q, which is no plain file", address, path)
		}
	})
}

func TestListenTakesOverOnlyADeadSocket(t *testing.T) {
	folder := socketFolder(t)
	socket, file := filepath.Join(folder, "socket"), filepath.Join(folder, "file")
	if err := os.WriteFile(file, []byte("data"), 0o600); err != nil {
		t.Fatal(err)
	}
	first := must(net.ListenUnix("unix", &net.UnixAddr{Name: socket}))
	first.SetUnlinkOnClose(false)

	for path, want := range map[string]string{socket: "another process listens", file: "is not a socket", filepath.Join(folder, "no", "socket"): "folder exists"} {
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
	if err := MatchOwner(ours, driver); err == nil {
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
	if err := MatchOwner(ours, driver); err != nil {
		t.Fatal(err)
	}
	info := must(os.Stat(ours))
	if owner := int(info.Sys().(*syscall.Stat_t).Uid); owner != want || info.Mode().Perm() != 0o600 {
		t.Errorf("owner = %d and mode = %o, want %d and 600", owner, info.Mode().Perm(), want)
	}
}
