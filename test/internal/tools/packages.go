package tools

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
)

// conda is a package of conda-forge.
type conda struct{ name, version string }

func (c conda) id(context.Context, *Finder) (string, error) { return c.name + "-" + c.version, nil }

func (c conda) install(ctx context.Context, f *Finder, dir string) error {
	clients := []string{"micromamba", "mamba", "conda"}
	i := slices.IndexFunc(clients, onPath)
	if i < 0 {
		return errors.New("it comes from conda-forge: install micromamba, mamba or conda")
	}
	defer f.announce(fmt.Sprintf("downloading %s %s from conda-forge", c.name, c.version))()
	_, err := output(ctx, filepath.Dir(dir), clients[i], "create", "--yes", "--quiet", "--no-deps", "--prefix", dir,
		"--override-channels", "--channel", "conda-forge", c.name+"="+c.version)
	return err
}

// debian is a package, by the names that it has in different releases of Debian and Ubuntu.
type debian []string

func (d debian) id(context.Context, *Finder) (string, error) { return d[0] + "-deb", nil }

// install uses package lists of its own: it needs no root, and changes nothing on the machine.
func (d debian) install(ctx context.Context, f *Finder, dir string) error {
	if !onPath("apt-get") {
		return fmt.Errorf("it comes from Debian's package %s, and there is no apt-get", d[0])
	}
	defer f.announce("downloading Debian's " + d[0])()
	scratch := filepath.Dir(dir)
	if err := os.Mkdir(filepath.Join(scratch, "partial"), 0o750); err != nil {
		return err
	}
	apt := func(args ...string) error {
		options := []string{"-o", "Dir::State::Lists=" + scratch, "-o", "Dir::Cache=" + scratch, "-o", "APT::Sandbox::User=root"}
		_, err := output(ctx, scratch, "apt-get", append(options, args...)...)
		return err
	}
	if err := apt("update"); err != nil {
		return err
	}
	var failures error
	for _, name := range d {
		err := apt("download", name)
		if err == nil {
			_, err = output(ctx, scratch, "sh", "-c", `dpkg --extract ./*.deb "$0"`, dir)
			return err
		}
		failures = errors.Join(failures, err)
	}
	return failures
}

func onPath(program string) bool {
	_, err := exec.LookPath(program)
	return err == nil
}
