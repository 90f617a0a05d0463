package diagnose

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/csi-zonekeeper/csi-zonekeeper/topology"
	"github.com/csi-zonekeeper/csi-zonekeeper/topology/evacuation"
)

// state completes the sentence "The node ...". The node may be nil.
func (c *Cluster) state(node *topology.Node) string {
	switch state := evacuation.StateOf(node); state {
	case evacuation.Missing:
		return "no longer exists"
	case evacuation.Fenced:
		return "has been " + c.outage(node) + " and is fenced"
	case evacuation.Unfenced:
		return "has been " + c.outage(node) + " and is not fenced"
	default:
		return state.Describe()
	}
}

// outage says how a node is not Ready, and for how long.
func (c *Cluster) outage(node *topology.Node) string {
	how := "not Ready"
	if slices.ContainsFunc(c.nodes[node.Name].Status.Conditions, func(condition v1.NodeCondition) bool {
		return condition.Type == v1.NodeReady && condition.Status == v1.ConditionUnknown
	}) {
		how = "unreachable"
	}
	if since := cmp.Or(node.ReadyChanged, taintedAt(node, v1.TaintNodeUnreachable), taintedAt(node, v1.TaintNodeNotReady)); !since.IsZero() {
		how += " for " + c.age(since)
	}
	return how
}

func taintedAt(node *topology.Node, key string) time.Time {
	for _, taint := range node.Taints {
		if taint.Key == key && taint.TimeAdded != nil {
			return taint.TimeAdded.Time
		}
	}
	return time.Time{}
}

// fenceTaint returns the taint that evicts from a fenced node, and whether the node has it yet.
func fenceTaint(node *topology.Node) (v1.Taint, bool) {
	usual := evacuation.Taint(v1.TaintEffectNoExecute)
	for _, taint := range node.Taints {
		if usual.MatchTaint(&taint) {
			return taint, true
		}
	}
	return usual, false
}

func (c *Cluster) fenceSteps(node string) Fix {
	taint := evacuation.Taint(v1.TaintEffectNoExecute)
	return Fix{
		{"See what fencing " + node + " would move.", c.kubectl("zonekeeper plan %s", node)},
		{Text: "Make sure that the machine is off. I cannot tell, and fencing a running node can corrupt its disks."},
		{"Fence it. Without this plugin, that is: " + c.kubectl("taint node %s %s", node, taint.ToString()), c.kubectl("zonekeeper fence %s", node)},
	}
}

// onDownNode returns what keeps a pod on a node that is not Ready, and what will stop its replacement.
func (c *Cluster) onDownNode(pod *topology.Pod, node *topology.Node) []Finding {
	var findings []Finding
	finalized := len(foreignFinalizers(pod)) > 0
	if onlyFinalized := finalized && (pod.Finished || pod.Forced && evacuation.Tainted(node)); !onlyFinalized {
		findings = c.keptOnDownNode(pod, node)
	}
	if finalized {
		findings = append(findings, c.finalizer(pod))
	}
	for _, d := range c.attachedOn(node.Name, pod) {
		if attachment := c.attachmentOn(node.Name, d); attachment.DetachError != nil {
			findings = append(findings, c.detaching(attachment))
		}
	}
	if w := c.workloadOf(pod); c.successor(pod) == nil && w.kind != kindDaemonSet && c.stranded(pod) {
		findings = append(findings, c.unplaceable(pod)...)
	}
	return findings
}

func (c *Cluster) keptOnDownNode(pod *topology.Pod, node *topology.Node) []Finding {
	taint, evicts := fenceTaint(node)
	tolerates := !pod.Terminating && pod.Tolerates(taint)
	switch state := evacuation.StateOf(node); {
	case state == evacuation.Virtual:
		return []Finding{stuck(VirtualNodeDown, nodeRef(node.Name),
			"Virtual node "+node.Name+" has been "+c.outage(node)+". Its pods may well be running, so it cannot be fenced.").
			fix(Step{Text: "Bring back the virtual kubelet that runs " + node.Name + "."})}
	case state == evacuation.Unfenced && tolerates:
		return []Finding{c.notFenced(pod, node), c.toleratesFence(pod, node)}
	case state == evacuation.Unfenced:
		return []Finding{c.notFenced(pod, node)}
	case tolerates:
		return []Finding{c.toleratesFence(pod, node)}
	case !evicts && !pod.Terminating:
		f := stuck(FenceIncomplete, nodeRef(node.Name), "The out-of-service taint of "+node.Name+" has the effect NoSchedule, which evicts no pod.").
			with("Only csi-zonekeeper acts on that, and it has not.")
		if left, ends := c.evictedIn(pod, node); ends {
			f = f.endsIn(left)
		}
		return []Finding{f.fix(Step{"Add the effect NoExecute.", c.kubectl("zonekeeper fence %s", node.Name)})}
	}
	return []Finding{c.failoverUnderWay(node).with("Pod " + pod.Name + " is still there.")}
}

