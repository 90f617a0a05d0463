// Package proxy passes gRPC calls to a CSI driver with their deadline, cancellation, metadata, status and unknown
// fields, whatever their service. It knows nothing of Kubernetes.
package proxy

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"runtime"
	"runtime/debug"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/wrapperspb"
	"k8s.io/klog/v2"
)

// workers are goroutines that keep their grown stacks between calls. More calls than this get new goroutines.
const workers = 64

// Config is what a proxy needs.
type Config struct {
	// Driver comes from Dial, with DriverPath.
	Driver     *grpc.ClientConn
	DriverPath string
	Hooks      Hooks
	// Observe, if set, is told of every finished call.
	Observe func(method string, err error, took time.Duration)
	Logger  klog.Logger
}

type proxy struct {
	Config
	unary map[string]unaryMethod
}

// newServer returns a server that forwards every call to the driver.
func newServer(config Config) *grpc.Server {
	p := &proxy{Config: config, unary: unaryMethods()}
	return grpc.NewServer(
		grpc.UnknownServiceHandler(p.handle),
		grpc.ForceServerCodecV2(rawCodec{}),
		grpc.MaxRecvMsgSize(math.MaxInt32),
		grpc.StaticStreamWindowSize(window),
		grpc.StaticConnWindowSize(window),
		grpc.NumStreamWorkers(workers),
	)
}

func (p *proxy) handle(_ any, caller grpc.ServerStream) (err error) {
	name, _ := grpc.MethodFromServerStream(caller)
	start := time.Now()
	defer func() {
		if cause := recover(); cause != nil {
			err = p.survive(name, cause)
		}
		took := time.Since(start)
		if p.Observe != nil {
			p.Observe(name, err, took)
		}
		// Neither bodies nor the driver's messages: both can hold secrets.
		if logger := p.Logger.V(5); logger.Enabled() {
			logger.Info("Proxied a call", "method", name, "code", status.Code(err).String(), "took", took)
		}
	}()

	md, _ := metadata.FromIncomingContext(caller.Context())
	// These describe the caller's connection, not its call.
	delete(md, ":authority")
	delete(md, "grpc-accept-encoding")
	ctx := metadata.NewOutgoingContext(caller.Context(), md)
	if method, known := p.unary[name]; known {
		return p.forwardUnary(ctx, name, method, caller)
	}
	return p.forwardStream(ctx, name, caller)
}

// survive turns a panic into a failed call. The driver may have been asked already, so the code says "outcome unknown".
func (p *proxy) survive(method string, cause any) error {
	// Any other value might quote the request.
	err := fmt.Errorf("panic with a %T", cause)
	if fault, ok := cause.(runtime.Error); ok {
		err = fault
	}
	p.Logger.Error(err, "A call failed because of a bug in csi-zonekeeper", "method", method, "stack", string(debug.Stack()))
	return status.Error(codes.Unavailable, "csi-zonekeeper failed while handling the call: see its log")
}

var errDriverAway = status.Error(codes.Unavailable,
	"csi-zonekeeper cannot reach the driver: check the driver's container and --csi-address")

func (p *proxy) forwardUnary(ctx context.Context, name string, method unaryMethod, caller grpc.ServerStream) error {
	var request frame
	if err := caller.RecvMsg(&request); err != nil {
		return err
	}
	if !connected(ctx, p.Driver) {
		if name != csi.Identity_Probe_FullMethodName {
			return errDriverAway
		}
		// The CSI sidecars exit on Unavailable, and wait on "not ready".
		notReady, err := proto.Marshal(&csi.ProbeResponse{Ready: wrapperspb.Bool(false)})
		if err != nil {
			return err
		}
		return caller.SendMsg((*frame)(&notReady))
	}
	reply, err := p.Hooks.apply(ctx, name, method, request, func(ctx context.Context, request frame) (frame, error) {
		var (
			reply           frame
			header, trailer metadata.MD
		)
		err := p.Driver.Invoke(ctx, name, &request, &reply, grpc.ForceCodecV2(rawCodec{}), grpc.Header(&header), grpc.Trailer(&trailer))
		relayHeader(header, caller.SetHeader)
		caller.SetTrailer(trailer)
		return reply, err
	})
	if err != nil {
		return err
	}
	return caller.SendMsg(&reply)
}

func relayHeader(header metadata.MD, to func(metadata.MD) error) {
	if header != nil {
		delete(header, "content-type")
		// It fails only if the caller has gone, which the next step finds out.
		_ = to(header)
	}
}

// forwardStream carries any call as a stream in both directions, which is what every kind of call is on the wire.
func (p *proxy) forwardStream(ctx context.Context, name string, caller grpc.ServerStream) error {
	if !connected(ctx, p.Driver) {
		return errDriverAway
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	driver, err := p.Driver.NewStream(ctx, &grpc.StreamDesc{ClientStreams: true, ServerStreams: true}, name, grpc.ForceCodecV2(rawCodec{}))
	if err != nil {
		return err
	}
	go func() {
		for {
			var request frame
			if err := caller.RecvMsg(&request); errors.Is(err, io.EOF) {
				_ = driver.CloseSend() // It never fails.
				return
			} else if err != nil {
				cancel()
				return
			}
			if driver.SendMsg(&request) != nil {
				return // The driver's status comes out of RecvMsg.
			}
		}
	}()

	if header, err := driver.Header(); err == nil {
		relayHeader(header, caller.SendHeader)
	}
	for {
		var reply frame
		if err := driver.RecvMsg(&reply); err != nil {
			caller.SetTrailer(driver.Trailer())
			if errors.Is(err, io.EOF) {
				return nil
			}
			return err
		}
		if err := caller.SendMsg(&reply); err != nil {
			return err
		}
	}
}
