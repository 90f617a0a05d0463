// Command guest is every program of ours that runs in a pod on a real node: the pause container, a database,
// and the two halves of the simulated cloud's CSI driver.
package main

import (
	"context"
	"flag"
	"fmt"
	"io"
	"log"
	"net"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"github.com/csi-zonekeeper/csi-zonekeeper/test/internal/journal"
)

// notes is where the manifests mount the journal.
const notes journal.Journal = "/journal"

func main() {
	role := flag.String("role", "pause", "pause, database, controller or node")
	name := flag.String("name", "", "the name of the database or the driver")
	endpoint := flag.String("endpoint", "", "the driver's socket")
	cloud := flag.String("cloud", "", "the cloud's address, for the controller")
	zoneKey := flag.String("zone-key", "", "the driver's topology key, for the node plugin")
	period := flag.Duration("period", time.Second, "how often the database writes")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM, os.Interrupt)
	defer stop()

	socket, node := strings.TrimPrefix(*endpoint, "unix://"), os.Getenv("NODE")
	failed := make(chan error)
	switch *role {
	case "pause":
	case "database":
		go func() { failed <- writeRecords(*name, node, *period) }()
	case "controller":
		go func() { failed <- relay(socket, *cloud) }()
	case "node":
		go func() { failed <- nodePlugin{name: *name, zoneKey: *zoneKey, node: node}.serve(socket) }()
	default:
		go func() { failed <- fmt.Errorf("unknown role %q", *role) }()
	}
	select {
	case <-ctx.Done():
	case err := <-failed:
		log.Print(err)
		defer os.Exit(1)
	}
}

func listen(socket string) (net.Listener, error) {
	if err := os.RemoveAll(socket); err != nil {
		return nil, err
	}
	return net.Listen("unix", socket)
}

// relay is the driver's controller. The cloud speaks CSI, and is reached over the node's network.
func relay(socket, cloud string) error {
	listener, err := listen(socket)
	if err != nil {
		return err
	}
	for {
		client, err := listener.Accept()
		if err != nil {
			return err
		}
		server, err := net.Dial("tcp", cloud)
		if err != nil {
			return err
		}
		go pipe(client, server)
		go pipe(server, client)
	}
}

func pipe(to, from net.Conn) {
	_, _ = io.Copy(to, from)
	_ = to.Close()
}
