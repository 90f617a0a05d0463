package simdriver

import (
	"context"
	"slices"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/timestamppb"
)

// Snapshot is a copy of a disk as it was when the snapshot was asked for.
type Snapshot struct {
	Handle, Name string
	// Disk is the source's handle.
	Disk     string
	Bytes    int64
	Contents []string
	// Ready is when it can first be restored.
	Created, Ready time.Time

	zones []string
}

// IsReady tells whether the snapshot can be restored.
func (s Snapshot) IsReady() bool { return !time.Now().Before(s.Ready) }

// Snapshots returns the snapshots that exist, oldest first.
func (c *Cloud) Snapshots() []Snapshot {
	c.mu.Lock()
	defer c.mu.Unlock()
	snapshots := make([]Snapshot, 0, len(c.snapshots))
	for _, snapshot := range c.snapshots {
		snapshots = append(snapshots, *snapshot)
	}
	slices.SortFunc(snapshots, func(a, b Snapshot) int { return a.Created.Compare(b.Created) })
	return snapshots
}

// TakeSnapshot snapshots a disk behind the driver's back, and returns the snapshot's handle.
func (c *Cloud) TakeSnapshot(name, handle string) (string, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	taken, err := c.takeSnapshot(name, handle)
	if err != nil {
		return "", err
	}
	return taken.Handle, nil
}

func (c *Cloud) takeSnapshot(name, handle string) (*Snapshot, error) {
	takes := c.Config.FirstSnapshot
	for _, existing := range c.snapshots {
		switch {
		case existing.Name == name && existing.Disk == handle:
			return existing, nil
		case existing.Name == name:
			return nil, status.Errorf(codes.AlreadyExists, "snapshot %s is of another disk", name)
		case existing.Disk == handle && existing.IsReady():
			takes = c.Config.NextSnapshot
		}
	}
	disk := c.find(handle)
	if disk == nil {
		return nil, noDisk(handle)
	}
	now := time.Now()
	taken := &Snapshot{
		Handle: c.newID("snap", name), Name: name, Disk: handle, Bytes: disk.Bytes, Contents: slices.Clone(disk.Contents),
		Created: now, Ready: now.Add(takes), zones: disk.Zones,
	}
	c.snapshots[taken.Handle] = taken
	return taken, nil
}

func (c controller) CreateSnapshot(_ context.Context, request *csi.CreateSnapshotRequest) (*csi.CreateSnapshotResponse, error) {
	if request.GetName() == "" || request.GetSourceVolumeId() == "" {
		return nil, status.Error(codes.InvalidArgument, "a name and a source volume are required")
	}
	if err := c.cloud.Config.checkParameters(request.GetParameters()); err != nil {
		return nil, err
	}
	taken, err := c.cloud.takeSnapshot(request.GetName(), request.GetSourceVolumeId())
	if err != nil {
		return nil, err
	}
	return &csi.CreateSnapshotResponse{Snapshot: &csi.Snapshot{
		SnapshotId: taken.Handle, SourceVolumeId: taken.Disk, SizeBytes: taken.Bytes,
		CreationTime: timestamppb.New(taken.Created), ReadyToUse: taken.IsReady(),
	}}, nil
}

func (c controller) DeleteSnapshot(_ context.Context, request *csi.DeleteSnapshotRequest) (*csi.DeleteSnapshotResponse, error) {
	if request.GetSnapshotId() == "" {
		return nil, status.Error(codes.InvalidArgument, "a snapshot id is required")
	}
	delete(c.cloud.snapshots, request.GetSnapshotId())
	return &csi.DeleteSnapshotResponse{}, nil
}
