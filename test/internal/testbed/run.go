package testbed

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"runtime"
	"slices"
	"sync"
	"syscall"

	"k8s.io/klog/v2"
)

// T is the part of testing.TB that a world needs. Run provides one outside tests.
type T interface {
	Context() context.Context
	Cleanup(func())
	Errorf(format string, args ...any)
	Fatalf(format string, args ...any)
	Logf(format string, args ...any)
	Failed() bool
	Helper()
}

// Main is the whole of a program that uses the testbed. It cleans up on Ctrl-C too, and returns an exit code.
func Main(body func(T, *Bed)) int {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	defer stop()
	klog.SetLogger(klog.Logger{}) // watches complain whenever an API server stops
	bed, err := New(os.Stderr)
	if err == nil {
		err = Run(ctx, os.Stderr, func(t T) { body(t, bed) })
		err = errors.Join(err, bed.Close())
	}
	switch {
	case errors.Is(err, context.Canceled):
		fmt.Fprintln(os.Stderr, "\nstopped, and cleaned up")
		return 130
	case err != nil:
		fmt.Fprintln(os.Stderr, "error:", err)
		return 1
	}
	return 0
}

// Run calls body as the testing package would, runs its clean-ups, and returns what it reported as errors.
// Once ctx ends, as on Ctrl-C, failures are no longer reported: Run cleans up and returns ctx's error.
func Run(ctx context.Context, log io.Writer, body func(T)) error {
	s := &script{ctx: ctx, log: log}
	untilExit(func() { body(s) })
	for _, cleanup := range slices.Backward(s.cleanups) {
		untilExit(cleanup)
	}
	return errors.Join(append(s.failures, ctx.Err())...)
}

func untilExit(f func()) {
	var done sync.WaitGroup
	done.Add(1)
	go func() {
		defer done.Done()
		f()
	}()
	done.Wait()
}

type script struct {
	ctx context.Context // As in testing.T.
	log io.Writer

	mu       sync.Mutex
	cleanups []func()
	failures []error
}

func (s *script) Context() context.Context { return s.ctx }

func (s *script) Helper() {}

func (s *script) Logf(format string, args ...any) { fmt.Fprintf(s.log, format+"\n", args...) }

func (s *script) Cleanup(f func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.cleanups = append(s.cleanups, f)
}

func (s *script) Errorf(format string, args ...any) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ctx.Err() == nil {
		s.failures = append(s.failures, fmt.Errorf(format, args...))
	}
}

func (s *script) Fatalf(format string, args ...any) {
	s.Errorf(format, args...)
	runtime.Goexit()
}

func (s *script) Failed() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.failures) > 0
}
