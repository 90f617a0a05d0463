// Package sidecar starts, elects and stops the parts of csi-zonekeeper. The packages below it act on what package
// topology decides.
package sidecar

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"

	"google.golang.org/grpc"
	"k8s.io/client-go/tools/leaderelection"
	"k8s.io/klog/v2"

	"github.com/csi-zonekeeper/csi-zonekeeper/internal/config"
	"github.com/csi-zonekeeper/csi-zonekeeper/internal/csisocket"
	"github.com/csi-zonekeeper/csi-zonekeeper/internal/kubelet"
	"github.com/csi-zonekeeper/csi-zonekeeper/sidecar/cache"
	"github.com/csi-zonekeeper/csi-zonekeeper/sidecar/failover"
	"github.com/csi-zonekeeper/csi-zonekeeper/sidecar/internal/heartbeat"
	"github.com/csi-zonekeeper/csi-zonekeeper/sidecar/observe"
	"github.com/csi-zonekeeper/csi-zonekeeper/sidecar/provision"
	"github.com/csi-zonekeeper/csi-zonekeeper/sidecar/proxy"
)

type sidecar struct {
	options        *config.Options
	clients        *clients
	cluster        *cache.Cluster
	events         *observe.Events
	metrics        *observe.Metrics
	health         *observe.Health
	electionHealth *leaderelection.HealthzAdaptor

	// provisioner and guard are set when hooksReady closes.
	hooksReady  chan struct{}
	provisioner *provision.Provisioner
	guard       *failover.Guard

	// heartbeats is nil without unattended failover.
	heartbeats *heartbeat.Monitor

	driverUp, called, hasRights atomic.Bool

	running sync.WaitGroup
	failed  chan error
}

// Run serves until stop ends, and then lets the calls in flight finish. The options must be valid.
func Run(stop context.Context, options *config.Options, version string) error {
	clients, err := newClients(options, version)
	if err != nil {
		return err
	}
	// Calls in flight need the cache and the Events, so those outlive stop.
	ctx, cancel := context.WithCancel(context.WithoutCancel(stop))
	s := newSidecar(ctx, options, version, clients)
	defer s.running.Wait()
	defer cancel()

	if err := s.serveDiagnostics(ctx); err != nil {
		return err
	}
	leading, stopLeading := context.WithCancel(ctx)
	defer stopLeading()
	drain := func() {}
	if options.Standalone() {
		s.start(func() error { return s.runStandalone(leading) })
	} else {
		drain, err = s.startProxy(ctx, leading)
	}
	if err != nil {
		return err
	}
	s.running.Go(func() { s.cluster.Run(ctx) })
	s.running.Go(func() { s.watchKubernetes(ctx) })
	s.running.Go(func() { s.checkRights(ctx) })
	s.running.Go(func() { s.watchReadiness(ctx) })

	select {
	case <-stop.Done():
	case err = <-s.failed:
	}
	stopLeading()
	drain()
	return err
}

func newSidecar(ctx context.Context, options *config.Options, version string, clients *clients) *sidecar {
	s := &sidecar{
		options:        options,
		clients:        clients,
		cluster:        cache.New(clients.cache),
		events:         observe.NewEvents(klog.FromContext(ctx), observe.NewRecorder(ctx, clients.events.CoreV1())),
		metrics:        observe.NewMetrics(version),
		electionHealth: leaderelection.NewLeaderHealthzAdaptor(electionTolerance),
		hooksReady:     make(chan struct{}),
		failed:         make(chan error, 1),
	}
	s.cluster.ProbeLink(clients.cache)
	s.cluster.LimitMemory(cache.HeapIsFull)
	links := []observe.Link{observe.Kubernetes, observe.Installed}
	if !options.Standalone() {
		links = append(links, observe.Driver)
		s.cluster.IncludeNamespaces(clients.cache)
	}
	if options.Failover {
		s.cluster.IncludeStatefulSets(clients.cache)
	}
	if options.Fencing.On.Unresponsive() {
		s.heartbeats = &heartbeat.Monitor{}
	}
	s.health = observe.NewHealth(s.metrics, links...)
	return s
}

// start runs a part whose failure ends the process.
func (s *sidecar) start(part func() error) {
	s.running.Go(func() {
		if err := part(); err != nil {
			select {
			case s.failed <- err:
			default:
			}
		}
	})
}

