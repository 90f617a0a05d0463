package evacuation

import (
	"cmp"
	"slices"

	"github.com/csi-zonekeeper/csi-zonekeeper/topology"
)

// Loss is some nodes that die and are fenced together. Its functions add what a snapshot leaves out, and may be nil.
type Loss struct {
	Nodes []string
	// Replacement returns the pod that has already been made to replace a Terminating one, or nil.
	Replacement func(*topology.Pod) *topology.Pod
	// Hindrances returns what else is in the way of a pod's replacement. NoNode makes the verdict Nowhere, and any
	// other cause Blocked.
	Hindrances func(*topology.Pod) []Reason
}

// Outcome returns a plan for each node, in order, that says what becomes of every pod with a volume, whether
// csi-zonekeeper moves it or Kubernetes does. It includes the pods that already wait elsewhere for a disk of that node.
func (l Loss) Outcome(snapshot *topology.Snapshot) []Plan {
	plans := make([]Plan, len(l.Nodes))
	var leaving, others []*PodPlan
	for i, name := range l.Nodes {
		plans[i] = l.decide(snapshot, name)
		for j := range plans[i].Pods {
			if pod := &plans[i].Pods[j]; pod.Verdict != Stays && pod.Verdict != Nowhere && pod.To == nil {
				leaving = append(leaving, pod)
			}
		}
		others = append(others, evictedBeside(snapshot, plans[i])...)
	}
	reschedule(snapshot, leaving, others, l.Nodes)
	return plans
}

func (l Loss) decide(snapshot *topology.Snapshot, name string) Plan {
	plan := decideLost(snapshot, nil, name)
	ours := plan.Pods
	plan.Pods = nil
	for _, pod := range slices.SortedFunc(slices.Values(snapshot.PodsOn(name)), func(a, b *topology.Pod) int {
		return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
	}) {
		i := slices.IndexFunc(ours, func(p PodPlan) bool { return p.Pod == pod })
		switch {
		case len(pod.Claims)+len(pod.InlineDisks) == 0, pod.Finished && !pod.Terminating:
		case !pod.Terminating && tolerates(pod, plan.Node):
			plan.Pods = append(plan.Pods, PodPlan{Pod: pod, Verdict: Stays, Reasons: []Reason{because(Toleration, "it tolerates the out-of-service taint")}})
		case i >= 0 && ours[i].Verdict != Stays:
			plan.Pods = append(plan.Pods, l.complete(snapshot, ours[i]))
		default:
			evicted := (&decision{}).decidePod(user{Pod: pod})
			evicted.Reasons = append(evicted.Reasons, because(FailoverOff, "csi-zonekeeper leaves it to Kubernetes"))
			plan.Pods = append(plan.Pods, l.complete(snapshot, evicted))
		}
	}
	for _, attachment := range plan.Attachments {
		for _, pod := range l.waitingFor(snapshot, attachment) {
			if !slices.ContainsFunc(plan.Pods, func(p PodPlan) bool { return p.Pod == pod }) {
				waiting := PodPlan{Pod: pod, Verdict: Moves, To: snapshot.Node(pod.Node)}
				plan.Pods = append(plan.Pods, l.complete(snapshot, waiting.hinderedBy(attachment.Reasons)))
			}
		}
	}
	return plan
}

func (l Loss) complete(snapshot *topology.Snapshot, plan PodPlan) PodPlan {
	if l.Replacement != nil {
		if next := l.Replacement(plan.Pod); next != nil && !slices.Contains(l.Nodes, next.Node) {
			plan.To = snapshot.Node(next.Node)
		}
	}
	if l.Hindrances != nil {
		plan = plan.hinderedBy(l.Hindrances(plan.Pod))
	}
	return plan
}

func (p PodPlan) hinderedBy(reasons []Reason) PodPlan {
	for _, reason := range reasons {
		switch {
		case reason.Cause == NoNode:
			p.Verdict = Nowhere
		case p.Verdict == Moves:
			p.Verdict = Blocked
		}
	}
	p.Reasons = slices.Concat(p.Reasons, reasons)
	return p
}

// waitingFor returns the pods on surviving nodes that wait for a single-node disk which no pod uses where it is attached.
func (l Loss) waitingFor(snapshot *topology.Snapshot, plan AttachmentPlan) []*topology.Pod {
	volume := snapshot.Volume(plan.Attachment.Volume)
	if !plan.Goes || volume == nil || !volume.SingleNode || snapshot.Claim(volume.Claim) == nil {
		return nil
	}
	var waiting []*topology.Pod
	for _, pod := range snapshot.PodsUsing(snapshot.Claim(volume.Claim)) {
		switch {
		case pod.Finished:
		case pod.Node == plan.Attachment.Node:
			return nil
		case !pod.Terminating && snapshot.Node(pod.Node) != nil && !slices.Contains(l.Nodes, pod.Node):
			waiting = append(waiting, pod)
		}
	}
	slices.SortFunc(waiting, func(a, b *topology.Pod) int { return cmp.Compare(a.Name, b.Name) })
	return waiting
}
