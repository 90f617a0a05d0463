package realnodes

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"syscall"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
)

// dataFile is the only file on a disk: the database's log. The node plugin mounts its folder and not the whole
// file system, since a kubelet does not unstage a volume while the same folder is mounted elsewhere.
const dataFile = "data/log"

// disks gives the simulated cloud's disks real file systems. Each attachment is a tmpfs of its own, filled at the attach and
// saved at the detach. The detach also makes it read-only, so a mount that outlives it fails as ext4 does without its device.
type disks struct {
	machines string

	mu       sync.Mutex
	saved    map[string][]byte // by the id of a disk or a snapshot
	attached map[string]string // the latest mount point, by the id of a disk
}

// follow does to the data what the cloud has just done to its records.
func (d *disks) follow(request, reply any) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	switch r := request.(type) {
	case *csi.ControllerPublishVolumeRequest:
		return d.attach(r.GetVolumeId(), filepath.Join(d.machines, r.GetNodeId(), "disks", r.GetVolumeId()))
	case *csi.ControllerUnpublishVolumeRequest:
		return d.detach(r.GetVolumeId(), filepath.Join(d.machines, r.GetNodeId(), "disks", r.GetVolumeId()))
	}
	switch r := reply.(type) {
	case *csi.CreateVolumeResponse:
		source := r.GetVolume().GetContentSource()
		return d.copyOnce(r.GetVolume().GetVolumeId(), source.GetSnapshot().GetSnapshotId()+source.GetVolume().GetVolumeId())
	case *csi.CreateSnapshotResponse:
		return d.copyOnce(r.GetSnapshot().GetSnapshotId(), r.GetSnapshot().GetSourceVolumeId())
	}
	return nil
}

func (d *disks) copyOnce(to, from string) (err error) {
	if _, exists := d.saved[to]; !exists {
		d.saved[to], err = d.current(from)
	}
	return err
}

func (d *disks) attach(id, dir string) error {
	if _, err := os.Stat(dir); err == nil {
		return nil
	}
	data, err := d.current(id)
	if err := errors.Join(err, mountAll(mount{source: id, target: dir, kind: "tmpfs"})); err != nil {
		return err
	}
	d.attached[id] = dir
	file := filepath.Join(dir, dataFile)
	return errors.Join(os.Mkdir(filepath.Dir(file), 0o755), os.WriteFile(file, data, 0o644))
}

func (d *disks) detach(id, dir string) error {
	if _, err := os.Stat(dir); errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	readOnly := mount{target: dir, flags: syscall.MS_REMOUNT | syscall.MS_RDONLY}
	err := mountAll(readOnly)
	for ; errors.Is(err, syscall.EBUSY); err = mountAll(readOnly) { // until the write that is under way has ended
		time.Sleep(time.Millisecond)
	}
	if err == nil && d.attached[id] == dir {
		d.saved[id], err = d.current(id)
		delete(d.attached, id)
	}
	return errors.Join(err, syscall.Unmount(dir, syscall.MNT_DETACH), os.Remove(dir))
}

func (d *disks) current(id string) ([]byte, error) {
	if dir, ok := d.attached[id]; ok {
		return os.ReadFile(filepath.Join(dir, dataFile))
	}
	return d.saved[id], nil
}

func (d *disks) read(id string) ([]byte, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.current(id)
}
