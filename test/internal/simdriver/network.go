package simdriver

import (
	"context"
	"net"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc"
)

// Serve answers CSI calls on a listener, for a driver that runs in a real pod, until stop is called.
// Each call that succeeds is passed to done at the moment that it takes effect. done must not use the Cloud.
func (c *Cloud) Serve(listener net.Listener, done func(request, reply any) error) (stop func()) {
	report := func(ctx context.Context, request any, _ *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (any, error) {
		reply, err := handler(ctx, request)
		if err != nil {
			return nil, err
		}
		return reply, done(request, reply)
	}
	server := grpc.NewServer(grpc.ChainUnaryInterceptor(c.intercept, report))
	csi.RegisterIdentityServer(server, identity{config: c.Config})
	csi.RegisterControllerServer(server, controller{cloud: c})
	go func() { _ = server.Serve(listener) }() // ends with stop
	return server.Stop
}
