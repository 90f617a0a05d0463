package tools

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
)

// source puts a program somewhere under an empty folder, and returns its path.
type source struct {
	name    string
	install func(ctx context.Context, dir, program string) (string, error)
}

func (f *Finder) fetch(ctx context.Context, program string, d download) (string, error) {
	path := filepath.Join(f.cache, program+"-"+d.version, program)
	if _, err := os.Stat(path); err == nil {
		return path, nil
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o750); err != nil {
		return "", err
	}
	var failures error
	for _, s := range d.sources() {
		fmt.Fprintf(f.progress, "getting %s %s with %s\n", program, d.version, s.name)
		err := s.installAt(ctx, path)
		if err == nil || ctx.Err() != nil {
			return path, err
		}
		failures = errors.Join(failures, fmt.Errorf("%s: %w", s.name, err))
	}
	return "", fmt.Errorf("cannot get %s; put it in a folder and name that in %s\n%w", program, FoldersEnv, failures)
}

func (d download) sources() []source {
	var sources []source
	clients := []string{"micromamba", "mamba", "conda"}
	if i := slices.IndexFunc(clients, onPath); i >= 0 && d.conda != "" {
		sources = append(sources, source{clients[i], func(ctx context.Context, dir, program string) (string, error) {
			prefix := filepath.Join(dir, "env")
			_, err := output(ctx, dir, clients[i], "create", "--yes", "--quiet", "--no-deps", "--prefix", prefix,
				"--override-channels", "--channel", "conda-forge", d.conda)
			return filepath.Join(prefix, "bin", program), err
		}})
	}
	if len(d.debian) > 0 && onPath("apt-get") {
		sources = append(sources, source{"apt-get", d.fromDebian})
	}
	if d.release != "" {
		sources = append(sources, source{"its own release", d.fromRelease})
	}
	if d.module != "" {
		sources = append(sources, source{"go install", func(ctx context.Context, dir, program string) (string, error) {
			_, err := output(ctx, dir, "env", "GOBIN="+dir, "go", "install", d.module)
			return filepath.Join(dir, program), err
		}})
	}
	return sources
}

// installAt makes the program appear at path whole or not at all, so that concurrent and interrupted runs are safe.
func (s source) installAt(ctx context.Context, path string) error {
	dir, err := os.MkdirTemp(filepath.Dir(path), "partial")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(dir) }()
	installed, err := s.install(ctx, dir, filepath.Base(path))
	if err != nil {
		return err
	}
	content, err := os.Open(installed) // may be a link into a package cache
	if err != nil {
		return err
	}
	defer func() { _ = content.Close() }()
	whole := filepath.Join(dir, "whole")
	if err := writeProgram(whole, content); err != nil {
		return err
	}
	return os.Rename(whole, path)
}

// fromDebian unpacks a package with package lists of its own: it needs no root, and installs nothing.
func (d download) fromDebian(ctx context.Context, dir, program string) (string, error) {
	if err := os.Mkdir(filepath.Join(dir, "partial"), 0o750); err != nil {
		return "", err
	}
	apt := []string{"-o", "Dir::State::Lists=" + dir, "-o", "Dir::Cache=" + dir, "-o", "APT::Sandbox::User=root"}
	if _, err := output(ctx, dir, "apt-get", slices.Concat(apt, []string{"update"})...); err != nil {
		return "", err
	}
	var err error
	for _, name := range d.debian {
		if _, err = output(ctx, dir, "apt-get", slices.Concat(apt, []string{"download", name})...); err == nil {
			_, err = output(ctx, dir, "sh", "-c", "dpkg --extract ./*.deb root")
			break
		}
	}
	return filepath.Join(dir, "root", "usr", "bin", program), err
}

func writeProgram(path string, content io.Reader) error {
	file, err := os.OpenFile(path, os.O_CREATE|os.O_EXCL|os.O_WRONLY, 0o700)
	if err != nil {
		return err
	}
	_, err = io.Copy(file, content)
	return errors.Join(err, file.Close())
}

func onPath(program string) bool {
	_, err := exec.LookPath(program)
	return err == nil
}
