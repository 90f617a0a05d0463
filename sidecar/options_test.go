package sidecar

import (
	"strings"
	"testing"
	"time"

	"github.com/kubernetes-csi/csi-lib-utils/standardflags"

	"github.com/csi-zonekeeper/csi-zonekeeper/sidecar/failover"
)

func TestValidate(t *testing.T) {
	for want, change := range map[string]func(*Options){
		"":                                      func(*Options) {},
		"or --driver-name to run standalone":    func(o *Options) { o.ListenAddress = "" },
		"--listen-address: \"tcp://":            func(o *Options) { o.ListenAddress = "tcp://127.0.0.1:1" },
		"--csi-address: \"\" names no file":     func(o *Options) { o.CSIAddress = "" },
		"such as /csi/zonekeeper.sock":          func(o *Options) { o.ListenAddress = "unix://csi/./csi.sock" },
		"a proxy serves one driver":             func(o *Options) { o.Drivers = []string{"a.example.com", "b.example.com"} },
		"is not a driver's name":                func(o *Options) { o.Drivers = []string{"kubernetes.io/aws-ebs"} },
		"--health-endpoint: \"9810\"":           func(o *Options) { o.HealthEndpoint = "9810" },
		"give each a port of its own":           func(o *Options) { o.HealthEndpoint, o.HttpEndpoint = ":80", ":80" },
		"give only --http-endpoint":             func(o *Options) { o.HttpEndpoint, o.MetricsAddress = ":80", ":81" },
		"--metrics-path":                        func(o *Options) { o.MetricsPath = "metrics" },
		"--kube-api-qps":                        func(o *Options) { o.KubeAPIBurst = 0 },
		"--detach-retry-max must be above 0":    func(o *Options) { o.DetachRetryMax = 0 },
		"--fence-delay must be above 0":         func(o *Options) { o.Fencing.Delay = -time.Second },
		"--leader-election-renew-deadline (1m0": func(o *Options) { o.LeaderElectionRenewDeadline = time.Minute },
		"--fence-on needs failover":             func(o *Options) { o.Failover = o.Fencing.On.Set("node-deleted") != nil },
	} {
		options := Options{
			SidecarConfiguration: standardflags.SidecarConfiguration{
				CSIAddress: "/csi/csi.sock", KubeAPIQPS: 1, KubeAPIBurst: 1, MetricsPath: "/metrics", LeaderElection: true,
				LeaderElectionLeaseDuration: 15 * time.Second, LeaderElectionRenewDeadline: 10 * time.Second, LeaderElectionRetryPeriod: 5 * time.Second,
			},
			ListenAddress: "/csi/zonekeeper.sock", Failover: true, DetachRetryMax: time.Second, Fencing: failover.DefaultFencing(),
		}
		change(&options)
		if err := options.Validate(); (err == nil) != (want == "") || (err != nil && !strings.Contains(err.Error(), want)) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

// Two releases run side by side during an upgrade, so these names can never change.
func TestLeaseNames(t *testing.T) {
	if got := leaseName([]string{"Disk.csi.azure.com"}, false); got != "csi-zonekeeper-disk-csi-azure-com" {
		t.Errorf("the proxy's Lease is %s", got)
	}
	if got := leaseName([]string{"pd.example.com", "ebs.example.com"}, true); got != "csi-zonekeeper-standalone-ebs-example-com" {
		t.Errorf("the standalone Lease is %s", got)
	}
}
