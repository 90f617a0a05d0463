package diagnose

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"

	"github.com/csi-zonekeeper/csi-zonekeeper/cmd/kubectl-zonekeeper/internal/inventory"
	"github.com/csi-zonekeeper/csi-zonekeeper/topology"
)

// unscheduled looks at a pod that has no node.
func (c *Cluster) unscheduled(pod *topology.Pod) []Finding {
	misses := c.misses
	findings := c.claimBlockers(pod)
	if c.need(inventory.Node) {
		findings = append(findings, c.unplaceable(pod)...)
	}
	for _, claim := range c.snapshot.ClaimsOf(pod) {
		if volume := c.snapshot.Volume(claim.Volume); volume != nil {
			findings = append(findings, c.wantedElsewhere(volume, pod)...)
		}
	}
	if len(findings) == 0 && c.misses == misses || pod.Gated {
		findings = append(findings, c.notScheduled(pod))
	}
	return findings
}

// wantedElsewhere looks for the holder of a claim that admits one pod, and for a dead node that will hold a disk back
// once its pod is scheduled.
func (c *Cluster) wantedElsewhere(volume *topology.Volume, pod *topology.Pod) []Finding {
	d := disk{volume.Disk, volume}
	var findings []Finding
	for _, holder := range c.usersOf(volume) {
		if holder.Node == "" || !onePod(c.claims[volume.Claim]) {
			continue
		}
		if node := c.snapshot.Node(holder.Node); !c.inventory.Has(inventory.Node) || node != nil && node.Ready && !holder.Terminating {
			findings = append(findings, c.inUse(d, holder, pod)...)
		} else {
			findings = append(findings, c.keptOnNode(holder, node)...)
		}
	}
	for _, attachment := range sortedAttachments(c.snapshot.AttachmentsOf(volume.Disk)) {
		node := c.snapshot.Node(attachment.Node)
		if dead := c.inventory.Has(inventory.Node) && (node == nil || !node.Ready); volume.SingleNode && (dead || attachment.DetachError != nil) {
			findings = append(findings, c.holding(attachment, pod)...)
		}
	}
	return findings
}

// notScheduled is for a pod that, as far as can be seen, fits somewhere.
func (c *Cluster) notScheduled(pod *topology.Pod) Finding {
	raw := c.pods[pod.Key()]
	if pod.Gated {
		gates := each(raw.Spec.SchedulingGates, func(g v1.PodSchedulingGate) string { return g.Name })
		f := podRef(pod).finding(NotScheduled, Note, "The pod is not scheduled until the owner of its gate "+list(gates)+" removes it.")
		f.Outlook = Waiting
		return f
	}
	f := c.underWay(NotScheduled, podRef(pod), pod.Created, "The pod is not scheduled, and I find nothing in its way.")
	if node := c.snapshot.WhatIf().Fit(pod).Best(c.snapshot.Nodes()); node != nil {
		f = f.with(c.located(node.Name) + " can run it.")
	}
	if said := condition(raw, v1.PodScheduled); said.Message != "" {
		f = f.with("The scheduler last said "+excerpt(said.Message)+".",
			"It tries again within 5m. I do not check storage capacity, devices or scheduler plugins.")
	} else {
		f = f.with("Scheduler " + cmp.Or(raw.Spec.SchedulerName, v1.DefaultSchedulerName) + " has not looked at it. If that lasts, see whether it runs.")
	}
	return f.fix(c.describe(podRef(pod)))
}

// unplaceable says why no node can run a pod, and returns nothing if one can.
func (c *Cluster) unplaceable(pod *topology.Pod) []Finding {
	if slices.ContainsFunc(c.nearDisks(pod), c.snapshot.WhatIf().Fit(pod).Allows) {
		return nil
	}
	var findings []Finding
	for _, volume := range c.volumesOf(pod) {
		if f, found := c.outdated(volume); found && f.Severity == Risk {
			f.Severity, f.Outlook = Down, Stuck
			findings = append(findings, f)
			// Look for what else is in the way once the key is renamed.
			repaired := *volume
			repaired.Affinity, _ = renamed(volume.Affinity)
			c.snapshot.Put(&repaired)
			defer c.snapshot.Put(volume)
		}
	}
	if f, split := c.splitDisks(pod); split {
		return append(findings, f)
	}
	lost := false
	for _, volume := range c.volumesOf(pod) {
		if f, found := c.unreachable(volume); found {
			findings, lost = append(findings, f), true
		}
	}
	if f, found := c.selectorConflict(pod); found {
		return append(findings, f)
	}
	if lost {
		return findings
	}
	return append(findings, c.refusedByNodes(pod)...)
}

