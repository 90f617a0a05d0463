package main

import (
	"flag"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/kubernetes-csi/csi-lib-utils/standardflags"
	"k8s.io/component-base/featuregate"
	logsapi "k8s.io/component-base/logs/api/v1"
	_ "k8s.io/component-base/logs/json/register" // For --logging-format=json.
	"k8s.io/klog/v2"

	"github.com/csi-zonekeeper/csi-zonekeeper/cmd/internal/version"
	"github.com/csi-zonekeeper/csi-zonekeeper/sidecar"
	"github.com/csi-zonekeeper/csi-zonekeeper/sidecar/failover"
	"github.com/csi-zonekeeper/csi-zonekeeper/topology/policy"
)

// parseFlags reads the command line and sets up logging. It uses the global flag set, as csi-lib-utils insists.
func parseFlags(args []string) (sidecar.Options, error) {
	flags := flag.CommandLine
	flags.Init("csi-zonekeeper", flag.ContinueOnError)
	flags.SetOutput(io.Discard)
	options := sidecar.Options{Version: version.String(), DefaultPlacement: policy.PlacementAudit, Fencing: failover.DefaultFencing()}
	logging := logsapi.NewLoggingConfiguration()
	logsapi.AddGoFlags(logging, flags)
	addOwnFlags(flags, &options)
	if err := addStandardFlags(flags); err != nil {
		return options, err
	}

	if err := flags.Parse(args); err != nil {
		return options, err
	}
	options.SidecarConfiguration = standardflags.Configuration
	options.KeepThreads = os.Getenv("GOMAXPROCS") != ""
	flags.Visit(func(given *flag.Flag) { options.KeepThreads = options.KeepThreads || given.Name == "automaxprocs" })
	if options.ShowVersion {
		return options, nil
	}
	if flags.NArg() > 0 {
		return options, fmt.Errorf("unexpected argument %q: write flags as --name=value", flags.Arg(0))
	}
	if err := options.Validate(); err != nil {
		return options, err
	}
	gates := featuregate.NewFeatureGate()
	if err := logsapi.AddFeatureGates(gates); err != nil {
		return options, err
	}
	if err := logsapi.ValidateAndApply(logging, gates); err != nil {
		return options, fmt.Errorf("logging flags: %w", err)
	}
	return options, nil
}

func addOwnFlags(flags *flag.FlagSet, o *sidecar.Options) {
	flags.StringVar(&o.ListenAddress, "listen-address", "",
		"Unix socket to serve the stock sidecars on. Without it csi-zonekeeper runs standalone: failover and PV repair, but no placement and no attach guard.")
	flags.StringVar(&o.HealthEndpoint, "health-endpoint", "", "TCP address for gRPC health, such as :9810. Off if empty.")
	flags.Func("driver-name", "Comma-separated `names` of the drivers to serve in standalone mode.", func(value string) error {
		for name := range strings.SplitSeq(value, ",") {
			if name = strings.TrimSpace(name); name != "" && !slices.Contains(o.Drivers, name) {
				o.Drivers = append(o.Drivers, name)
			}
		}
		return nil
	})
	flags.Func("default-placement", "Placement `mode` of a class that names none: audit, pin or off. (default audit)", func(value string) (err error) {
		o.DefaultPlacement, err = policy.ParsePlacement(value)
		return err
	})
	flags.BoolVar(&o.Failover, "failover", true, "Move disks and pods off a node that has the out-of-service taint, and guard attaches.")
	flags.DurationVar(&o.DetachRetryMax, "detach-retry-max", 10*time.Second, "Longest wait before a failed detach from a fenced node is tried again.")
	flags.Var(&o.Fencing.On, "fence-on",
		"Comma-separated `signals` on which to fence a node unasked: cloud-shutdown, node-deleted. Neither proves that a machine is off.")
	flags.DurationVar(&o.Fencing.Delay, "fence-delay", o.Fencing.Delay, "How long a node's Lease must stand still before --fence-on acts.")
	flags.Var(&o.Fencing.Max, "max-fenced", "Most nodes that may be fenced before --fence-on stops: a count, or a percentage of all nodes that is at least one.")
	flags.BoolVar(&o.DryRun, "dry-run", false, "Change nothing, and report everything that would be done.")
}

// addStandardFlags adds the flags of every CSI sidecar, with an API rate that suits a failover.
func addStandardFlags(flags *flag.FlagSet) error {
	standardflags.RegisterCommonFlags(flags)
	standardflags.AddAutomaxprocs(klog.Infof)
	for _, rate := range []struct{ name, value, usage string }{
		{"kube-api-qps", "200", "Most requests per second to the Kubernetes API, for placement and for failover each."},
		{"kube-api-burst", "400", "Most requests to the Kubernetes API in one burst."},
	} {
		f := flags.Lookup(rate.name)
		f.DefValue, f.Usage = rate.value, rate.usage
		if err := f.Value.Set(rate.value); err != nil {
			return err
		}
	}
	return nil
}

func printUsage() {
	fmt.Print(`csi-zonekeeper pins new disks to their pod's zone, and moves disks off nodes that are out of service.

As a proxy:  csi-zonekeeper --csi-address=/csi/csi.sock --listen-address=/csi/zonekeeper.sock
Standalone:  csi-zonekeeper --driver-name=disk.csi.azure.com

Flags:
`)
	flag.CommandLine.SetOutput(os.Stdout)
	flag.PrintDefaults()
}
