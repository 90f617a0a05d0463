// Package tools finds, builds or downloads the programs that the tests run.
package tools

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"time"
)

const (
	// FoldersEnv names folders, separated as in PATH, whose programs are used instead of downloads.
	FoldersEnv = "TESTBED_BIN"
	// VersionEnv chooses the Kubernetes release.
	VersionEnv = "TESTBED_KUBERNETES"

	defaultKubernetes = "1.34.3"
)

// Finder resolves each program once.
type Finder struct {
	// Root is the top of the repository.
	Root string
	// Kubernetes is the release that was asked for, such as "1.30.3", or empty if any will do.
	Kubernetes string

	folders  []string
	cache    string
	catalog  map[string]download
	progress io.Writer

	mu    sync.Mutex
	found map[string]func() (string, error)
}

// NewFinder returns a Finder for the repository around the working directory. It reports slow steps to progress.
func NewFinder(progress io.Writer) (*Finder, error) {
	root, err := repositoryRoot()
	if err != nil {
		return nil, err
	}
	cache, err := os.UserCacheDir()
	if err != nil {
		return nil, err
	}
	kubernetes := strings.TrimPrefix(os.Getenv(VersionEnv), "v")
	return &Finder{
		Root:       root,
		Kubernetes: kubernetes,
		folders:    filepath.SplitList(os.Getenv(FoldersEnv)),
		cache:      filepath.Join(cache, "csi-zonekeeper"),
		catalog:    catalog(cmp.Or(kubernetes, defaultKubernetes)),
		progress:   progress,
		found:      map[string]func() (string, error){},
	}, nil
}

// Path returns where a program is. The project's own are built from the working tree.
func (f *Finder) Path(ctx context.Context, program string) (string, error) {
	f.mu.Lock()
	resolve, ok := f.found[program]
	if !ok {
		resolve = sync.OnceValues(func() (string, error) { return f.resolve(ctx, program) })
		f.found[program] = resolve
	}
	f.mu.Unlock()
	return resolve()
}

func (f *Finder) resolve(ctx context.Context, program string) (string, error) {
	if program == "csi-zonekeeper" || program == "kubectl-zonekeeper" {
		defer f.announceIfSlow("building " + program)()
		path := filepath.Join(f.Root, "bin", program)
		_, err := output(ctx, f.Root, "go", "build", "-o", path, "./cmd/"+program)
		return path, err
	}
	for _, folder := range f.folders {
		if _, err := os.Stat(folder); err != nil {
			return "", fmt.Errorf("%s names a folder that cannot be read: %w", FoldersEnv, err)
		}
		if path, err := exec.LookPath(filepath.Join(folder, program)); err == nil {
			return filepath.Abs(path)
		}
	}
	if d, ok := f.catalog[program]; ok {
		return f.fetch(ctx, program, d)
	}
	defer f.announceIfSlow("building " + program + ", which can take minutes the first time")()
	return output(ctx, filepath.Join(f.Root, "test"), "go", "tool", "-n", program)
}

func (f *Finder) announceIfSlow(step string) (done func()) {
	timer := time.AfterFunc(3*time.Second, func() { fmt.Fprintln(f.progress, step) })
	return func() { timer.Stop() }
}

func output(ctx context.Context, dir, program string, args ...string) (string, error) {
	var stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Dir, cmd.Stderr = dir, &stderr
	stdout, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("%s: %w\n%s", cmd, err, &stderr)
	}
	return strings.TrimSpace(string(stdout)), nil
}

func repositoryRoot() (string, error) {
	dir, err := os.Getwd()
	if err != nil {
		return "", err
	}
	for ; dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, "deploy", "rbac")); err == nil {
			return dir, nil
		}
	}
	return "", errors.New("run this inside a clone of csi-zonekeeper")
}
