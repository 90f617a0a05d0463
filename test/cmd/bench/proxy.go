package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc"

	"github.com/csi-zonekeeper/csi-zonekeeper/test/internal/proc"
	"github.com/csi-zonekeeper/csi-zonekeeper/test/internal/simdriver"
	"github.com/csi-zonekeeper/csi-zonekeeper/test/internal/testbed"
)

const (
	bareDriverFlag = "bare-driver"
	bareDriverName = "bare.csi.example.com"
	proxyRounds    = 10
	callsPerRound  = 3200
)

type call func(context.Context, csi.ControllerClient) error

func (b *bench) proxy() {
	b.inWorld(testbed.Options{Manual: true, Driver: simdriver.Config{Name: bareDriverName}}, func(w *testbed.World) {
		c := w.NewController()
		self, err := os.Executable()
		w.Must(err)
		driver := proc.New(proc.Spec{
			Name: "driver", Path: self, Args: []string{"-" + bareDriverFlag, c.Driver.Socket}, LogPath: filepath.Join(w.Dir, "driver.log"),
		})
		w.Must(errors.Join(driver.Start(), c.Sidecar.Start()))
		defer driver.Kill()
		c.WaitHealthy("driver")
		c.WaitHealthy("kubernetes")

		direct, proxied := csi.NewControllerClient(w.Dial(c.Driver.Socket)), csi.NewControllerClient(w.Dial(c.Socket))
		compare := func(callers int, do call) (string, float64) {
			var without, with []time.Duration
			for range proxyRounds {
				without = append(without, b.latencies(w, direct, callers, do)...)
				with = append(with, b.latencies(w, proxied, callers, do)...)
			}
			ratio := median(with).Seconds() / median(without).Seconds()
			return fmt.Sprintf("%.2fx (%d µs against %d µs)", ratio, median(with).Microseconds(), median(without).Microseconds()), ratio
		}
		for _, callers := range []int{1, 64} {
			measured, ratio := compare(callers, unpublish)
			b.report(fmt.Sprintf("Passed-through call at p50, %d at a time", callers), measured, "2.3x", ratio <= 2.3)
		}
		measured, _ := compare(1, publish)
		b.note("Attach call, through the guard, at p50", measured)
	})
}

func (b *bench) latencies(w *testbed.World, client csi.ControllerClient, callers int, do call) []time.Duration {
	ctx, cancel := context.WithTimeout(b.t.Context(), time.Minute)
	defer cancel()
	samples, failures := make([][]time.Duration, callers), make([]error, callers)
	var all sync.WaitGroup
	for i := range callers {
		all.Go(func() {
			for len(samples[i]) < callsPerRound/callers && failures[i] == nil {
				start := time.Now()
				failures[i] = do(ctx, client)
				samples[i] = append(samples[i], time.Since(start))
			}
		})
	}
	all.Wait()
	w.Must(errors.Join(failures...))
	return slices.Concat(samples...)
}

func unpublish(ctx context.Context, client csi.ControllerClient) error {
	_, err := client.ControllerUnpublishVolume(ctx, &csi.ControllerUnpublishVolumeRequest{VolumeId: "vol-0123456789abcdef0", NodeId: "i-0123456789abcdef0"})
	return err
}

func publish(ctx context.Context, client csi.ControllerClient) error {
	_, err := client.ControllerPublishVolume(ctx, &csi.ControllerPublishVolumeRequest{
		VolumeId: "vol-0123456789abcdef0", NodeId: "i-0123456789abcdef0",
		VolumeCapability: &csi.VolumeCapability{AccessMode: &csi.VolumeCapability_AccessMode{Mode: csi.VolumeCapability_AccessMode_SINGLE_NODE_WRITER}},
	})
	return err
}

// bareDriver does no work at all, since any would hide the proxy's share of a call.
type bareDriver struct {
	csi.UnimplementedIdentityServer
	csi.UnimplementedControllerServer
}

func serveBareDriver(socket string) error {
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: socket})
	if err != nil {
		return err
	}
	server := grpc.NewServer()
	csi.RegisterIdentityServer(server, bareDriver{})
	csi.RegisterControllerServer(server, bareDriver{})
	return server.Serve(listener)
}

func (bareDriver) Probe(context.Context, *csi.ProbeRequest) (*csi.ProbeResponse, error) {
	return &csi.ProbeResponse{}, nil
}

func (bareDriver) GetPluginInfo(context.Context, *csi.GetPluginInfoRequest) (*csi.GetPluginInfoResponse, error) {
	return &csi.GetPluginInfoResponse{Name: bareDriverName}, nil
}

func (bareDriver) GetPluginCapabilities(context.Context, *csi.GetPluginCapabilitiesRequest) (*csi.GetPluginCapabilitiesResponse, error) {
	return &csi.GetPluginCapabilitiesResponse{}, nil
}

func (bareDriver) ControllerGetCapabilities(context.Context, *csi.ControllerGetCapabilitiesRequest) (*csi.ControllerGetCapabilitiesResponse, error) {
	return &csi.ControllerGetCapabilitiesResponse{}, nil
}

func (bareDriver) ControllerPublishVolume(context.Context, *csi.ControllerPublishVolumeRequest) (*csi.ControllerPublishVolumeResponse, error) {
	return &csi.ControllerPublishVolumeResponse{}, nil
}

func (bareDriver) ControllerUnpublishVolume(context.Context, *csi.ControllerUnpublishVolumeRequest) (*csi.ControllerUnpublishVolumeResponse, error) {
	return &csi.ControllerUnpublishVolumeResponse{}, nil
}