func (s *sidecar) startProxy(ctx, leading context.Context) (drain func(), err error) {
	path, err := csisocket.Path(s.options.CSIAddress)
	if err != nil {
		return nil, err
	}
	conn, err := proxy.Dial(path)
	if err != nil {
		return nil, err
	}
	context.AfterFunc(ctx, func() { _ = conn.Close() }) // It fails only when closed already.
	serving, stopServing := context.WithCancel(ctx)
	drained := make(chan struct{})
	s.start(func() error {
		defer close(drained)
		if err := s.serveProxy(serving, conn, path); err != nil {
			return fmt.Errorf("--listen-address: %w", err)
		}
		return nil
	})
	s.running.Go(func() { s.watchDriver(ctx, conn) })
	s.start(func() error { return s.runBesideDriver(ctx, leading, conn) })
	return func() {
		klog.FromContext(ctx).Info("Draining")
		stopServing()
		<-drained
	}, nil
}

func (s *sidecar) runBesideDriver(ctx, leading context.Context, conn *grpc.ClientConn) error {
	found, answered := identify(ctx, conn)
	if !answered {
		return nil
	}
	if named := s.options.Drivers; len(named) > 0 && named[0] != found.name {
		return fmt.Errorf("--driver-name is %s, but the driver calls itself %s: leave the flag out", named[0], found.name)
	}
	klog.FromContext(ctx).Info("Found the driver", "name", found.name, "topology", found.topology)
	s.metrics.SetDriverName(found.name)
	s.provisioner = provision.New(s.placementConfig(found))
	s.guard = failover.NewGuard(s.failoverConfig([]string{found.name}))
	close(s.hooksReady)
	s.running.Go(func() { s.provisioner.Run(ctx) })
	return s.runControllers(leading, found)
}

func (s *sidecar) runStandalone(leading context.Context) error {
	var drivers []driver
	for _, name := range s.options.Drivers {
		drivers = append(drivers, driver{name: name})
	}
	return s.runControllers(leading, drivers...)
}

// runControllers stands for election only with a full cache, so that a leader can act at once.
func (s *sidecar) runControllers(ctx context.Context, drivers ...driver) error {
	if !s.cluster.WaitSynced(ctx) {
		return nil
	}
	var names []string
	for _, d := range drivers {
		names = append(names, d.name)
	}
	if s.heartbeats != nil {
		if err := s.checkRelease(ctx); err != nil {
			return err
		}
		s.running.Go(func() { s.heartbeats.Run(ctx, s.clients.cache, s.cluster, names) })
	}
	lead := func(ctx context.Context, leading func(context.Context) error) {
		var controllers sync.WaitGroup
		if s.options.Failover {
			settings := s.failoverConfig(names)
			settings.Leading = leading
			controllers.Go(func() { failover.Run(ctx, settings) })
		}
		for _, d := range drivers {
			controllers.Go(func() { provision.Lead(ctx, s.placementConfig(d)) })
		}
		controllers.Wait()
	}
	return s.cluster.WhileSynced(ctx, func(ctx context.Context) error { return s.whileLeading(ctx, names, lead) })
}

func (s *sidecar) placementConfig(d driver) provision.Config {
	return provision.Config{
		Client: s.clients.placement, Snapshots: s.clients.snapshots, Cluster: s.cluster, Events: s.events, Metrics: s.metrics,
		Driver: d.name, Lister: d.lister, Topology: d.topology, Standalone: s.options.Standalone(),
		DefaultPlacement: s.options.DefaultPlacement, DryRun: s.options.DryRun,
	}
}

func (s *sidecar) failoverConfig(drivers []string) failover.Config {
	return failover.Config{
		Client: s.clients.failover, Cluster: s.cluster, Events: s.events, Metrics: s.metrics,
		Drivers: drivers, DryRun: s.options.DryRun, DetachRetryMax: s.options.DetachRetryMax, Fencing: s.options.Fencing,
		AttachGuardTimeout: s.options.AttachGuardTimeout, Heartbeats: s.heartbeats, Standalone: s.options.Standalone(),
		AskKubelet: kubelet.Ask,
	}
}