// nearDisks returns a short list that holds every node that a pod's volumes reach.
func (c *Cluster) nearDisks(pod *topology.Pod) []*topology.Node {
	shortest := c.snapshot.Nodes()
	for _, volume := range c.volumesOf(pod) {
		if nodes := c.reach(volume.Affinity); len(nodes) < len(shortest) {
			shortest = nodes
		}
	}
	return shortest
}

// splitDisks reports two disks of a pod that no one node can have.
func (c *Cluster) splitDisks(pod *topology.Pod) (Finding, bool) {
	volumes := c.volumesOf(pod)
	for i, a := range volumes {
		for _, b := range volumes[i+1:] {
			if !c.apart(a, b) {
				continue
			}
			return stuck(DisksInTwoZones, podRef(pod),
				fmt.Sprintf("%s is %s and %s is %s. No node can ever have both.", capital(diskName(a)), c.place(a), diskName(b), c.place(b))).
				with(c.whySplit(a, b)).
				fix(Step{Text: "If one of the two holds no data yet, delete that claim and the pod, and let them be made again " +
					"under a class that binds WaitForFirstConsumer or has zonekeeper/placement=pin."}).
				fix(Step{Text: "Otherwise restore a snapshot or backup of one to a new claim in the zone of the other."}), true
		}
	}
	return Finding{}, false
}

func (c *Cluster) apart(a, b *topology.Volume) bool {
	nodesA, nodesB := c.reach(a.Affinity), c.reach(b.Affinity)
	if a.Affinity != nil && b.Affinity != nil && len(nodesA) > 0 && len(nodesB) > 0 {
		return disjoint(nodesA, nodesB)
	}
	zonesA, zonesB := c.zonesOfVolume(a), c.zonesOfVolume(b)
	return a.Driver == b.Driver && len(zonesA) > 0 && len(zonesB) > 0 && disjoint(zonesA, zonesB)
}

func disjoint[T comparable](a, b []T) bool {
	return !slices.ContainsFunc(a, func(value T) bool { return slices.Contains(b, value) })
}

func (c *Cluster) whySplit(volumes ...*topology.Volume) string {
	for _, volume := range volumes {
		if class := c.snapshot.Class(volume.Class); class != nil && class.Immediate {
			return "Class " + class.Name + " binds Immediate, so it makes each disk without regard to the pod."
		}
	}
	return ""
}

// selectorConflict reports a nodeSelector and a node affinity that each rule out what the other asks for.
func (c *Cluster) selectorConflict(pod *topology.Pod) (Finding, bool) {
	spec := &c.pods[pod.Key()].Spec
	affinity := requiredAffinity(spec)
	if len(spec.NodeSelector) == 0 || affinity == nil {
		return Finding{}, false
	}
	selected := func(n *topology.Node) bool { return topology.Term(spec.NodeSelector).Matches(n.Labels) }
	admitted := c.reach(affinity)
	if len(admitted) == 0 || slices.ContainsFunc(admitted, selected) || !slices.ContainsFunc(c.snapshot.Nodes(), selected) {
		return Finding{}, false
	}
	return stuck(SelectorConflict, podRef(pod),
		fmt.Sprintf("Its nodeSelector asks for %s and its node affinity for %s. Both must hold, and no node has both.",
			labelsText(spec.NodeSelector), selectorText(affinity))).
		fix(c.rework(pod, "Remove or correct one of the two in "+c.workloadOf(pod).String()+".")...), true
}

func requiredAffinity(spec *v1.PodSpec) *v1.NodeSelector {
	if spec.Affinity == nil || spec.Affinity.NodeAffinity == nil {
		return nil
	}
	return spec.Affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution
}

func labelsText(labels map[string]string) string {
	return strings.Join(each(sortedKeys(labels), func(key string) string { return key + "=" + labels[key] }), ", ")
}

// refusal is a node that a pod's disks reach, with all else that keeps the pod off it.
type refusal struct {
	node      *topology.Node
	obstacles []topology.Obstacle
}

func (r refusal) has(causes ...topology.Cause) bool {
	return slices.ContainsFunc(r.obstacles, func(o topology.Obstacle) bool { return slices.Contains(causes, o.Cause) })
}

func (c *Cluster) refusals(fit *topology.Fit, pod *topology.Pod) []refusal {
	var all []refusal
	for _, node := range c.nearDisks(pod) {
		if r := (refusal{node, fit.Obstacles(node)}); !r.has(topology.VolumeElsewhere) {
			all = append(all, r)
		}
	}
	return all
}

