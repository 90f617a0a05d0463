package diagnose

import (
	"fmt"
	"slices"

	v1 "k8s.io/api/core/v1"

	"github.com/csi-zonekeeper/csi-zonekeeper/cmd/kubectl-zonekeeper/internal/cluster"
	"github.com/csi-zonekeeper/csi-zonekeeper/cmd/kubectl-zonekeeper/internal/inventory"
	"github.com/csi-zonekeeper/csi-zonekeeper/topology"
	"github.com/csi-zonekeeper/csi-zonekeeper/topology/evacuation"
)

// Plan is what becomes of the pods with disks if some nodes are lost and fenced together.
type Plan struct {
	Nodes []NodePlan `json:"nodes"`
	// Warnings are about the cluster afterwards.
	Warnings   []string `json:"warnings"`
	NotChecked []Gap    `json:"notChecked"`
}

// NodePlan is the part of a Plan about one node.
type NodePlan struct {
	Node    string           `json:"node"`
	State   evacuation.State `json:"state"`
	Summary string           `json:"summary"`
	Pods    []PodPlan        `json:"pods"`
	// Detaches counts the disks that leave the node, with or without a pod.
	Detaches int `json:"detaches"`
	// Evicts counts the pods without disks that the taint evicts too.
	Evicts int `json:"evicts"`
	Next   Fix `json:"next,omitempty"`
}

// PodPlan is what becomes of one pod.
type PodPlan struct {
	Namespace string             `json:"namespace"`
	Name      string             `json:"name"`
	Verdict   evacuation.Verdict `json:"verdict"`
	// To is where it most likely runs next.
	To string `json:"to,omitempty"`
	// Recovers means that it will run again with nobody's help.
	Recovers bool     `json:"recovers"`
	Reasons  []string `json:"reasons,omitempty"`
}

// Recovering counts the pods that recover, and all pods.
func (p Plan) Recovering() (recovering, all int) {
	for _, node := range p.Nodes {
		for _, pod := range node.Pods {
			all++
			if pod.Recovers {
				recovering++
			}
		}
	}
	return recovering, all
}

// NodesIn returns the names of a zone's nodes.
func (c *Cluster) NodesIn(zone string) ([]string, error) {
	var names, zones []string
	for _, node := range c.Nodes() {
		if its, found := c.ZoneOfNode(node.Name); found {
			zones = append(zones, its)
			if its == zone {
				names = append(names, node.Name)
			}
		}
	}
	if len(names) == 0 {
		return nil, fmt.Errorf("no node is in zone %q%s", zone, prefixed(": nodes are in ", list(distinct(zones))))
	}
	return names, nil
}

// Plan supposes that the named nodes are lost at once.
func (c *Cluster) Plan(names ...string) (Plan, error) {
	if why, missing := c.Inventory.Missing[inventory.Node]; missing {
		return Plan{}, fmt.Errorf("a plan needs the Nodes: %s", why)
	}
	names = distinct(slices.Clone(names))
	for _, name := range names {
		if c.Node(name) == nil && len(c.PodsOn(name))+len(c.AttachmentsOn(name)) == 0 {
			return Plan{}, fmt.Errorf("node %q not found", name)
		}
	}
	loss := evacuation.Loss{Nodes: names, Replacement: c.Replacement, Hindrances: func(pod *topology.Pod) []evacuation.Reason { return hindrances(c, pod) }}
	plan, gaps := Plan{Warnings: zoneWarnings(c, names)}, []Finding{{missing: missing{kind: inventory.Pod}}}
	for _, outcome := range loss.Outcome(c.Snapshot()) {
		plan.Nodes = append(plan.Nodes, planNode(c, outcome, names))
		for _, attachment := range outcome.Attachments {
			gaps = append(gaps, lacksUsersOf(c, c.DiskOf(attachment.Attachment))...)
		}
		for _, pod := range outcome.Pods {
			gaps = append(gaps, lacksStorageOf(c, pod.Pod)...)
		}
	}
	_, plan.NotChecked = separate(c, gaps)
	return plan, nil
}

// hindrances returns what only a pod's controller shows.
func hindrances(c *Cluster, pod *topology.Pod) []evacuation.Reason {
	if w := c.WorkloadOf(pod); w.Kind == cluster.KindDaemonSet || w.SetsNodeName() {
		return []evacuation.Reason{{Cause: evacuation.NoNode, Message: w.String() + " ties it to this node"}}
	}
	return nil
}

func planNode(c *Cluster, outcome evacuation.Plan, lost []string) NodePlan {
	name := outcome.Node.Name
	plan := NodePlan{Node: name, State: outcome.State, Summary: located(c, name) + " " + nodeState(c, c.Node(name)) + ".", Pods: []PodPlan{}}
	for _, attachment := range outcome.Attachments {
		if attachment.Goes {
			plan.Detaches++
		}
	}
	taint, _ := fenceTaint(outcome.Node)
	for _, pod := range c.PodsOn(name) {
		if !cluster.UsesDisks(pod) && !pod.Finished && !pod.Terminating && !pod.Tolerates(taint) {
			plan.Evicts++
		}
	}
	for _, pod := range outcome.Pods {
		plan.Pods = append(plan.Pods, planPod(c, pod, outcome.Node, lost))
	}
	advise(c, &plan)
	return plan
}

