package main

import (
	"net"
	"path/filepath"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/health"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
)

func TestProbe(t *testing.T) {
	path := filepath.Join(t.TempDir(), "h")
	listener, err := net.Listen("unix", path)
	if err != nil {
		t.Fatal(err)
	}
	server, state := grpc.NewServer(), health.NewServer()
	state.SetServingStatus("ready", healthpb.HealthCheckResponse_NOT_SERVING)
	healthpb.RegisterHealthServer(server, state)
	go func() { _ = server.Serve(listener) }()
	defer server.Stop()

	for name, tc := range map[string]struct {
		args []string
		want int
	}{
		"alive":           {[]string{"unix:" + path}, 0},
		"not ready":       {[]string{"unix:" + path, "ready"}, exitFailure},
		"unknown service": {[]string{"unix:" + path, "other"}, exitFailure},
		"no server":       {[]string{"unix:" + path + "x"}, exitFailure},
		"no endpoint":     {nil, exitUsage},
	} {
		if got := probe(tc.args); got != tc.want {
			t.Errorf("%s: exit status %d, want %d", name, got, tc.want)
		}
	}
}
