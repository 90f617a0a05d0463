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

// The outcome label of zonekeeper_audit_disks_total.
const (
	outcomeUnchanged = "unchanged"
	outcomeOtherZone = "other_zone"
	outcomeStranded  = "stranded"
	outcomeHeld      = "held"
)

// startAuditCounters exists because a series that starts at 1 shows no increase.
func (p *Provisioner) startAuditCounters(class *topology.Class) {
	if p.config.audits(class) {
		for _, outcome := range []string{outcomeUnchanged, outcomeOtherZone, outcomeStranded, outcomeHeld} {
			p.config.Metrics.AuditDisks.WithLabelValues(class.Name, outcome)
		}
	}
}

// audit returns what pin would do with a call. The decision is nil if that is unknown.
func (p *Provisioner) audit(ctx context.Context, c *call) (result, *placement.Decision) {
	if c.Claim == nil || c.lookUpErr != nil || !p.config.Topology || !p.config.Cluster.State().Synced {
		return resultForwarded, nil
	}
	if err := p.readSnapshotSources(ctx, &c.Request); err != nil {
		klog.FromContext(ctx).Error(err, "Cannot audit a create", "pvc", c.Claim.Key())
		return resultForwarded, nil
	}
	var decision placement.Decision
	p.decide(func(snapshot *topology.Snapshot) { decision = placement.Decide(snapshot, c.Request) })
	if decision.Verdict == placement.Pin && proto.Equal(decision.Narrow(c.requirement), c.requirement) {
		return resultForwarded, &decision
	}
	return resultOf(decision.Verdict), &decision
}

// reportAudit compares the disk that the driver has made with the one that pin would have asked for.
func (p *Provisioner) reportAudit(c *call, decision placement.Decision, reported []topology.Term) {
	outcome, prefix := outcomeUnchanged, p.config.auditPrefix()
	switch {
	case decision.Verdict == placement.Forward:
	case decision.Verdict != placement.Pin:
		outcome = outcomeHeld
		p.config.Events.Emit(c.Claim, reasonOf(decision.Verdict), "%s: the disk was made, but pin would hold the PVC: %s", prefix, decision.Why)
	case !p.reaches(reported, decision.Zone):
		outcome = outcomeOtherZone
		p.config.Events.Emit(c.Claim, observe.ZonePinned, "%s: the disk was made at %s, but pin would choose %s: %s",
			prefix, placement.Describe(reported), decision.Place(), decision.Why)
		p.config.Cluster.ViewCopy(func(snapshot *topology.Snapshot) {
			if decision.Strands(snapshot, reported) {
				outcome = outcomeStranded
				p.reportMismatch(c, decision, reported, "Set "+policy.PlacementKey+"=pin on StorageClass "+c.Class.Name)
			}
		})
	}
	p.config.Metrics.AuditDisks.WithLabelValues(c.Class.Name, outcome).Inc()
}
