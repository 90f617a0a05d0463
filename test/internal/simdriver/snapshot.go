package simdriver

import (
	"context"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/timestamppb"
)

// TakeSnapshot snapshots a disk behind the driver's back, and returns the snapshot's handle.
func (c *Cloud) TakeSnapshot(name, handle string) (string, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	taken, err := c.takeSnapshot(name, handle)
	return taken.GetSnapshotId(), err
}

func (c *Cloud) takeSnapshot(name, handle string) (*csi.Snapshot, error) {
	for _, existing := range c.snapshots {
		if existing.name != name {
			continue
		}
		if existing.GetSourceVolumeId() != handle {
			return nil, status.Errorf(codes.AlreadyExists, "snapshot %s is of another disk", name)
		}
		return existing.Snapshot, nil
	}
	disk := c.find(handle)
	if disk == nil {
		return nil, noDisk(handle)
	}
	taken := &csi.Snapshot{
		SnapshotId: c.newID("snap", name), SourceVolumeId: handle,
		SizeBytes: disk.Bytes, CreationTime: timestamppb.Now(), ReadyToUse: true,
	}
	c.snapshots[taken.GetSnapshotId()] = snapshot{Snapshot: taken, name: name, zones: disk.Zones}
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
	return &csi.CreateSnapshotResponse{Snapshot: taken}, nil
}

func (c controller) DeleteSnapshot(_ context.Context, request *csi.DeleteSnapshotRequest) (*csi.DeleteSnapshotResponse, error) {
	if request.GetSnapshotId() == "" {
		return nil, status.Error(codes.InvalidArgument, "a snapshot id is required")
	}
	delete(c.cloud.snapshots, request.GetSnapshotId())
	return &csi.DeleteSnapshotResponse{}, nil
}
