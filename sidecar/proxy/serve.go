package proxy

import (
	"context"
	"sync"
	"time"

	"google.golang.org/grpc/connectivity"
)

// drainTimeout fits in a pod's default grace period of 30 s.
const drainTimeout = 25 * time.Second

// Serve forwards the calls that come to a Unix socket until stop ends, and then lets those in flight finish.
//
// Each connection to the driver has a server of its own, so the callers lose theirs when we lose ours. The CSI sidecars
// then exit and give up their Leases, as they do without a proxy. Restarted, they wait for Probe before they stand again.
func Serve(stop context.Context, path string, config Config) error {
	drained, abort := context.WithCancel(context.WithoutCancel(stop))
	defer abort()
	var servers sync.WaitGroup
	defer func() {
		defer time.AfterFunc(drainTimeout, abort).Stop()
		servers.Wait()
	}()
	for stop.Err() == nil {
		listener, err := Listen(stop, path)
		if err != nil {
			return err
		}
		server := newServer(config)
		serving, end := context.WithCancel(stop)
		servers.Go(func() {
			defer end()
			_ = server.Serve(listener) // It fails when the listener does, and the next round makes another.
		})
		followDriver(serving, path, config)
		_ = listener.Close() // It fails only when closed already.
		servers.Go(func() {
			defer context.AfterFunc(drained, server.Stop)()
			server.GracefulStop()
		})
	}
	return nil
}

// followDriver returns when the driver has come and gone, or ctx ends.
func followDriver(ctx context.Context, path string, config Config) {
	if !awaitReady(ctx, config.Driver) {
		return
	}
	if err := matchOwner(path, config.DriverPath); err != nil {
		config.Logger.Error(err, "Cannot give our socket to the driver's user")
	}
	if config.Driver.WaitForStateChange(ctx, connectivity.Ready) {
		config.Logger.Info("The driver is away, so the CSI sidecars lose their connections as they would without csi-zonekeeper")
	}
}
