package sidecar

import (
	"time"

	"github.com/kubernetes-csi/csi-lib-utils/standardflags"

	"github.com/csi-zonekeeper/csi-zonekeeper/internal/config"
	"github.com/csi-zonekeeper/csi-zonekeeper/internal/fencing"
	"github.com/csi-zonekeeper/csi-zonekeeper/sidecar/failover"
	"github.com/csi-zonekeeper/csi-zonekeeper/topology/policy"
)

// Options are the sidecar's flags. Package internal/config says what they mean and what makes them valid.
type Options struct {
	standardflags.SidecarConfiguration
	Version string

	// ListenAddress is empty in standalone mode.
	ListenAddress    string
	HealthEndpoint   string
	Drivers          []string
	DefaultPlacement policy.Placement
	Failover         bool
	DetachRetryMax   time.Duration
	Fencing          failover.Fencing
	DryRun           bool
	// Deprecated: KeepThreads has no effect, since the sidecar leaves GOMAXPROCS alone.
	KeepThreads bool
	// AttachGuardTimeout is how long after a detach was asked for the guard stands aside. Zero means the default.
	AttachGuardTimeout time.Duration
}

// Validate returns every problem with the options, each with its flag and its fix.
func (o *Options) Validate() error { return o.config().Validate() }

func (o *Options) config() *config.Options {
	f := o.Fencing
	return &config.Options{
		SidecarConfiguration: o.SidecarConfiguration, ListenAddress: o.ListenAddress, HealthEndpoint: o.HealthEndpoint, Drivers: o.Drivers,
		DefaultPlacement: o.DefaultPlacement, Failover: o.Failover, DetachRetryMax: o.DetachRetryMax, AttachGuardTimeout: o.AttachGuardTimeout, DryRun: o.DryRun,
		Fencing: fencing.Fencing{On: fencing.Signals(f.On), Delay: f.Delay, Max: fencing.Limit(f.Max), UnresponsiveAfter: f.UnresponsiveAfter},
	}
}
