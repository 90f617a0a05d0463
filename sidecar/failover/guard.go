package failover

import (
	"context"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"k8s.io/klog/v2"

	"github.com/csi-zonekeeper/csi-zonekeeper/topology"
	"github.com/csi-zonekeeper/csi-zonekeeper/topology/evacuation"
)

const (
	// refusal is in every answer of the guard. The attacher copies it to the VolumeAttachment, where the leader finds it.
	refusal = "csi-zonekeeper holds this attach"
	// startUpWait is the only time that a call waits: the attacher's workers also serve the detaches.
	startUpWait = 2 * time.Second
)

// Guard keeps a single-node disk from being attached while it still detaches from another node. Kubernetes has a check
// of its own, but drops it after one failed detach.
type Guard struct{ config Config }

// NewGuard returns a guard for the one driver in the config. It needs no leadership, and makes no API calls.
func NewGuard(config Config) *Guard { return &Guard{config} }

// Check returns nil if the call may go to the driver, and otherwise its answer.
func (g *Guard) Check(ctx context.Context, request *csi.ControllerPublishVolumeRequest) error {
	if multiNode(request.GetVolumeCapability().GetAccessMode().GetMode()) {
		return nil
	}
	if !g.config.DryRun && g.starting(ctx) {
		return status.Error(codes.Unavailable, refusal+" until it has read the cluster's VolumeAttachments")
	}
	var detaching []*topology.Attachment
	g.config.Cluster.View(func(s *topology.Snapshot) {
		detaching = evacuation.Detaching(s, topology.Disk{Driver: g.config.Drivers[0], Handle: request.GetVolumeId()}, request.GetNodeId())
	})
	if len(detaching) == 0 {
		return nil
	}
	old := detaching[0]
	g.config.Metrics.GuardRefusals.Inc()
	klog.FromContext(ctx).Info("Refusing an attach: the disk is still detaching", "volumeAttachment", old.Name, "node", old.Node, "dryRun", g.config.DryRun)
	if g.config.DryRun {
		return nil
	}
	return status.Errorf(codes.Unavailable, "%s until the disk has detached from node %s (VolumeAttachment %s)", refusal, old.Node, old.Name)
}

// starting is false once the API has failed: whatever the cache holds then must do, or nothing could be attached.
func (g *Guard) starting(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(ctx, startUpWait)
	defer cancel()
	state := g.config.Cluster.Settled(ctx)
	return !state.Synced && state.Failure == nil
}

func multiNode(mode csi.VolumeCapability_AccessMode_Mode) bool {
	return mode == csi.VolumeCapability_AccessMode_MULTI_NODE_READER_ONLY ||
		mode == csi.VolumeCapability_AccessMode_MULTI_NODE_SINGLE_WRITER ||
		mode == csi.VolumeCapability_AccessMode_MULTI_NODE_MULTI_WRITER
}
