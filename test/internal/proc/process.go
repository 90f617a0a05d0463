// Package proc runs child processes that log to a file and die with their parent.
package proc

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"sync"
	"syscall"
	"time"
)

const restartDelay = 500 * time.Millisecond

// Spec says how to run a program.
type Spec struct {
	Name    string
	Path    string
	Args    []string
	Env     []string // the whole environment: nothing is inherited
	LogPath string
	// Hostname gives the process a UTS namespace of its own. It needs Linux.
	Hostname string
	// PrivateNetwork gives it a network namespace of its own, with every link down. It needs Linux.
	PrivateNetwork bool
	// Supervised restarts the process when it exits by itself, as a kubelet would.
	Supervised bool
}

// Process is a program that can be started and stopped any number of times.
// Its Spec may be changed while it is stopped.
type Process struct {
	Spec

	mu      sync.Mutex
	current *run // nil while stopped on purpose
	crashes []error
}

type run struct {
	process *os.Process
	done    chan struct{}
	err     error // valid once done is closed
}

// New returns a process that has not been started.
func New(spec Spec) *Process { return &Process{Spec: spec} }

// Start starts the process, unless it runs already.
func (p *Process) Start() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.current != nil && !p.current.exited() {
		return nil
	}
	return p.launch()
}

func (p *Process) launch() error {
	log, err := os.OpenFile(p.LogPath, os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
	if err != nil {
		return fmt.Errorf("start %s: %w", p.Name, err)
	}
	defer func() { _ = log.Close() }()

	cmd, err := command(p.Spec)
	if err != nil {
		return fmt.Errorf("start %s: %w", p.Name, err)
	}
	cmd.Env = append([]string{"PATH=" + os.Getenv("PATH")}, p.Env...)
	cmd.Stdout, cmd.Stderr = log, log

	r := &run{done: make(chan struct{})}
	started := make(chan error)
	go p.attend(cmd, r, started)
	if err := <-started; err != nil {
		return fmt.Errorf("start %s: %w", p.Name, err)
	}
	p.current = r
	return nil
}

func (p *Process) attend(cmd *exec.Cmd, r *run, started chan<- error) {
	// The parent-death signal follows the thread that forked, so that thread must outlive the child.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	err := cmd.Start()
	r.process = cmd.Process
	started <- err
	if err != nil {
		return
	}
	r.err = cmd.Wait()
	close(r.done)

	p.mu.Lock()
	defer p.mu.Unlock()
	if p.current != r {
		return
	}
	p.crashes = append(p.crashes, fmt.Errorf("%s ended by itself: %s", p.Name, cmd.ProcessState))
	if p.Supervised {
		time.AfterFunc(restartDelay, func() { p.relaunch(r) })
	}
}

func (p *Process) relaunch(after *run) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.current != after {
		return
	}
	if err := p.launch(); err != nil {
		p.crashes = append(p.crashes, err)
	}
}

// Kill ends the process with SIGKILL. It stays down until Start.
func (p *Process) Kill() { _ = p.stop(syscall.SIGKILL, time.Minute) }

// Terminate sends SIGTERM and returns nil if the process exits with status 0 within grace.
// It stays down until Start.
func (p *Process) Terminate(grace time.Duration) error { return p.stop(syscall.SIGTERM, grace) }

// Restart kills the process and starts it again.
func (p *Process) Restart() error {
	p.Kill()
	return p.Start()
}

func (p *Process) stop(signal syscall.Signal, grace time.Duration) error {
	p.mu.Lock()
	r := p.current
	p.current = nil
	p.mu.Unlock()
	if r == nil {
		return fmt.Errorf("%s is not running", p.Name)
	}
	_ = r.process.Signal(signal) // fails only if it has exited already
	select {
	case <-r.done:
		return r.err
	case <-time.After(grace):
		_ = r.process.Kill()
		<-r.done
		return fmt.Errorf("%s still ran %s after %s", p.Name, grace, signal)
	}
}

// Signal sends a signal, such as SIGSTOP or SIGCONT, and does not wait.
func (p *Process) Signal(signal os.Signal) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.current == nil {
		return fmt.Errorf("%s is not running", p.Name)
	}
	return p.current.process.Signal(signal)
}

// PID returns the process's id, or 0 if it is not running.
func (p *Process) PID() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.current == nil || p.current.exited() {
		return 0
	}
	return p.current.process.Pid
}

// Crashed describes every exit that Kill or Terminate did not cause, and is nil if there was none.
func (p *Process) Crashed() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	return errors.Join(p.crashes...)
}

// Log returns all that the process has printed, over all its runs.
func (p *Process) Log() string {
	data, _ := os.ReadFile(p.LogPath) // no file before the first start
	return string(data)
}

// Tail returns the last lines of the log.
func (p *Process) Tail(lines int) string {
	all := strings.Split(strings.TrimSpace(p.Log()), "\n")
	return strings.Join(all[max(0, len(all)-lines):], "\n")
}

func (r *run) exited() bool {
	select {
	case <-r.done:
		return true
	default:
		return false
	}
}
