package testbed

import (
	"context"
	"net"
	"net/url"
	"sync"

	"k8s.io/client-go/tools/clientcmd"
)

// Link carries csi-zonekeeper's connections to the API server, and nobody else's.
type Link struct {
	mu sync.Mutex
	up chan struct{} // closed while the link works
}

// SidecarLink puts a link between the API server and every csi-zonekeeper that starts from now on.
func (w *World) SidecarLink() *Link {
	w.t.Helper()
	api, err := url.Parse(w.Plane.Config.Host)
	w.Must(err)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	w.Must(err)
	ctx, cancel := context.WithCancel(w.ctx)
	w.t.Cleanup(func() {
		cancel()
		_ = listener.Close()
	})
	config, err := clientcmd.LoadFromFile(w.SidecarKubeconfig)
	w.Must(err)
	for _, cluster := range config.Clusters {
		cluster.Server = "https://" + listener.Addr().String()
	}
	w.Must(clientcmd.WriteToFile(*config, w.SidecarKubeconfig))

	l := &Link{up: make(chan struct{})}
	l.Restore()
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			go l.serve(ctx, client, api.Host)
		}
	}()
	return l
}

// Cut holds every byte back. As in a partition, no connection is refused or reset.
func (l *Link) Cut() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.works() {
		l.up = make(chan struct{})
	}
}

// Restore ends a Cut.
func (l *Link) Restore() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.works() {
		close(l.up)
	}
}

func (l *Link) works() bool {
	select {
	case <-l.up:
		return true
	default:
		return false
	}
}

func (l *Link) serve(ctx context.Context, client net.Conn, address string) {
	defer func() { _ = client.Close() }()
	server, err := new(net.Dialer).DialContext(ctx, "tcp", address)
	if err != nil {
		return
	}
	go l.relay(ctx, server, client)
	l.relay(ctx, client, server)
}

func (l *Link) relay(ctx context.Context, to, from net.Conn) {
	defer func() { _ = to.Close() }()
	for buffer := make([]byte, 32<<10); ; {
		n, readErr := from.Read(buffer)
		l.mu.Lock()
		up := l.up
		l.mu.Unlock()
		select {
		case <-up:
		case <-ctx.Done():
			return
		}
		if _, err := to.Write(buffer[:n]); err != nil || readErr != nil {
			return
		}
	}
}
