// Command csi-zonekeeper is the sidecar: a proxy in front of a disk CSI driver that pins disks to their pod's zone and
// moves them off dead nodes.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"runtime"
	"syscall"

	"k8s.io/klog/v2"

	"github.com/csi-zonekeeper/csi-zonekeeper/sidecar"
)

const (
	exitFailure = 1
	exitUsage   = 2
	// heapFloor keeps a small heap from being collected every few hundred calls. It is never touched, so never resident.
	heapFloor = 12 << 20
)

func main() { os.Exit(run()) }

func run() int {
	options, err := parseFlags(os.Args[1:])
	switch {
	case errors.Is(err, flag.ErrHelp):
		printUsage()
		return 0
	case err != nil:
		fmt.Fprintf(os.Stderr, "csi-zonekeeper: %v\nSee csi-zonekeeper --help.\n", err)
		return exitUsage
	case options.ShowVersion:
		fmt.Println("csi-zonekeeper", options.Version)
		return 0
	}
	defer klog.Flush()
	defer runtime.KeepAlive(make([]byte, heapFloor))

	ctx, restoreSignals := signal.NotifyContext(context.Background(), syscall.SIGTERM, os.Interrupt)
	// A second signal ends the drain.
	context.AfterFunc(ctx, restoreSignals)
	klog.InfoS("Starting", "version", options.Version, "dryRun", options.DryRun)
	if err := sidecar.Run(ctx, options); err != nil {
		klog.ErrorS(err, "Cannot go on")
		return exitFailure
	}
	return 0
}
