package provision

import (
	"context"

	"google.golang.org/protobuf/proto"
	"k8s.io/klog/v2"

	"github.com/csi-zonekeeper/csi-zonekeeper/sidecar/observe"
	"github.com/csi-zonekeeper/csi-zonekeeper/topology"
	"github.com/csi-zonekeeper/csi-zonekeeper/topology/placement"
	"github.com/csi-zonekeeper/csi-zonekeeper/topology/policy"
)

// audit reports what pin would do with a call, and returns the decision if that is to pin it.
func (p *Provisioner) audit(ctx context.Context, c *call) (result, *placement.Decision) {
	if c.Claim == nil || c.lookUpErr != nil || !p.config.Topology || !p.config.Cluster.State().Synced {
		return resultForwarded, nil
	}
	if err := p.readSnapshotSources(ctx, &c.Request); err != nil {
		klog.FromContext(ctx).Error(err, "Cannot audit a create", "claim", c.Claim.Key())
		return resultForwarded, nil
	}
	var decision placement.Decision
	p.decide(func(snapshot *topology.Snapshot) { decision = placement.Decide(snapshot, c.Request) })
	prefix, original := p.config.auditPrefix(), c.request.GetAccessibilityRequirements()
	switch {
	case decision.Verdict == placement.Forward:
		return resultForwarded, nil
	case decision.Verdict != placement.Pin:
		p.config.Events.Emit(c.Claim, reasonOf(decision.Verdict), "%s: forwarded, but pin would stop the claim: %s", prefix, decision.Why)
		return resultOf(decision.Verdict), nil
	case proto.Equal(decision.Narrow(original), original):
		return resultForwarded, &decision
	}
	p.config.Events.Emit(c.Claim, observe.ZonePinned, "%s: not pinned, but pin would choose %s: %s", prefix, decision.Place(), decision.Why)
	return resultPinned, &decision
}

// checkReply reports a disk that the pod cannot reach. It stays: it may be an adopted disk, full of data.
func (p *Provisioner) checkReply(c *call, expected placement.Decision, reported []topology.Term) {
	var reaches bool
	p.cache.View(func(snapshot *topology.Snapshot) {
		reaches = placement.Reaches(policy.ProfileOf(p.config.Driver).Zones(snapshot), reported, expected.Zone)
	})
	if reaches {
		return
	}
	p.config.Metrics.ZoneMismatches.WithLabelValues("create").Inc()
	if c.Claim == nil {
		return
	}
	advice := "Look for a class parameter or a source that overrides the zone"
	if c.mode != policy.PlacementPin {
		advice = "Set " + policy.PlacementKey + "=pin on the class"
	}
	p.config.Events.Emit(c.Claim, observe.ZoneMismatch,
		"The disk was needed in %s, but the driver made it at %s. It is kept. %s, and re-create the claim if its pod cannot run there",
		expected.Place(), placement.Describe(reported), advice)
}
