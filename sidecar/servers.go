package sidecar

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"strings"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"k8s.io/klog/v2"

	"github.com/csi-zonekeeper/csi-zonekeeper/internal/config"
	"github.com/csi-zonekeeper/csi-zonekeeper/internal/csisocket"
	"github.com/csi-zonekeeper/csi-zonekeeper/sidecar/proxy"
	"github.com/csi-zonekeeper/csi-zonekeeper/topology/policy"
)

// serveDiagnostics starts the health and metrics servers, which stop when ctx ends.
func (s *sidecar) serveDiagnostics(ctx context.Context) error {
	health := s.health.NewServer()
	if err := s.serve(ctx, "--health-endpoint", s.options.HealthEndpoint, health.Serve, health.Stop); err != nil {
		return err
	}
	mux := http.NewServeMux()
	mux.Handle(s.options.MetricsPath, s.metrics.Handler())
	if s.options.LeaderElection {
		mux.HandleFunc(config.ElectionHealthPath, func(w http.ResponseWriter, r *http.Request) {
			if err := s.electionHealth.Check(r); err != nil {
				http.Error(w, err.Error(), http.StatusInternalServerError)
				return
			}
			_, _ = w.Write([]byte("ok")) // The prober has gone if this fails.
		})
	}
	web := &http.Server{Handler: mux, ReadHeaderTimeout: 10 * time.Second}
	return s.serve(ctx, "--http-endpoint", s.options.HTTPAddress(), web.Serve, func() { _ = web.Close() })
}

func (s *sidecar) serve(ctx context.Context, flag, address string, serve func(net.Listener) error, stop func()) error {
	if address == "" {
		return nil
	}
	listener, err := listen(ctx, address)
	if err != nil {
		return fmt.Errorf("%s: %w", flag, err)
	}
	klog.FromContext(ctx).V(2).Info("Listening", "flag", flag, "address", listener.Addr().String())
	context.AfterFunc(ctx, stop)
	s.start(func() error {
		if err := serve(listener); ctx.Err() == nil {
			return fmt.Errorf("%s: %w", flag, err)
		}
		return nil
	})
	return nil
}

func listen(ctx context.Context, address string) (net.Listener, error) {
	if strings.HasPrefix(address, "unix:") {
		path, err := csisocket.Path(address)
		if err != nil {
			return nil, err
		}
		return proxy.Listen(ctx, path)
	}
	listener, err := (&net.ListenConfig{}).Listen(ctx, "tcp", address)
	if err != nil {
		return nil, fmt.Errorf("%w: choose a port that is free in the pod", err)
	}
	return listener, nil
}

// serveProxy serves before the driver or the API is there. It returns when stop has ended and the calls in flight have too.
func (s *sidecar) serveProxy(stop context.Context, driver *grpc.ClientConn, driverPath string) error {
	path, err := csisocket.Path(s.options.ListenAddress)
	if err != nil {
		return err
	}
	logger := klog.FromContext(stop)
	hooks := proxy.Hooks{Withhold: policy.IsKey, CreateVolume: s.createVolume}
	if s.options.Failover {
		hooks.Publish = s.publish
	}
	logger.Info("Serving", "address", path)
	return proxy.Serve(stop, path, proxy.Config{Driver: driver, DriverPath: driverPath, Hooks: hooks, Logger: logger,
		Observe: func(method string, err error, took time.Duration) {
			s.called.Store(true)
			s.metrics.RecordCall(method, err, took)
		}})
}

func (s *sidecar) createVolume(ctx context.Context, request *csi.CreateVolumeRequest, forward proxy.Create) error {
	if err := s.awaitHooks(ctx); err != nil {
		return err
	}
	return s.provisioner.CreateVolume(ctx, request, forward)
}

func (s *sidecar) publish(ctx context.Context, request *csi.ControllerPublishVolumeRequest) error {
	if err := s.awaitHooks(ctx); err != nil {
		return err
	}
	if s.cluster.State().TooLarge {
		return nil // The guard would judge by part of the cluster, and no failover runs that needs it.
	}
	return s.guard.Check(ctx, request)
}

// awaitHooks covers the moment between the driver's socket appearing and our learning its name.
func (s *sidecar) awaitHooks(ctx context.Context) error {
	select {
	case <-s.hooksReady:
		return nil
	case <-ctx.Done():
	case <-time.After(probeTimeout):
	}
	return status.Error(codes.Unavailable, "csi-zonekeeper is waiting for the driver's name and capabilities")
}
