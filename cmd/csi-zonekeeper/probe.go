package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
)

// probe is the kubelet's exec probe for a pod on the host's network, whose health is served on a Unix socket.
func probe(args []string) int {
	if len(args) < 1 || len(args) > 2 {
		fmt.Fprintln(os.Stderr, "usage: csi-zonekeeper probe HEALTH-ENDPOINT [SERVICE]")
		return exitUsage
	}
	request := &healthpb.HealthCheckRequest{}
	if len(args) == 2 {
		request.Service = args[1]
	}
	if err := checkHealth(args[0], request); err != nil {
		fmt.Fprintln(os.Stderr, "csi-zonekeeper:", err)
		return exitFailure
	}
	return 0
}

func checkHealth(endpoint string, request *healthpb.HealthCheckRequest) error {
	conn, err := grpc.NewClient(endpoint, grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithNoProxy())
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
	defer cancel()
	reply, err := healthpb.NewHealthClient(conn).Check(ctx, request)
	if err == nil && reply.GetStatus() != healthpb.HealthCheckResponse_SERVING {
		err = fmt.Errorf("the health service %q is %s: the container's log says why", request.GetService(), reply.GetStatus())
	}
	return errors.Join(err, conn.Close())
}
