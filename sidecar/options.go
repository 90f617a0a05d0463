package sidecar

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/kubernetes-csi/csi-lib-utils/standardflags"
	metav1validation "k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/client-go/tools/leaderelection"

	"github.com/csi-zonekeeper/csi-zonekeeper/sidecar/failover"
	"github.com/csi-zonekeeper/csi-zonekeeper/sidecar/proxy"
	"github.com/csi-zonekeeper/csi-zonekeeper/topology/policy"
)

// Options are the sidecar's flags.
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
	// KeepThreads is set if the operator has chosen GOMAXPROCS.
	KeepThreads bool
}

func (o *Options) standalone() bool { return o.ListenAddress == "" }

func (o *Options) httpEndpoint() string { return cmp.Or(o.HttpEndpoint, o.MetricsAddress) }

// Validate returns every problem with the options, each with its flag and its fix.
func (o *Options) Validate() error {
	return errors.Join(o.validateMode(), o.validateEndpoints(), o.validateElection(),
		require(o.KubeAPIQPS > 0 && o.KubeAPIBurst > 0, "--kube-api-qps and --kube-api-burst must be above 0: leave them out for a rate that suits a failover"),
		require(o.DetachRetryMax > 0, "--detach-retry-max must be above 0, such as 10s"),
		require(o.Fencing.Delay > 0, "--fence-delay must be above 0, such as 1m"),
		require(o.Failover || !o.Fencing.On.Any(), "--fence-on needs failover: remove --failover=false, or remove --fence-on"),
	)
}

func require(holds bool, format string, args ...any) error {
	if holds {
		return nil
	}
	return fmt.Errorf(format, args...)
}

func (o *Options) validateMode() error {
	for _, driver := range o.Drivers {
		if len(validation.IsDNS1123Subdomain(strings.ToLower(driver))) > 0 {
			return fmt.Errorf("--driver-name: %q is not a driver's name: give one that \"kubectl get csidrivers\" shows", driver)
		}
	}
	if o.standalone() {
		return require(len(o.Drivers) > 0, "give --listen-address to run as a proxy beside the driver, or --driver-name to run standalone")
	}
	listen, err := proxy.SocketPath(o.ListenAddress)
	if err != nil {
		return fmt.Errorf("--listen-address: %w", err)
	}
	driver, err := proxy.SocketPath(o.CSIAddress)
	if err != nil {
		return fmt.Errorf("--csi-address: %w", err)
	}
	return errors.Join(
		require(resolve(listen) != resolve(driver), "--listen-address and --csi-address are both %s: give the proxy a socket of its own, such as %s",
			listen, filepath.Join(filepath.Dir(listen), "zonekeeper.sock")),
		require(len(o.Drivers) <= 1, "--driver-name: a proxy serves one driver: leave the flag out, or remove --listen-address to run standalone"),
	)
}

// resolve sees through relative paths and linked folders, as far as they exist.
func resolve(path string) string {
	if absolute, err := filepath.Abs(path); err == nil {
		path = absolute
	}
	if folder, err := filepath.EvalSymlinks(filepath.Dir(path)); err == nil {
		return filepath.Join(folder, filepath.Base(path))
	}
	return path
}

func (o *Options) validateEndpoints() error {
	check := func(flag, address string) error {
		_, port, err := net.SplitHostPort(address)
		if err == nil {
			_, err = strconv.ParseUint(port, 10, 16)
		}
		return require(address == "" || err == nil, "%s: %q is not a TCP address: give [HOST]:PORT, such as :9810", flag, address)
	}
	return errors.Join(
		check("--health-endpoint", o.HealthEndpoint), check("--http-endpoint", o.HttpEndpoint), check("--metrics-address", o.MetricsAddress),
		require(o.HttpEndpoint == "" || o.MetricsAddress == "", "--metrics-address is the old name of --http-endpoint: give only --http-endpoint"),
		require(o.HealthEndpoint == "" || o.HealthEndpoint != o.httpEndpoint() || strings.HasSuffix(o.HealthEndpoint, ":0"),
			"--health-endpoint and --http-endpoint are both %s: give each a port of its own", o.HealthEndpoint),
		require(strings.HasPrefix(o.MetricsPath, "/") && !strings.ContainsAny(o.MetricsPath, " \t{}") && o.MetricsPath != electionHealthPath,
			"--metrics-path: %q cannot be served: give a path such as /metrics", o.MetricsPath),
	)
}

func (o *Options) validateElection() error {
	if !o.LeaderElection {
		return nil
	}
	lease, renew, retry := o.LeaderElectionLeaseDuration, o.LeaderElectionRenewDeadline, o.LeaderElectionRetryPeriod
	return errors.Join(
		require(retry > 0 && renew > time.Duration(leaderelection.JitterFactor*float64(retry)) && lease > renew && lease >= time.Second,
			"--leader-election-lease-duration (%s) must be at least 1s and above --leader-election-renew-deadline (%s), and that above 1.2 times --leader-election-retry-period (%s)",
			lease, renew, retry),
		metav1validation.ValidateLabels(o.LeaderElectionLabels, field.NewPath("--leader-election-labels")).ToAggregate(),
	)
}