// refusedByNodes goes through the nodes that a pod's disks reach.
func (c *Cluster) refusedByNodes(pod *topology.Pod) []Finding {
	refusals := c.refusals(c.snapshot.WhatIf().Fit(pod), pod)
	if slices.ContainsFunc(refusals, func(r refusal) bool { return len(r.obstacles) == 0 }) {
		return nil
	}
	tie := c.tie(pod)
	if tie != nil && len(localTo(tie)) == 0 &&
		len(c.zonesOfVolume(tie)) > 0 && !slices.ContainsFunc(refusals, func(r refusal) bool { return r.node.Ready }) {
		zones := c.zonesOfVolume(tie)
		if inZone := c.nodesIn(tie.Driver, zones); !slices.ContainsFunc(inZone, func(n *topology.Node) bool { return n.Ready }) {
			return []Finding{c.emptyZone(zones, inZone).with(capital(diskName(tie)) + " is there.")}
		}
	}
	f := stuck(NoEligibleNode, podRef(pod), "No node takes this pod.")
	switch {
	case tie == nil:
	case c.selectsElsewhere(pod, refusals):
		f = stuck(SelectorAgainstDisk, podRef(pod),
			fmt.Sprintf("%s is %s, and the pod's nodeSelector or node affinity admits only nodes elsewhere.", capital(diskName(tie)), c.place(tie)))
	default:
		f.Summary = fmt.Sprintf("%s is %s, and no node there takes this pod.", capital(diskName(tie)), c.place(tie))
	}
	f = f.with(c.refusalLines(pod, refusals)...)
	if others := len(c.snapshot.Nodes()) - len(refusals); others > 0 {
		f = f.with("(" + count(others, "other node") + " cannot reach the disk.)")
	}
	f.Fixes = c.remedies(pod, refusals)
	if why := c.roomComing(pod, refusals); why != "" {
		f.Outlook = Waiting
		f = f.with(why)
	}
	if c.staleRevision(pod) {
		f.Fixes = append([]Fix{{c.deletePod(pod,
			"Its StatefulSet has a newer template, and does not replace a stuck pod by itself. Delete the pod.")}}, f.Fixes...)
	}
	return append([]Finding{f}, c.deadNeighbours(refusals)...)
}

// tie returns the volume that leaves a pod the fewest nodes, or nil if none has a place.
func (c *Cluster) tie(pod *topology.Pod) *topology.Volume {
	volumes := slices.DeleteFunc(c.volumesOf(pod), func(v *topology.Volume) bool { return c.place(v) == "" })
	if len(volumes) == 0 {
		return nil
	}
	return slices.MinFunc(volumes, func(a, b *topology.Volume) int {
		return cmp.Compare(len(c.reach(a.Affinity)), len(c.reach(b.Affinity)))
	})
}

// selectsElsewhere reports whether a pod's selectors admit some node, and none that its disks reach.
func (c *Cluster) selectsElsewhere(pod *topology.Pod, refusals []refusal) bool {
	spec := &c.pods[pod.Key()].Spec
	return !slices.ContainsFunc(refusals, func(r refusal) bool { return !r.has(topology.NodeSelector, topology.NodeAffinity) }) &&
		slices.ContainsFunc(c.reach(requiredAffinity(spec)), func(n *topology.Node) bool { return topology.Term(spec.NodeSelector).Matches(n.Labels) })
}

// roomComing says how a node is about to be free for a pod, if one is.
func (c *Cluster) roomComing(pod *topology.Pod, refusals []refusal) string {
	if nominated := c.pods[pod.Key()].Status.NominatedNodeName; nominated != "" {
		return "The scheduler is making room on " + nominated + "."
	}
	for _, r := range refusals {
		leaving := slices.DeleteFunc(slices.Clone(c.snapshot.PodsOn(r.node.Name)), func(p *topology.Pod) bool {
			return !p.Terminating || c.late(c.pods[p.Key()].DeletionTimestamp.Time)
		})
		if !r.node.Ready || len(leaving) == 0 {
			continue
		}
		world := c.snapshot.WhatIf()
		for _, other := range leaving {
			world.Move(other, nil)
		}
		if world.Fit(pod).Allows(r.node) {
			return fmt.Sprintf("%s can take it once %s has shut down.", r.node.Name, list(each(sortedPods(leaving), podName)))
		}
	}
	return ""
}

// deadNeighbours explains anti-affinity with a pod that is only still there because its node is down.
func (c *Cluster) deadNeighbours(refusals []refusal) []Finding {
	var findings []Finding
	for _, r := range refusals {
		for _, obstacle := range r.obstacles {
			if other := c.podNamed(obstacle); other != nil && r.node.Ready {
				if node := c.snapshot.Node(other.Node); node != nil && !node.Ready {
					findings = append(findings, c.keptOnDownNode(other, node)...)
				}
			}
		}
	}
	return findings
}

func (c *Cluster) staleRevision(pod *topology.Pod) bool {
	set := c.workloadOf(pod).statefulSet
	revision := c.pods[pod.Key()].Labels[appsv1.StatefulSetRevisionLabel]
	return pod.Node == "" && set != nil && set.Status.UpdateRevision != "" && revision != "" && revision != set.Status.UpdateRevision
}