func advise(c *Cluster, plan *NodePlan) {
	switch name := plan.Node; plan.State {
	case evacuation.Unfenced:
		plan.Summary += " I cannot tell whether it is off. Fencing a running node can corrupt its disks."
		taint := evacuation.Taint(v1.TaintEffectNoExecute)
		plan.Next = Fix{
			{"Once it is off:", c.kubectl("zonekeeper fence %s", name)},
			{"Or by hand:", c.kubectl("taint node %s %s", name, taint.ToString())},
			{"After the repair:", c.kubectl("zonekeeper unfence %s", name)},
		}
	case evacuation.Healthy:
		plan.Summary += " This is what would happen if it died and were fenced."
	case evacuation.Fenced, evacuation.TaintedReady:
		plan.Next = Fix{{"After the repair:", c.kubectl("zonekeeper unfence %s", name)}}
	case evacuation.Virtual, evacuation.Missing:
		plan.Summary += " It cannot be fenced: this is where its pods could go."
	}
}

// planPod puts a verdict into words.
func planPod(c *Cluster, outcome evacuation.PodPlan, from *topology.Node, lost []string) PodPlan {
	pod := outcome.Pod
	waits := pod.Node != from.Name
	plan := PodPlan{Namespace: pod.Namespace, Name: pod.Name, Verdict: outcome.Verdict}
	plan.Recovers = outcome.Verdict == evacuation.Moves && (pod.Owner != "" || waits)
	for _, reason := range outcome.Reasons {
		switch {
		case reason.Cause == evacuation.Toleration:
			plan.Reasons = append(plan.Reasons, whyStays(c, pod, from)...)
		case reason.Cause == evacuation.Finalizer && evacuation.NameReused(pod):
			plan.Reasons = append(plan.Reasons, "finalizer "+list(evacuation.Finalizers(pod))+" keeps its name taken, and --force does not help")
		case reason.Cause == evacuation.NoNode && !slices.Contains(hindrances(c, pod), reason):
			plan.Reasons = append(plan.Reasons, whyNowhere(c, pod, lost)...)
		default:
			plan.Reasons = append(plan.Reasons, reason.Message)
		}
	}
	if outcome.To == nil {
		return plan
	}
	plan.To = outcome.To.Name
	switch next := c.Replacement(pod); {
	case waits:
		plan.Reasons = append(plan.Reasons, "it is already there, and waits for its disk")
	case next != nil && next.Node == plan.To:
		plan.Reasons = append(plan.Reasons, "its replacement "+next.Name+" is already there")
	default:
		plan.Reasons = append(plan.Reasons, caveatsOf(c, pod)...)
	}
	return plan
}

func whyStays(c *Cluster, pod *topology.Pod, node *topology.Node) []string {
	taint, _ := fenceTaint(node)
	why := "it " + toleranceText(pod, taint)
	dead := &topology.Node{Taints: []v1.Taint{taint, {Key: v1.TaintNodeUnreachable, Effect: v1.TaintEffectNoExecute}}}
	if _, ends := evictedIn(c, pod, dead); ends {
		why += ", until its tolerationSeconds run out"
	}
	if returnsToDeadNode(c, pod, node) {
		return []string{why, fmt.Sprintf("it can return to %s if deleted, so edit %s first", node.Name, c.WorkloadOf(pod))}
	}
	return []string{why, "delete it to move it"}
}

func whyNowhere(c *Cluster, pod *topology.Pod, lost []string) []string {
	refusals := slices.DeleteFunc(refusalsOf(c, c.WhatIf().Fit(pod), pod), func(r refusal) bool { return slices.Contains(lost, r.node.Name) })
	var reasons []string
	switch volume := c.NarrowestVolume(pod); {
	case volume == nil:
		reasons = []string{"no other node takes it"}
	case len(cluster.LocalTo(volume)) > 0:
		reasons = []string{diskName(volume) + " is " + placeOf(c, volume)}
	default:
		reasons = []string{fmt.Sprintf("%s is %s: add a node there", diskName(volume), placeOf(c, volume))}
	}
	if slices.ContainsFunc(refusals, func(r refusal) bool { return len(r.obstacles) == 0 }) {
		return append(reasons, "the nodes that would take it are needed by the other pods that move")
	}
	return append(reasons, refusalLines(c, pod, refusals)...)
}

func caveatsOf(c *Cluster, pod *topology.Pod) []string {
	var caveats []string
	if node := c.Node(pod.Node); node != nil && returnsToDeadNode(c, pod, node) {
		caveats = append(caveats, "but its replacement tolerates the taint, and may be scheduled to "+node.Name+" again")
	}
	for _, volume := range c.VolumesOfPod(pod) {
		if lacksAffinity(c, volume) {
			caveats = append(caveats, "but PV "+volume.Name+" has no node affinity, so it may be sent where its disk cannot follow")
		}
	}
	if ephemeral := c.EphemeralClaims(pod); len(ephemeral) > 0 {
		caveats = append(caveats, "its ephemeral claim "+list(ephemeral)+" is deleted with it")
	}
	return caveats
}

// zoneWarnings names the zones that are left with one usable node, or none.
func zoneWarnings(c *Cluster, lost []string) []string {
	left := map[string]int{}
	for _, name := range lost {
		if zone, found := c.ZoneOfNode(name); found {
			left[zone] = 0
		}
	}
	for _, node := range c.Nodes() {
		zone, found := c.ZoneOfNode(node.Name)
		if _, hit := left[zone]; found &&
			hit && evacuation.StateOf(node) == evacuation.Healthy && !node.Cordoned && !slices.Contains(lost, node.Name) {
			left[zone]++
		}
	}
	warnings := []string{}
	for _, zone := range sortedKeys(left) {
		switch left[zone] {
		case 0:
			warnings = append(warnings, "Afterwards "+zonesText(zone)+" has no usable node.")
		case 1:
			warnings = append(warnings, "Afterwards "+zonesText(zone)+" has no spare node.")
		}
	}
	return warnings
}