func (c *Cluster) failoverUnderWay(node *topology.Node) Finding {
	f := c.underWay(FailoverUnderWay, nodeRef(node.Name), taintedAt(node, v1.TaintNodeOutOfService),
		node.Name+" is fenced, and its pods and disks are being moved. That normally takes under a minute.")
	f.Severity = Down
	return f.fix(Step{Text: "If it lasts, see whether kube-controller-manager runs. Before 1.26 it ignores the taint."})
}

func (c *Cluster) notFenced(pod *topology.Pod, node *topology.Node) Finding {
	f := stuck(NodeNotFenced, nodeRef(node.Name),
		fmt.Sprintf("%s %s. Until it returns or is fenced, it keeps its pods and their disks.", c.located(node.Name), c.state(node)))
	switch {
	case !pod.Terminating:
		f = f.with("Pod " + pod.Name + " is there, whatever its status says. Eviction will only make it Terminating.")
	case c.reusesNames(pod):
		f = f.with("Pod " + pod.Name + " is Terminating there. Nothing confirms that it has stopped, so no replacement is made.")
	default:
		f = f.with("Pod " + pod.Name + " is Terminating there, and nothing confirms that it has stopped.")
	}
	if !c.reusesNames(pod) &&
		!slices.ContainsFunc(c.attachedOn(node.Name, pod), func(d disk) bool { return d.volume == nil || d.volume.SingleNode }) {
		// Its replacement needs nothing that it holds.
		f.Details = []string{"Pod " + pod.Name + " holds no disk there that its replacement needs."}
		if left, ends := c.evictedIn(pod, node); pod.Terminating {
			f.Severity = Note
		} else if ends {
			f = f.endsIn(left)
		}
	}
	if slices.ContainsFunc(node.Taints, func(t v1.Taint) bool { return t.Key == v1.TaintNodeOutOfService }) {
		f = f.with("Its out-of-service taint has the effect PreferNoSchedule, which does not fence.")
	}
	if c.heartbeats(node) {
		return f.with("Its kubelet is renewing its Lease, so the machine is running. Do not fence it as it is.").
			fix(Step{"See why the kubelet reports that it is not Ready.", c.on("describe", nodeRef(node.Name), "")}).fix(c.fenceSteps(node.Name)...)
	}
	return f.fix(c.fenceSteps(node.Name)...).fix(Step{Text: "Bring " + node.Name + " back."})
}

// heartbeats reports whether a node's kubelet has lately renewed its Lease, and has done so since the node went down.
func (c *Cluster) heartbeats(node *topology.Node) bool {
	lease := c.leases[types.NamespacedName{Namespace: v1.NamespaceNodeLease, Name: node.Name}]
	if lease == nil || lease.Spec.RenewTime == nil {
		return false
	}
	renewed := lease.Spec.RenewTime.Time
	return c.inventory.Now.Sub(renewed) < 20*time.Second && !node.ReadyChanged.IsZero() && renewed.Sub(node.ReadyChanged) > time.Second
}

// evictedIn returns when taint eviction will delete a pod, and false if it never will.
func (c *Cluster) evictedIn(pod *topology.Pod, node *topology.Node) (time.Duration, bool) {
	var waits []time.Duration
	for _, taint := range node.Taints {
		if taint.Effect != v1.TaintEffectNoExecute {
			continue
		}
		if wait, ends := toleratedFor(pod, taint); ends {
			if taint.TimeAdded != nil {
				wait -= c.inventory.Now.Sub(taint.TimeAdded.Time)
			}
			waits = append(waits, wait)
		}
	}
	if len(waits) == 0 {
		return 0, false
	}
	return slices.Min(waits), true
}

// toleratedFor goes by the first toleration that matches, as eviction does. It returns false for one with no end.
func toleratedFor(pod *topology.Pod, taint v1.Taint) (time.Duration, bool) {
	for _, toleration := range pod.Tolerations {
		if matches(toleration, taint) {
			if toleration.TolerationSeconds == nil {
				return 0, false
			}
			return time.Duration(*toleration.TolerationSeconds) * time.Second, true
		}
	}
	return 0, true
}

func matches(toleration v1.Toleration, taint v1.Taint) bool {
	return (&topology.Pod{Tolerations: []v1.Toleration{toleration}}).Tolerates(taint)
}

func (c *Cluster) toleratesFence(pod *topology.Pod, node *topology.Node) Finding {
	taint, _ := fenceTaint(node)
	w := c.workloadOf(pod)
	f := stuck(PodToleratesFence, podRef(pod), fmt.Sprintf("Pod %s %s, so it stays on %s with its disks. That node %s.",
		pod.Name, toleranceText(pod, taint), c.located(node.Name), c.state(node)))
	if left, ends := c.evictedIn(pod, node); ends && evacuation.Tainted(node) {
		f = f.endsIn(left).with("Its tolerationSeconds will run out.")
	}
	var fix Fix
	if c.returns(pod, node) {
		f = f.with("Deleting it is not enough: its replacement can be scheduled to " + node.Name + " again.")
		fix = Fix{c.dropToleration(w, taint)}
	}
	if !evacuation.Tainted(node) {
		// Forcing is unsafe until then, and this delete is harmless if it comes early.
		return f.fix(append(fix, Step{"Once " + node.Name + " is fenced, delete the pod.", c.on("delete", podRef(pod), "--wait=false")})...)
	}
	text := "Force-delete the pod."
	if w.bare() {
		text += " No controller owns it: create it again, without that toleration."
	}
	// By name alone, it could hit a replacement that already runs on a live node.
	selector := "metadata.name=" + pod.Name + ",spec.nodeName=" + node.Name
	return f.fix(append(fix, Step{text, c.kubectl("delete pod -n %s --field-selector %s --force --grace-period=0", pod.Namespace, selector)})...)
}

