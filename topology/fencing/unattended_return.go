package fencing

import (
	"fmt"
	"slices"
	"time"

	"github.com/csi-zonekeeper/csi-zonekeeper/topology"
	"github.com/csi-zonekeeper/csi-zonekeeper/topology/policy"
)

// statusTimeout covers a kubelet that has nothing new to report, and so writes its status every 5 minutes, with jitter.
const statusTimeout = 10 * time.Minute

// liftTaint ends the failover of a node that has returned, if it is clean.
func (s *step) liftTaint(record Record) {
	node, since := s.Live.Node, &s.unattended.cleanSince
	left := record.Leftovers(s.Snapshot, node)
	if s.unattended.backSince.IsZero() {
		s.unattended.backSince = s.Now
	}
	if !left.Clean() || !node.Ready || since.IsZero() {
		*since = s.Now
	}
	if !left.Clean() {
		s.say(newEvent(s.node, NodeReturned, "The node is back, and keeps the %s taint until it has rebooted or reported these gone: %s",
			UnresponsiveKey, left))
		if s.passed(s.unattended.backSince.Add(statusTimeout)) {
			s.block(s.node, notClean, "it has been back for %s, but has not reported these gone: %s; reboot it",
				rounded(s.Now.Sub(s.unattended.backSince)), left)
		}
		return
	}
	s.wakeAt(since.Add(unmountTimeout))
	// A kubelet that has restarted leaves volumesInUse as we edited it, until it has found its mounts again.
	if !node.Ready || taintedAsDown(node) || node.BootID == record.BootID && !s.passed(since.Add(unmountTimeout)) {
		return
	}
	spec, next := fields{}, "Another installation still needs the "
	if len(recordsOf(node)) == 1 {
		spec["taints"], next = slices.DeleteFunc(slices.Clone(node.Taints), isUnresponsiveTaint), "Removing the "
	}
	event := s.returned(policy.FailoverAuto, record.BootID, ", and has no stale mount. "+next+UnresponsiveKey+" taint")
	s.write(nodePatch(PatchNode, node, spec, map[string]*string{record.key: nil}, event))
}

// forgetRecords removes the annotations once someone has removed the taint by hand, so that no later taint revives them.
func (s *step) forgetRecords() {
	if len(outlivedRecords(s.node)) == 0 || len(s.out.Writes) > 0 {
		return
	}
	s.requestLive(ReadNodeAndLease)
	if s.liveAgrees() {
		s.write(nodePatch(PatchNode, s.Live.Node, fields{}, outlivedRecords(s.node), nil))
	}
}

// outlivedRecords returns the removal of each record that has lost its taint.
func outlivedRecords(node *topology.Node) map[string]*string {
	removals := map[string]*string{}
	if !slices.ContainsFunc(node.Taints, isUnresponsiveTaint) {
		for _, key := range recordKeys(node) {
			removals[key] = nil
		}
	}
	return removals
}

// followAudit reports whether a node came back after auto-audit would have moved its pods.
func (s *step) followAudit() {
	u, beat := &s.unattended, s.Heartbeats.nodes[s.Name]
	if u.audited == nil {
		return
	}
	s.wakeAfter(time.Second)
	if beat == nil || beat.lease.Renewed.Equal(u.auditedRenewal) {
		u.returned = time.Time{}
		return
	}
	if u.returned.IsZero() {
		u.returned = s.Now
	}
	// A new boot ID comes with the kubelet's first status, which may follow its first renewal.
	if s.node.BootID != u.audited.BootID || s.passed(u.returned.Add(idlePeriod)) {
		when := fmt.Sprintf(", %s after auto would have moved its pods", u.returned.Sub(u.at).Round(time.Second))
		s.emit(s.returned(policy.FailoverAutoAudit, u.audited.BootID, when))
		u.audited, u.returned = nil, time.Time{}
	}
}

func (s *step) returned(mode policy.Failover, bootID, more string) *Event {
	how, result := "without a reboot", Returned
	if s.node.BootID != bootID {
		how, result = "after a reboot", Rebooted
	}
	event := newEvent(s.node, NodeReturned, "The node has returned %s%s", how, more)
	event.Mode, event.Result = mode, result
	return event
}
