package fencing

import (
	"slices"
	"time"

	"github.com/csi-zonekeeper/csi-zonekeeper/topology"
	"github.com/csi-zonekeeper/csi-zonekeeper/topology/evacuation"
)

const (
	// ProbeWait is the longest that a failover waits for a machine to answer.
	ProbeWait = 400 * time.Millisecond
	// ProbeTimeout is how long a probe lasts. It covers one lost packet, and a late answer stops whatever is left to do.
	ProbeTimeout = 1500 * time.Millisecond
	// probeValidFor is how long after a probe has failed the port is still taken to be silent.
	probeValidFor = 3 * time.Second
	// answerValidFor is how long only silence can undo an answer. Anything else may come of a busy machine, ours or a peer.
	answerValidFor = 10 * time.Second
	// probeSpacing limits the probes of nodes that nobody has fenced to 50 a second.
	probeSpacing = 20 * time.Millisecond
	mostPeers    = 6
)

// Probe is a TLS handshake with a kubelet's port. Package kubelet carries it out.
type Probe struct {
	Node, Address string
	// Peers are the addresses of some Ready nodes' kubelets, to compare a refusal with.
	Peers []string
	Began time.Time
}

// ProbeOf returns the probe that shows whether a node's machine runs. The Node may be deleted. There is none if it names
// no address, or if another Node has that address now.
func ProbeOf(snapshot *topology.Snapshot, node *topology.Node, now time.Time) (Probe, bool) {
	if node == nil || node.KubeletAddress == "" {
		return Probe{}, false
	}
	if slices.ContainsFunc(snapshot.Nodes(), func(other *topology.Node) bool {
		return other.KubeletAddress == node.KubeletAddress && other.Name != node.Name && (other.Ready || !other.Created.Before(node.Created))
	}) {
		return Probe{}, false
	}
	probe := Probe{Node: node.Name, Address: node.KubeletAddress, Began: now}
	for _, peer := range sampleNodes(snapshot, mostPeers, func(other *topology.Node) bool {
		return other.Name != node.Name && other.Ready && other.KubeletAddress != "" && !other.Virtual()
	}) {
		probe.Peers = append(probe.Peers, peer.KubeletAddress)
	}
	return probe, true
}

// Answer is the outcome of a probe.
type Answer int

// The answers.
const (
	// Inconclusive is a failure at our own end.
	Inconclusive Answer = iota
	// NoAnswer is a time-out, or no route.
	NoAnswer
	// Accepted is a connection with no handshake. A service mesh accepts connections to dead machines.
	Accepted
	// Refused may be the machine's doing or a firewall's, as no peer answered either.
	Refused
	// RefusedAlone is a refusal while other kubelets answer: the machine runs, and its kubelet does not.
	RefusedAlone
	// Answered is a TLS handshake.
	Answered
)

// Alive reports whether the answer proves that the machine runs. No answer proves that one is off.
func (a Answer) Alive() bool { return a == Answered || a == RefusedAlone }

// Describe completes the sentence "Its machine runs: ...", for an answer that is Alive.
func (a Answer) Describe(address string) string {
	if a == RefusedAlone {
		return "it refuses connections to " + address + ", while other kubelets answer"
	}
	return "its kubelet answers at " + address
}

// portHistory is what has been heard from the kubelet's port of a node that is not Ready.
type portHistory struct {
	// probe is the latest. It is underWay until its answer comes.
	probe    Probe
	underWay bool
	// answer is that of the last probe to end, which it did at ended.
	answer Answer
	ended  time.Time
}

// Probed takes the outcome of a probe that a step has returned. Another step must follow.
func (f *Failover) Probed(probe Probe, answer Answer, now time.Time) {
	m := f.nodes[probe.Node]
	if m == nil || !m.port.probe.Began.Equal(probe.Began) {
		return
	}
	m.port.underWay = false
	if answer.Alive() || answer == NoAnswer || !m.port.answer.Alive() || now.Sub(m.port.ended) >= answerValidFor {
		m.port.answer, m.port.ended = answer, now
	}
}

// probeAhead keeps the answer fresh while there is something to delete, so that a failover need not wait for one.
func (s *step) probeAhead() {
	undeletedPod := func(p evacuation.PodPlan) bool { return p.Verdict != evacuation.Stays && !p.Pod.Forced }
	undeletedAttachment := func(a evacuation.AttachmentPlan) bool { return a.Goes && !a.Attachment.Deleting() }
	switch {
	case !slices.ContainsFunc(s.plan.Pods, undeletedPod) && !slices.ContainsFunc(s.plan.Attachments, undeletedAttachment):
	case s.state == evacuation.Unfenced:
		s.probeEvery(max(busyPeriod, time.Duration(len(s.nodes))*probeSpacing))
	default:
		s.probeEvery(busyPeriod)
	}
}

func (s *step) probeEvery(period time.Duration) {
	if !s.port.underWay && s.Now.Sub(s.port.probe.Began) >= period {
		probe, found := ProbeOf(s.Snapshot, s.last, s.Now)
		if !found {
			s.port = portHistory{}
			return
		}
		s.port.probe, s.port.underWay, s.out.Probe = probe, true, &probe
	}
	s.wakeAt(s.port.probe.Began.Add(period))
}

// portSilent reports whether the port has had its chance to answer, and has not. It is true if there is none to probe.
func (s *step) portSilent() bool {
	p := &s.port
	waitedFor := p.underWay && s.passed(p.probe.Began.Add(ProbeWait))
	return !p.answer.Alive() && (p.probe.Address == "" || waitedFor || s.Now.Sub(p.ended) <= probeValidFor)
}