func toleranceText(pod *topology.Pod, taint v1.Taint) string {
	if slices.ContainsFunc(pod.Tolerations, func(t v1.Toleration) bool { return t.Key == "" && matches(t, taint) }) {
		return "tolerates every taint (operator Exists, with no key), out-of-service included"
	}
	return "tolerates the out-of-service taint"
}

// returns reports whether a pod's replacement would tolerate the fence too.
func (c *Cluster) returns(pod *topology.Pod, node *topology.Node) bool {
	w := c.workloadOf(pod)
	taint, _ := fenceTaint(node)
	if w.template != nil {
		pod = w.nextPod()
	}
	return !w.bare() && pod.Tolerates(taint) && pod.Tolerates(v1.Taint{Key: v1.TaintNodeUnreachable, Effect: v1.TaintEffectNoSchedule})
}

func (c *Cluster) dropToleration(w *workload, taint v1.Taint) Step {
	var kept []v1.Toleration
	if w.template != nil {
		kept = slices.DeleteFunc(slices.Clone(w.template.Spec.Tolerations), func(t v1.Toleration) bool { return matches(t, taint) })
	}
	return c.edit(w, "Take that toleration out of "+w.String()+", and name instead the taints that it needs.", "spec.tolerations", kept)
}

func (c *Cluster) onDeletedNode(pod *topology.Pod) []Finding {
	if pod.Terminating && len(foreignFinalizers(pod)) > 0 {
		return []Finding{c.finalizer(pod)}
	}
	f := nodeRef(pod.Node).finding(NodeDeleted, Down, "Node "+pod.Node+" does not exist. Kubernetes deletes its pods within about a minute.")
	if c.workloadOf(pod).template != nil && c.namesNode(pod) {
		f.Outlook = Stuck
		return []Finding{f.with("Each replacement names it again, with nodeName.").fix(c.dropNodeName(pod)...)}
	}
	wait := time.Minute
	if len(c.attachedOn(pod.Node, pod)) > 0 {
		wait += forcedDetachAfter
		f = f.with("Their disks are detached 6m after that. Next time, fence a dead node before deleting it.")
	}
	findings := []Finding{f.endsIn(wait)}
	if usesDisks(pod) && c.stranded(pod) {
		findings = append(findings, c.unplaceable(pod)...)
	}
	return findings
}

// fenceLeftOn reports a node that has the taint and is Ready.
func (c *Cluster) fenceLeftOn(node *topology.Node) Finding {
	f := stuck(FenceLeftOn, nodeRef(node.Name), c.located(node.Name)+" is Ready and has the out-of-service taint.").
		with("It takes no pods, and its disks are detached without waiting for an unmount.")
	if left := evacuation.Leftovers(c.snapshot, node.Name); len(left) > 0 {
		f = f.with("These must go before the taint does: " + list(left) + ".")
	}
	return f.fix(c.unfenceStep(node.Name))
}

func (c *Cluster) unfenceStep(node string) Step {
	return Step{"If " + node + " was repaired, or fenced by mistake, take the taint off.", c.kubectl("zonekeeper unfence %s", node)}
}

// successor returns the pod that has been made to replace one that is Terminating, or nil.
func (c *Cluster) successor(pod *topology.Pod) *topology.Pod {
	if !pod.Terminating || c.reusesNames(pod) {
		return nil
	}
	for _, claim := range c.snapshot.ClaimsOf(pod) {
		for _, other := range sortedPods(c.snapshot.PodsUsing(claim)) {
			if other.Node != pod.Node && !other.Terminating && !other.Finished && c.workloadOf(other) == c.workloadOf(pod) {
				return other
			}
		}
	}
	return nil
}

// stranded reports whether no node could take a pod if its own were lost, along with the other pods there.
func (c *Cluster) stranded(pod *topology.Pod) bool {
	plan, known := c.forecasts[pod.Node]
	if !known {
		plan = evacuation.Forecast(c.snapshot, nil, pod.Node)[0]
		c.forecasts[pod.Node] = plan
	}
	if i := slices.IndexFunc(plan.Pods, func(p evacuation.PodPlan) bool { return p.Pod == pod }); i >= 0 && plan.Pods[i].Verdict != evacuation.Stays {
		return plan.Pods[i].Verdict == evacuation.Nowhere
	}
	_, stranded := evacuation.Stranded(c.snapshot, pod, pod.Node)
	return stranded
}
