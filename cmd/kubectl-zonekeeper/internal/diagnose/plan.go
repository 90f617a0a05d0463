package diagnose

import (
	"fmt"
	"slices"

	v1 "k8s.io/api/core/v1"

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
	for _, name := range sortedKeys(c.nodeZones) {
		zones = append(zones, c.nodeZones[name])
		if c.nodeZones[name] == zone {
			names = append(names, name)
		}
	}
	if len(names) == 0 {
		return nil, fmt.Errorf("no node is in zone %q%s", zone, prefixed(": nodes are in ", list(distinct(zones))))
	}
	return names, nil
}

// Plan supposes that the named nodes are lost at once.
func (c *Cluster) Plan(names ...string) (Plan, error) {
	if why, missing := c.inventory.Missing[inventory.Node]; missing {
		return Plan{}, fmt.Errorf("a plan needs the Nodes: %s", why)
	}
	names = distinct(slices.Clone(names))
	for _, name := range names {
		if c.snapshot.Node(name) == nil && len(c.snapshot.PodsOn(name))+len(c.snapshot.AttachmentsOn(name)) == 0 {
			return Plan{}, fmt.Errorf("node %q not found", name)
		}
	}
	c.needed[inventory.Pod] = true
	var plan Plan
	for _, forecast := range evacuation.Forecast(c.snapshot, nil, names...) {
		plan.Nodes = append(plan.Nodes, c.planNode(forecast, names))
	}
	plan.Warnings = c.aftermath(names)
	plan.NotChecked = c.gaps()
	return plan, nil
}

func (c *Cluster) planNode(forecast evacuation.Plan, lost []string) NodePlan {
	name := forecast.Node.Name
	plan := NodePlan{Node: name, State: forecast.State, Summary: c.located(name) + " " + c.state(c.snapshot.Node(name)) + ".", Pods: []PodPlan{}}
	for _, attachment := range forecast.Attachments {
		if attachment.Goes {
			plan.Detaches++
		}
		c.seesUsers(c.diskOf(attachment.Attachment))
	}
	taint, _ := fenceTaint(forecast.Node)
	for _, pod := range current(c.snapshot.PodsOn(name)) {
		c.needStorageOf(pod)
		if !usesDisks(pod) {
			if !pod.Terminating && !pod.Tolerates(taint) {
				plan.Evicts++
			}
			continue
		}
		i := slices.IndexFunc(forecast.Pods, func(p evacuation.PodPlan) bool { return p.Pod == pod })
		switch {
		case !pod.Terminating && pod.Tolerates(taint):
			plan.Pods = append(plan.Pods, c.planTolerant(pod, forecast.Node))
		case i >= 0 && forecast.Pods[i].Verdict != evacuation.Stays:
			plan.Pods = append(plan.Pods, c.planPod(forecast.Pods[i], lost))
		default:
			plan.Pods = append(plan.Pods, c.planPod(c.leftToKubernetes(pod, lost), lost))
		}
	}
	plan.Pods = append(plan.Pods, c.planWaiters(forecast, lost)...)
	c.advise(&plan)
	return plan
}

// planWaiters returns the pods that have already gone to another node, and wait there for a disk left behind.
func (c *Cluster) planWaiters(forecast evacuation.Plan, lost []string) []PodPlan {
	var plans []PodPlan
	for _, attachment := range forecast.Attachments {
		d := c.diskOf(attachment.Attachment)
		if !attachment.Goes || d.volume == nil || !d.volume.SingleNode || len(c.holders(forecast.Node.Name, d)) > 0 {
			continue
		}
		for _, pod := range c.usersOf(d.volume) {
			if pod.Node == "" || pod.Terminating || slices.Contains(lost, pod.Node) ||
				slices.ContainsFunc(plans, func(p PodPlan) bool { return p.Namespace == pod.Namespace && p.Name == pod.Name }) {
				continue
			}
			plan := PodPlan{Namespace: pod.Namespace, Name: pod.Name, Verdict: evacuation.Moves, To: pod.Node, Recovers: true}
			plan.Reasons = []string{"it is already there, and waits for " + d.String()}
			for _, reason := range attachment.Reasons {
				plan.Verdict, plan.Recovers, plan.Reasons = evacuation.Blocked, false, append(plan.Reasons, reason.Message)
			}
			plans = append(plans, plan)
		}
	}
	return plans
}

