package evacuation

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/csi-zonekeeper/csi-zonekeeper/topology"
)

// Forecast returns csi-zonekeeper's plan for each named node, in order, supposing that all are lost and fenced at once,
// and adds where each pod would go. The nodes need not be fenced, unhealthy or even exist. No drivers means every CSI
// driver. Loss.Outcome also follows the pods that are left to Kubernetes.
func Forecast(snapshot *topology.Snapshot, drivers []string, nodes ...string) []Plan {
	plans := make([]Plan, len(nodes))
	var ours, others []*PodPlan
	for i, name := range nodes {
		plans[i] = decideLost(snapshot, drivers, name)
		for j := range plans[i].Pods {
			if pod := &plans[i].Pods[j]; pod.Verdict != Stays {
				ours = append(ours, pod)
			}
		}
		others = append(others, evictedBeside(snapshot, plans[i])...)
	}
	reschedule(snapshot, ours, others, nodes)
	return plans
}

func decideLost(snapshot *topology.Snapshot, drivers []string, name string) Plan {
	node := snapshot.Node(name)
	plan := Decide(snapshot, drivers, cmp.Or(node, &topology.Node{Name: name}), snapshot.PodsOn(name))
	plan.State = StateOf(node)
	return plan
}

// reschedule finds nodes for some pods. The others leave the lost nodes too, and matter where a pod must be near them.
func reschedule(snapshot *topology.Snapshot, pods, others []*PodPlan, lost []string) {
	world, leaving := snapshot.WhatIf(), slices.Concat(pods, others)
	for _, pod := range leaving {
		world.Move(pod.Pod, nil)
	}
	survivors := without(snapshot.Nodes(), lost)
	place(world, leaving, survivors)
	for _, pod := range pods {
		if pod.To == nil {
			pod.Verdict = Nowhere
			pod.Reasons = append([]Reason{whyNowhere(world.Fit(pod.Pod), survivors)}, pod.Reasons...)
		}
	}
}

// Stranded reports whether no node but the lost one can run a pod, and why.
func Stranded(snapshot *topology.Snapshot, pod *topology.Pod, lost string) (Reason, bool) {
	fit := snapshot.WhatIf().Fit(pod)
	if slices.ContainsFunc(snapshot.Nodes(), func(n *topology.Node) bool { return n.Name != lost && fit.Allows(n) }) {
		return Reason{}, false
	}
	return whyNowhere(fit, without(snapshot.Nodes(), []string{lost})), true
}

func without(nodes []*topology.Node, names []string) []*topology.Node {
	return slices.DeleteFunc(slices.Clone(nodes), func(n *topology.Node) bool { return slices.Contains(names, n.Name) })
}

// evictedBeside returns the pods that the plan leaves out, but that the taint sends to other nodes.
func evictedBeside(snapshot *topology.Snapshot, plan Plan) []*PodPlan {
	var evicted []*PodPlan
	for _, pod := range snapshot.PodsOn(plan.Node.Name) {
		replaced := Replaced(pod) && !pod.Finished && !pod.Terminating
		if replaced && !tolerates(pod, plan.Node) && !slices.ContainsFunc(plan.Pods, func(p PodPlan) bool { return p.Pod == pod }) {
			evicted = append(evicted, &PodPlan{Pod: pod})
		}
	}
	slices.SortFunc(evicted, func(a, b *PodPlan) int { return strings.Compare(a.Pod.Key().String(), b.Pod.Key().String()) })
	return evicted
}

// place goes round again while it makes progress, as the scheduler does: a pod may need a later one to be there first.
func place(world *topology.WhatIf, pods []*PodPlan, nodes []*topology.Node) {
	for progress := true; progress; {
		progress = false
		for _, pod := range pods {
			if pod.To != nil {
				continue
			}
			if pod.To = world.Fit(pod.Pod).Best(nodes); pod.To != nil {
				world.Move(pod.Pod, pod.To)
				progress = true
			}
		}
	}
}

// whyNowhere speaks only of the nodes that the pod's disks reach: nothing about the others can be mended.
func whyNowhere(fit *topology.Fit, nodes []*topology.Node) Reason {
	unreachable, counts := map[string]bool{}, map[string]int{}
	for _, node := range nodes {
		obstacles := fit.Obstacles(node)
		if i := slices.IndexFunc(obstacles, func(o topology.Obstacle) bool { return o.Cause == topology.VolumeElsewhere }); i >= 0 {
			unreachable[obstacles[i].Subject] = true
		} else if len(obstacles) > 0 {
			counts[obstacles[0].String()]++
		}
	}
	if len(nodes) == 0 {
		return because(NoNode, "there is no other node")
	}
	if len(counts) == 0 {
		return because(NoNode, "no other node is in the zone of volume %s", strings.Join(slices.Sorted(maps.Keys(unreachable)), " and "))
	}
	var parts []string
	for _, obstacle := range slices.Sorted(maps.Keys(counts)) {
		parts = append(parts, fmt.Sprintf("%s (%d)", obstacle, counts[obstacle]))
	}
	return because(NoNode, "no other node that its disks reach can run it: %s", strings.Join(parts, ", "))
}
