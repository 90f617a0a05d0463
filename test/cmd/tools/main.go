// Command tools gets the programs named in its arguments, and links them into bin/tools.
package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/signal"
	"path/filepath"

	"github.com/csi-zonekeeper/csi-zonekeeper/test/internal/tools"
)

func main() {
	if err := link(os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, "error:", err)
		os.Exit(1)
	}
}

func link(programs []string) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	finder, err := tools.NewFinder(os.Stderr)
	if err != nil {
		return err
	}
	if err := finder.Prepare(ctx, programs...); err != nil {
		return err
	}
	dir := filepath.Join(finder.Root, "bin", "tools")
	if err := os.MkdirAll(dir, 0o750); err != nil {
		return err
	}
	for _, program := range programs {
		path, err := finder.Path(ctx, program)
		if err != nil {
			return err
		}
		name := filepath.Join(dir, program)
		if path == name { // TESTBED_BIN names this very folder
			continue
		}
		if err := os.Remove(name); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		if err := os.Symlink(path, name); err != nil {
			return err
		}
	}
	return nil
}