func (c *Cluster) advise(plan *NodePlan) {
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

func (c *Cluster) planTolerant(pod *topology.Pod, node *topology.Node) PodPlan {
	taint, _ := fenceTaint(node)
	advice := "delete it to move it"
	if c.returns(pod, node) {
		advice = fmt.Sprintf("it can return to %s if deleted, so edit %s first", node.Name, c.workloadOf(pod))
	}
	why := "it " + toleranceText(pod, taint)
	dead := &topology.Node{Taints: []v1.Taint{taint, {Key: v1.TaintNodeUnreachable, Effect: v1.TaintEffectNoExecute}}}
	if _, ends := c.evictedIn(pod, dead); ends {
		why += ", until its tolerationSeconds run out"
	}
	return PodPlan{Namespace: pod.Namespace, Name: pod.Name, Verdict: evacuation.Stays, Reasons: []string{why, advice}}
}

// leftToKubernetes stands in for the forecast of a pod that the sidecar does not touch, and that eviction still moves.
func (c *Cluster) leftToKubernetes(pod *topology.Pod, lost []string) evacuation.PodPlan {
	plan := evacuation.PodPlan{Pod: pod, Verdict: evacuation.Moves, Reasons: []evacuation.Reason{{Message: "csi-zonekeeper leaves it to Kubernetes"}}}
	survivors := slices.DeleteFunc(slices.Clone(c.nearDisks(pod)), func(n *topology.Node) bool { return slices.Contains(lost, n.Name) })
	plan.To = c.snapshot.WhatIf().Fit(pod).Best(survivors)
	if len(foreignFinalizers(pod)) > 0 {
		plan.Reasons = append(plan.Reasons, evacuation.Reason{Cause: evacuation.Finalizer})
	}
	if pod.Owner == "" {
		plan.Reasons = append(plan.Reasons, evacuation.Reason{Cause: evacuation.NoOwner, Message: "it has no controller, so it must be created again by hand"})
	}
	return plan
}

// planPod adds to a forecast what only the pod's owner and volumes show.
func (c *Cluster) planPod(forecast evacuation.PodPlan, lost []string) PodPlan {
	pod, w := forecast.Pod, c.workloadOf(forecast.Pod)
	plan := PodPlan{Namespace: pod.Namespace, Name: pod.Name, Verdict: evacuation.Moves}
	for _, reason := range forecast.Reasons {
		switch reason.Cause {
		case evacuation.NoNode:
		case evacuation.Finalizer:
			if c.reusesNames(pod) {
				plan.Verdict = evacuation.Blocked
				plan.Reasons = append(plan.Reasons, "finalizer "+list(foreignFinalizers(pod))+" keeps its name taken, and --force does not help")
			}
		case evacuation.SharedDisk, evacuation.DetachFailing:
			plan.Verdict = evacuation.Blocked
			fallthrough
		default:
			plan.Reasons = append(plan.Reasons, reason.Message)
		}
	}
	switch next := c.successor(pod); {
	case next != nil && next.Node != "" && !slices.Contains(lost, next.Node):
		plan.To = next.Node
		plan.Reasons = append(plan.Reasons, "its replacement "+next.Name+" is already there")
	case w.kind == kindDaemonSet || w.template != nil && w.template.Spec.NodeName != "":
		plan.Verdict, plan.Reasons = evacuation.Nowhere, append(plan.Reasons, w.String()+" ties it to this node")
	case forecast.To == nil:
		plan.Verdict, plan.Reasons = evacuation.Nowhere, append(c.whyNowhere(pod, lost), plan.Reasons...)
	default:
		plan.To = forecast.To.Name
		plan.Reasons = append(plan.Reasons, c.caveats(pod)...)
	}
	plan.Recovers = plan.Verdict == evacuation.Moves && pod.Owner != ""
	return plan
}

func (c *Cluster) whyNowhere(pod *topology.Pod, lost []string) []string {
	refusals := slices.DeleteFunc(c.refusals(c.snapshot.WhatIf().Fit(pod), pod), func(r refusal) bool { return slices.Contains(lost, r.node.Name) })
	var reasons []string
	switch tie := c.tie(pod); {
	case tie == nil:
		reasons = []string{"no other node takes it"}
	case len(localTo(tie)) > 0:
		reasons = []string{diskName(tie) + " is " + c.place(tie)}
	default:
		reasons = []string{fmt.Sprintf("%s is %s: add a node there", diskName(tie), c.place(tie))}
	}
	if slices.ContainsFunc(refusals, func(r refusal) bool { return len(r.obstacles) == 0 }) {
		return append(reasons, "the nodes that would take it are needed by the other pods that move")
	}
	return append(reasons, c.refusalLines(pod, refusals)...)
}

func (c *Cluster) caveats(pod *topology.Pod) []string {
	var caveats []string
	if node := c.snapshot.Node(pod.Node); node != nil && c.returns(pod, node) {
		caveats = append(caveats, "but its replacement tolerates the taint, and may be scheduled to "+node.Name+" again")
	}
	for _, volume := range c.volumesOf(pod) {
		if c.lacksAffinity(volume) {
			caveats = append(caveats, "but PV "+volume.Name+" has no node affinity, so it may be sent where its disk cannot follow")
		}
	}
	if ephemeral := c.ephemeralClaims(pod); len(ephemeral) > 0 {
		caveats = append(caveats, "its ephemeral claim "+list(ephemeral)+" is deleted with it")
	}
	return caveats
}

// aftermath names the zones that are left with one usable node, or none.
func (c *Cluster) aftermath(lost []string) []string {
	left := map[string]int{}
	for _, name := range lost {
		if zone, found := c.nodeZones[name]; found {
			left[zone] = 0
		}
	}
	for _, node := range c.snapshot.Nodes() {
		zone, found := c.nodeZones[node.Name]
		if _, hit := left[zone]; found &&
			hit && evacuation.StateOf(node) == evacuation.Healthy && !node.Cordoned && !slices.Contains(lost, node.Name) {
			left[zone]++
		}
	}
	warnings := []string{}
	for _, zone := range sortedKeys(left) {
		switch left[zone] {
		case 0:
			warnings = append(warnings, "Afterwards "+inWords([]string{zone})+" has no usable node.")
		case 1:
			warnings = append(warnings, "Afterwards "+inWords([]string{zone})+" has no spare node.")
		}
	}
	return warnings
}
