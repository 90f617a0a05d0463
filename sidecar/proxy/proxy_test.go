package proxy

import (
	"bytes"
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/connectivity"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"k8s.io/klog/v2/textlogger"
)

const privateMethod = "/example.Private/Call"

// rig is a proxy in front of a driver that is one function.
type rig struct {
	t          *testing.T
	conn       *grpc.ClientConn
	driver     *grpc.Server
	driverPath string
	log        *os.File
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// socketFolder is shorter than t.TempDir, which can exceed the limit of a socket's path.
func socketFolder(t *testing.T) string {
	folder := must(os.MkdirTemp("", "proxy"))
	t.Cleanup(func() { _ = os.RemoveAll(folder) })
	return folder
}

func dial(t *testing.T, path string) *grpc.ClientConn {
	conn := must(Dial(path))
	t.Cleanup(func() { _ = conn.Close() })
	return conn
}

func newRig(t *testing.T, hooks Hooks) *rig {
	folder := socketFolder(t)
	r := &rig{t: t, driverPath: filepath.Join(folder, "driver"), log: must(os.Create(filepath.Join(folder, "log")))}
	logger := textlogger.NewLogger(textlogger.NewConfig(textlogger.Output(r.log), textlogger.Verbosity(10)))
	path, config := filepath.Join(folder, "proxy"), Config{Driver: dial(t, r.driverPath), DriverPath: r.driverPath, Hooks: hooks, Logger: logger}
	var serving sync.WaitGroup
	serving.Go(func() {
		if err := Serve(t.Context(), path, config); err != nil {
			t.Error(err)
		}
	})
	t.Cleanup(serving.Wait)
	r.conn = dial(t, path)
	awaitReady(t.Context(), r.conn)
	return r
}

func (r *rig) startDriver(handle func(grpc.ServerStream) error) *rig {
	driver := grpc.NewServer(grpc.ForceServerCodecV2(rawCodec{}), grpc.MaxRecvMsgSize(1<<30),
		grpc.UnknownServiceHandler(func(_ any, stream grpc.ServerStream) error { return handle(stream) }))
	listener := must(Listen(r.t.Context(), r.driverPath))
	go func() { _ = driver.Serve(listener) }()
	r.t.Cleanup(driver.Stop)
	r.driver = driver
	return r
}

func (r *rig) call(ctx context.Context, method string, request frame, options ...grpc.CallOption) (frame, error) {
	var reply frame
	err := r.conn.Invoke(ctx, method, &request, &reply, append(options, grpc.ForceCodecV2(rawCodec{}))...)
	return reply, err
}

func echo(stream grpc.ServerStream) error {
	for {
		var message frame
		if err := stream.RecvMsg(&message); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		if err := stream.SendMsg(&message); err != nil {
			return err
		}
	}
}

func withUnknownField(message proto.Message, size int) frame {
	field := protowire.AppendBytes(protowire.AppendTag(nil, 999, protowire.BytesType), bytes.Repeat([]byte("?"), size))
	return append(must(proto.Marshal(message)), field...)
}

func passingHooks() Hooks {
	return Hooks{
		Withhold: func(key string) bool { return strings.HasPrefix(key, "ours/") },
		CreateVolume: func(ctx context.Context, request *csi.CreateVolumeRequest, forward Create) error {
			reply, err := forward(ctx, request)
			if err == nil {
				proto.Reset(reply) // It must have no effect.
			}
			return err
		},
		Publish: func(context.Context, *csi.ControllerPublishVolumeRequest) error { return nil },
	}
}

// eachKind runs a test for a call of each path through the proxy.
func eachKind(t *testing.T, test func(t *testing.T, method string)) {
	for _, method := range []string{
		csi.Controller_CreateVolume_FullMethodName, csi.Controller_ControllerPublishVolume_FullMethodName,
		csi.Controller_GetCapacity_FullMethodName, csi.Controller_DeleteVolume_FullMethodName, privateMethod,
	} {
		t.Run(filepath.Base(method), func(t *testing.T) { test(t, method) })
	}
}

func TestUnknownFieldsAndLargeMessagesPass(t *testing.T) {
	eachKind(t, func(t *testing.T, method string) {
		request := withUnknownField(&csi.ProbeRequest{}, 5<<20)
		if reply, err := newRig(t, passingHooks()).startDriver(echo).call(t.Context(), method, request); err != nil ||
			!bytes.Equal(reply, request) {
			t.Errorf("%d bytes came back of %d: %v", len(reply), len(request), err)
		}
	})
}

func TestDeadlineMetadataAndStatusPass(t *testing.T) {
	eachKind(t, func(t *testing.T, method string) {
		want := must(status.New(codes.ResourceExhausted, "no room").WithDetails(&csi.Topology{}))
		r := newRig(t, passingHooks()).startDriver(func(stream grpc.ServerStream) error {
			if deadline, set := stream.Context().Deadline(); !set || time.Until(deadline) < 50*time.Minute || time.Until(deadline) > time.Hour {
				t.Errorf("the driver's deadline is %v", deadline)
			}
			trace := metadata.MD{"trace-bin": metadata.ValueFromIncomingContext(stream.Context(), "trace-bin")}
			stream.SetTrailer(trace)
			return stream.SendHeader(trace)
		})
		failing := newRig(t, passingHooks()).startDriver(func(grpc.ServerStream) error { return want.Err() })
		ctx, cancel := context.WithTimeout(metadata.AppendToOutgoingContext(t.Context(), "trace-bin", "\x00", "trace-bin", "2"), time.Hour)
		defer cancel()

		var header, trailer metadata.MD
		_, _ = r.call(ctx, method, nil, grpc.Header(&header), grpc.Trailer(&trailer))
		_, err := failing.call(ctx, method, nil)

		if sent := []string{"\x00", "2"}; !slices.Equal(header["trace-bin"], sent) || !slices.Equal(trailer["trace-bin"], sent) {
			t.Errorf("header %v, trailer %v", header, trailer)
		}
		if !proto.Equal(status.Convert(err).Proto(), want.Proto()) {
			t.Errorf("status = %v, want %v", status.Convert(err).Proto(), want.Proto())
		}
	})
}

func TestCancellationPasses(t *testing.T) {
	eachKind(t, func(t *testing.T, method string) {
		ctx, cancel := context.WithCancel(t.Context())
		seen := make(chan error)
		r := newRig(t, passingHooks()).startDriver(func(stream grpc.ServerStream) error {
			cancel()
			<-stream.Context().Done()
			seen <- stream.Context().Err()
			return nil
		})
		if _, err := r.call(ctx, method, nil); status.Code(err) != codes.Canceled || !errors.Is(<-seen, context.Canceled) {
			t.Errorf("err = %v", err)
		}
	})
}

func TestStreamsPassMessageByMessage(t *testing.T) {
	r := newRig(t, passingHooks()).startDriver(echo)
	stream := must(r.conn.NewStream(t.Context(), &grpc.StreamDesc{ClientStreams: true, ServerStreams: true}, privateMethod,
		grpc.ForceCodecV2(rawCodec{})))
	var reply frame
	for _, request := range []frame{frame("one"), {}, frame("three")} {
		if err := errors.Join(stream.SendMsg(&request), stream.RecvMsg(&reply)); err != nil || !bytes.Equal(reply, request) {
			t.Fatalf("sent %q, got %q, %v", request, reply, err)
		}
	}
	if err := errors.Join(stream.CloseSend(), stream.RecvMsg(&reply)); !errors.Is(err, io.EOF) {
		t.Errorf("the stream ended with %v", err)
	}
}

func TestParametersAreWithheldFromEveryCallThatHasThem(t *testing.T) {
	r := newRig(t, passingHooks()).startDriver(echo)
	var covered []string
	for name, method := range unaryMethods() {
		for _, field := range method.parameters {
			covered = append(covered, filepath.Base(name)+"."+string(field.Name()))
			request := method.request.New()
			for _, key := range []string{"ours/a", "ours/b", "type"} {
				request.Mutable(field).Map().Set(protoreflect.ValueOf(key).MapKey(), protoreflect.ValueOf("x"))
			}

			reply, err := r.call(t.Context(), name, must(proto.Marshal(request.Interface())))

			received := method.request.New()
			err = errors.Join(err, proto.Unmarshal(reply, received.Interface()))
			if got := received.Get(field).Map(); err != nil || got.Len() != 1 || !got.Has(protoreflect.ValueOf("type").MapKey()) {
				t.Errorf("%s: the driver got %v, %v", name, received.Interface(), err)
			}
		}
	}
	for _, want := range []string{"CreateVolume.parameters", "CreateVolume.mutable_parameters", "GetCapacity.parameters",
		"CreateSnapshot.parameters",
		"ValidateVolumeCapabilities.parameters", "ControllerModifyVolume.mutable_parameters", "CreateVolumeGroupSnapshot.parameters"} {
		if !slices.Contains(covered, want) {
			t.Errorf("%s is not among %v", want, covered)
		}
	}
}

func TestAPanicFailsOneCallAndLogsNoSecret(t *testing.T) {
	r := newRig(t, Hooks{
		CreateVolume: func(_ context.Context, request *csi.CreateVolumeRequest, _ Create) error { panic(request) },
	}).startDriver(echo)
	request := must(proto.Marshal(&csi.CreateVolumeRequest{Secrets: map[string]string{"key": "hunter2"}}))

	_, failed := r.call(t.Context(), csi.Controller_CreateVolume_FullMethodName, request)
	_, next := r.call(t.Context(), privateMethod, request)

	if status.Code(failed) != codes.Unavailable || next != nil {
		t.Errorf("the call ended with %v, and the next with %v", failed, next)
	}
	if log := string(must(os.ReadFile(r.log.Name()))); !strings.Contains(log, "panic") || strings.Contains(log+failed.Error(), "hunter2") {
		t.Errorf("log:\n%s", log)
	}
}

func TestBeforeTheDriverStarts(t *testing.T) {
	r := newRig(t, Hooks{})

	probe, err := csi.NewIdentityClient(r.conn).Probe(t.Context(), &csi.ProbeRequest{})
	if err != nil || probe.GetReady() == nil || probe.GetReady().GetValue() {
		t.Errorf("Probe = %v, %v; want not ready", probe, err)
	}
	if _, err := r.call(t.Context(), csi.Controller_DeleteVolume_FullMethodName, nil); status.Code(err) != codes.Unavailable {
		t.Errorf("DeleteVolume = %v, want Unavailable", err)
	}

	r.startDriver(echo)
	for err = errDriverAway; status.Code(err) == codes.Unavailable; {
		_, err = r.call(t.Context(), csi.Controller_DeleteVolume_FullMethodName, nil)
	}
	if err != nil {
		t.Errorf("with the driver up: %v", err)
	}
}

// A driver that is told to stop first sends its callers away, and then finishes their calls.
func TestCallersLoseTheirConnectionWithTheDriverButNoCall(t *testing.T) {
	arrived, release, answer := make(chan struct{}), make(chan struct{}), make(chan error, 1)
	r := newRig(t, Hooks{}).startDriver(func(stream grpc.ServerStream) error {
		close(arrived)
		<-release
		return echo(stream)
	})
	go func() {
		_, err := r.call(t.Context(), csi.Controller_DeleteVolume_FullMethodName, nil)
		answer <- err
	}()
	<-arrived

	go r.driver.GracefulStop()
	patience, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	if !r.conn.WaitForStateChange(patience, connectivity.Ready) {
		t.Error("the caller keeps its connection")
	}
	close(release)

	if err := <-answer; err != nil {
		t.Errorf("the call under way got %v", err)
	}
	if _, err := r.startDriver(echo).call(t.Context(), privateMethod, nil, grpc.WaitForReady(true)); err != nil {
		t.Errorf("a call to the next driver got %v", err)
	}
}
