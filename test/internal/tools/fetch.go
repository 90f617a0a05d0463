package tools

import (
	"context"
	"os"
	"path/filepath"
	"syscall"
)

// source is a package of programs: Go builds it, or it comes from conda-forge or Debian.
type source interface {
	// id names the package and its version.
	id(ctx context.Context, f *Finder) (string, error)
	// install creates dir with the package's files. The parent of dir is empty, and is for scratch files.
	install(ctx context.Context, f *Finder, dir string) error
}

// fetch returns a package's folder in the cache. The folder appears whole or not at all, so an interrupted run is safe.
func (f *Finder) fetch(ctx context.Context, from source) (string, error) {
	id, err := from.id(ctx, f)
	if err != nil {
		return "", err
	}
	dir := filepath.Join(f.cache, id)
	if exists(dir) {
		return dir, nil
	}
	if err := os.MkdirAll(f.cache, 0o750); err != nil {
		return "", err
	}
	lock, err := os.Create(dir + ".lock")
	if err != nil {
		return "", err
	}
	defer func() { _ = lock.Close() }()
	if err := syscall.Flock(int(lock.Fd()), syscall.LOCK_EX); err != nil {
		return "", err
	}
	if exists(dir) { // another run got it meanwhile
		return dir, nil
	}

	scratch, err := os.MkdirTemp(f.cache, "partial")
	if err != nil {
		return "", err
	}
	defer func() { _ = os.RemoveAll(scratch) }()
	unpacked := filepath.Join(scratch, "package")
	if err := from.install(ctx, f, unpacked); err != nil {
		return "", err
	}
	return dir, os.Rename(unpacked, dir)
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}
