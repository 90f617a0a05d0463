// Command demo shows placement and failover on a local cluster, without csi-zonekeeper and then with it.
package main

import (
	"flag"
	"fmt"
	"os"
	"time"

	"github.com/csi-zonekeeper/csi-zonekeeper/test/internal/simdriver"
	"github.com/csi-zonekeeper/csi-zonekeeper/test/internal/testbed"
)

type demo struct {
	*testbed.World
	quick bool
}

type outcome struct {
	running  int
	recovery time.Duration
}

func main() {
	keep := flag.Bool("keep", false, "leave the cluster up until Ctrl-C, and print its kubeconfig")
	quick := flag.Bool("quick", false, "mark a dead node as not Ready at once, instead of waiting for Kubernetes to notice")
	flag.Parse()
	os.Exit(testbed.Main(func(t testbed.T, bed *testbed.Bed) {
		d := start(t, bed)
		d.quick = *quick
		d.compare()
		if *keep {
			d.linger(t)
		}
	}))
}

func start(t testbed.T, bed *testbed.Bed) *demo {
	fmt.Println("Starting etcd, kube-apiserver, kube-controller-manager and kube-scheduler...")
	d := &demo{World: bed.World(t, testbed.Options{
		Exclusive: true,
		Mode:      testbed.Stock,
		Driver:    simdriver.Config{Name: "disk.csi.example.com", Latency: simdriver.AttachLatency(time.Second)},
	})}
	d.AddNodes("a1", "b1", "c1")
	d.addDatabaseNodes()
	fmt.Printf("Kubernetes %s is up, with three zones and the real csi-provisioner and csi-attacher.\n", d.Plane.Version)
	fmt.Println("Kubelets and the disk driver are simulated. The driver takes 1 s to attach or detach,")
	fmt.Println("and makes a disk in any zone that the request allows, as the CSI spec lets it.")
	fmt.Println("(A driver that takes the preferred zone, as most do, strands only the pods with Immediate claims.)")
	return d
}

func (d *demo) compare() {
	heading("Without csi-zonekeeper")
	without := outcome{d.showPlacement("before"), d.showFailover("db-before")}

	heading("With csi-zonekeeper")
	d.Controller().Kill()
	d.SetMode(testbed.Proxy)
	d.NewController().Start()
	fmt.Println("The sidecar now stands before the driver, and new classes say zonekeeper/placement: pin.")
	with := outcome{d.showPlacement("after", "zonekeeper/placement=pin"), d.showFailover("db-after")}

	heading("Result")
	fmt.Printf("%-36s %10s %10s\n", "", "without", "with")
	fmt.Printf("%-36s %4d of %d %4d of %d\n", "Zone-bound pods that run", without.running, zoneBoundPods, with.running, zoneBoundPods)
	fmt.Printf("%-36s %8.1f s %8.1f s\n", "From the taint to a running database", without.recovery.Seconds(), with.recovery.Seconds())
	fmt.Println("\nWithout the sidecar, that time includes a wait of up to 20 s for pod garbage collection.")
}

func (d *demo) linger(t testbed.T) {
	heading("The cluster is still up. Ctrl-C removes it.")
	plugin := d.Command("kubectl-zonekeeper").Path
	fmt.Printf("export KUBECONFIG=%s\n", d.Kubeconfig())
	fmt.Printf("%s get pods\n%s check\n", d.Command("kubectl").Path, plugin)
	<-t.Context().Done()
}

func heading(text string) { fmt.Printf("\n== %s\n\n", text) }
