package testbed

import (
	"context"
	"errors"
	"fmt"
	"io"
	"runtime"
	"slices"
	"sync"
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
	ctx context.Context //nolint:containedctx // As in testing.T.
	log io.Writer

	mu       sync.Mutex
	cleanups []func()
	failures []error
}

func (s *script) Context() context.Context { return s.ctx }

func (s *script) Helper() {}

func (s *script) Logf(format string, args ...any) { _, _ = fmt.Fprintf(s.log, format+"\n", args...) }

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
