package inject

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"strings"

	"github.com/csi-zonekeeper/csi-zonekeeper/topology/policy"
)

// cloudShutdown is the one signal of --fence-on for which the sidecar writes to nodes.
const cloudShutdown = "cloud-shutdown"

// checkSidecarArg refuses what the sidecar would exit on, since that takes the driver's controller down.
func checkSidecarArg(arg string) error {
	switch flagName(arg) {
	case "":
		return errors.New("write it as --name or --name=value")
	case addressFlag, listenFlag:
		return errors.New("inject works out the sockets; steer it with --socket and --address")
	case healthFlag, httpFlag, "metrics-address":
		return errors.New("the ports and probes go with it; use --health-port or --http-port")
	case "version", "h", "help":
		return errors.New("the sidecar would exit at once")
	}
	if err := sidecarFlags().Parse([]string{arg}); err != nil {
		return fmt.Errorf("%w; docs/reference.md lists the sidecar's flags", err)
	}
	return nil
}

// sidecarFlags mirrors the sidecar's flags, whose own package builds only for Unix. A test keeps the names in step.
func sidecarFlags() *flag.FlagSet {
	flags := flag.NewFlagSet(sidecarName, flag.ContinueOnError)
	flags.SetOutput(io.Discard)
	for _, name := range []string{"automaxprocs", "dry-run", "failover", "leader-election"} {
		flags.Bool(name, false, "")
	}
	for _, name := range []string{
		"detach-retry-max", "fence-delay", "log-flush-frequency",
		"leader-election-lease-duration", "leader-election-renew-deadline", "leader-election-retry-period",
	} {
		flags.Duration(name, 0, "")
	}
	for _, name := range []string{
		"driver-name", "kubeconfig", "leader-election-labels", "leader-election-namespace", "max-fenced", "metrics-path", "vmodule",
	} {
		flags.String(name, "", "")
	}
	flags.Uint("v", 0, "")
	flags.Uint("kube-api-burst", 0, "")
	flags.Float64("kube-api-qps", 0, "")
	flags.Func("default-placement", "", func(value string) error {
		_, err := policy.ParsePlacement(value)
		return err
	})
	flags.Func("logging-format", "", func(value string) error { return either(value, "text", "json") })
	flags.Func("fence-on", "", func(value string) (err error) {
		for _, signal := range fenceSignals(value) {
			err = errors.Join(err, either(signal, cloudShutdown, "node-deleted"))
		}
		return err
	})
	return flags
}

func fenceSignals(value string) []string {
	return strings.Fields(strings.ReplaceAll(strings.ToLower(value), ",", " "))
}

func either(value, a, b string) error {
	if value != a && value != b {
		return fmt.Errorf("choose %s or %s", a, b)
	}
	return nil
}
