package diagnose

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"

	"github.com/csi-zonekeeper/csi-zonekeeper/cmd/kubectl-zonekeeper/internal/cluster"
	"github.com/csi-zonekeeper/csi-zonekeeper/cmd/kubectl-zonekeeper/internal/inventory"
	"github.com/csi-zonekeeper/csi-zonekeeper/topology"
)

// diskHeldInAdvance looks for the user of a ReadWriteOncePod PVC, and for a dead node that will hold a disk back once
// its pod is scheduled.
func diskHeldInAdvance(c *Cluster, pod *topology.Pod) []Finding {
	var findings []Finding
	down := func(name string) bool { return c.Has(inventory.Node) && (c.Node(name) == nil || !c.Node(name).Ready) }
	for _, volume := range c.VolumesOfPod(pod) {
		for _, holder := range c.UsersOf(volume) {
			switch {
			case holder.Node == "" || !onePod(c.ClaimObject(volume.Claim)):
			case down(holder.Node) || holder.Terminating && c.Has(inventory.Node):
				findings = append(findings, keptOnNode(c, holder)...)
			default:
				findings = append(findings, inUse(c, cluster.Disk{Disk: volume.Disk, Volume: volume}, holder, pod)...)
			}
		}
		for _, attachment := range cluster.SortedAttachments(c.AttachmentsOf(volume.Disk)) {
			if volume.SingleNode && (down(attachment.Node) || attachment.DetachError != nil) {
				findings = append(findings, whyStillAttached(c, attachment, pod)...)
			}
		}
	}
	return findings
}

func schedulingGates(c *Cluster, pod *topology.Pod) []Finding {
	if !pod.Gated {
		return nil
	}
	gates := each(c.PodObject(pod).Spec.SchedulingGates, func(g v1.PodSchedulingGate) string { return g.Name })
	f := podRef(pod).finding(NotScheduled, Note, "The pod is not scheduled until the owner of its gate "+list(gates)+" removes it.")
	f.Outlook = Waiting
	return []Finding{f}
}

// notScheduled is for a pod that, as far as can be seen, fits somewhere.
func notScheduled(c *Cluster, pod *topology.Pod) []Finding {
	object := c.PodObject(pod)
	f := underWay(c, NotScheduled, podRef(pod), pod.Created, "The pod is not scheduled, and I find nothing in its way.")
	if node := c.WhatIf().Fit(pod).Best(c.Nodes()); node != nil {
		f = f.with(located(c, node.Name) + " can run it.")
	}
	if said := condition(object, v1.PodScheduled); said.Message != "" {
		f = f.with("The scheduler last said "+excerpt(said.Message)+".",
			"It tries again within 5m. I do not check storage capacity, devices or scheduler plugins.")
	} else {
		f = f.with("Scheduler " + cmp.Or(object.Spec.SchedulerName, v1.DefaultSchedulerName) + " has not looked at it. If that lasts, see whether it runs.")
	}
	return []Finding{f.fix(c.describe(podRef(pod)))}
}

// unschedulable says why no node can run a pod, and returns nothing if one can.
func unschedulable(c *Cluster, pod *topology.Pod) []Finding {
	if _, nodes := c.NodesNear(pod); slices.ContainsFunc(nodes, c.WhatIf().Fit(pod).Allows) {
		return nil
	}
	return firstOf(betaAffinity, splitDisks, allOf(unreachableVolumes, selectorConflict), zoneDown, refusedByNodes)(c, pod)
}

// betaAffinity reports a PV whose affinity has a beta label that nodes lack, and what else is in the way once that is renamed.
func betaAffinity(c *Cluster, pod *topology.Pod) []Finding {
	for _, volume := range c.VolumesOfPod(pod) {
		if findings := outdatedAffinity(c, volume); len(findings) > 0 && findings[0].Severity == Risk {
			findings[0] = findings[0].asOutage()
			c.Try(func(t *cluster.Trial) {
				t.EditVolume(volume.Name, func(v *topology.Volume) { v.Affinity, _ = renamed(v.Affinity) })
				findings = append(findings, unschedulable(within(c, t), pod)...)
			})
			return findings
		}
	}
	return nil
}

func unreachableVolumes(c *Cluster, pod *topology.Pod) []Finding {
	var findings []Finding
	for _, volume := range c.VolumesOfPod(pod) {
		findings = append(findings, unreachableVolume(c, volume)...)
	}
	return findings
}

func zoneDown(c *Cluster, pod *topology.Pod) []Finding {
	if volume := c.NarrowestVolume(pod); volume != nil {
		return zoneWithoutNode(c, volume)
	}
	return nil
}

// splitDisks reports two disks of a pod that no one node can have.
func splitDisks(c *Cluster, pod *topology.Pod) []Finding {
	volumes := c.VolumesOfPod(pod)
	for i, a := range volumes {
		for _, b := range volumes[i+1:] {
			if !inDifferentPlaces(c, a, b) {
				continue
			}
			return []Finding{stuck(DisksInTwoZones, podRef(pod),
				fmt.Sprintf("%s is %s and %s is %s. No node can ever have both.", capital(diskName(a)), placeOf(c, a), diskName(b), placeOf(c, b))).
				with(whySplit(c, a, b)).
				fix(Step{Text: "If one of the two holds no data yet, delete that claim and the pod, and let them be made again " +
					"under a class that binds WaitForFirstConsumer or has zonekeeper/placement=pin."}).
				fix(Step{Text: "Otherwise restore a snapshot or backup of one to a new claim in the zone of the other."})}
		}
	}
	return nil
}

func inDifferentPlaces(c *Cluster, a, b *topology.Volume) bool {
	nodesA, nodesB := c.Reach(a.Affinity), c.Reach(b.Affinity)
	if a.Affinity != nil && b.Affinity != nil && len(nodesA) > 0 && len(nodesB) > 0 {
		return disjoint(nodesA, nodesB)
	}
	zonesA, zonesB := c.ZonesOfVolume(a), c.ZonesOfVolume(b)
	return a.Driver == b.Driver && len(zonesA) > 0 && len(zonesB) > 0 && disjoint(zonesA, zonesB)
}

func disjoint[T comparable](a, b []T) bool {
	return !slices.ContainsFunc(a, func(value T) bool { return slices.Contains(b, value) })
}

func whySplit(c *Cluster, volumes ...*topology.Volume) string {
	for _, volume := range volumes {
		if class := c.Class(volume.Class); class != nil && class.Immediate {
			return "Class " + class.Name + " binds Immediate, so it makes each disk without regard to the pod."
		}
	}
	return ""
}

// selectorConflict reports a nodeSelector and a node affinity that each rule out what the other asks for.
func selectorConflict(c *Cluster, pod *topology.Pod) []Finding {
	spec := &c.PodObject(pod).Spec
	affinity := requiredAffinity(spec)
	if len(spec.NodeSelector) == 0 || affinity == nil {
		return nil
	}
	selected := func(n *topology.Node) bool { return topology.Term(spec.NodeSelector).Matches(n.Labels) }
	admitted := c.Reach(affinity)
	if len(admitted) == 0 || slices.ContainsFunc(admitted, selected) || !slices.ContainsFunc(c.Nodes(), selected) {
		return nil
	}
	return []Finding{stuck(SelectorConflict, podRef(pod),
		fmt.Sprintf("Its nodeSelector asks for %s and its node affinity for %s. Both must hold, and no node has both.",
			labelsText(spec.NodeSelector), selectorText(affinity))).
		fix(editByHand(c, pod, "Remove or correct one of the two in "+c.WorkloadOf(pod).String()+".")...)}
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

func refusalsOf(c *Cluster, fit *topology.Fit, pod *topology.Pod) []refusal {
	var all []refusal
	nodes, _ := c.NodesNear(pod)
	for _, node := range nodes {
		if r := (refusal{node, fit.Obstacles(node)}); !r.has(topology.VolumeElsewhere) {
			all = append(all, r)
		}
	}
	return all
}

// refusedByNodes goes through the nodes that a pod's disks reach.
func refusedByNodes(c *Cluster, pod *topology.Pod) []Finding {
	refusals, volume := refusalsOf(c, c.WhatIf().Fit(pod), pod), c.NarrowestVolume(pod)
	f := stuck(NoEligibleNode, podRef(pod), "No node takes this pod.")
	switch {
	case volume == nil:
	case selectsElsewhere(c, pod, refusals):
		f = stuck(SelectorAgainstDisk, podRef(pod),
			fmt.Sprintf("%s is %s, and the pod's nodeSelector or node affinity admits only nodes elsewhere.", capital(diskName(volume)), placeOf(c, volume)))
	default:
		f.Summary = fmt.Sprintf("%s is %s, and no node there takes this pod.", capital(diskName(volume)), placeOf(c, volume))
	}
	f = f.with(refusalLines(c, pod, refusals)...)
	if others := len(c.Nodes()) - len(refusals); others > 0 {
		f = f.with("(" + count(others, "other node") + " cannot reach the disk.)")
	}
	f.Fixes = remedies(c, pod, refusals)
	if why := roomComing(c, pod, refusals); why != "" {
		f.Outlook = Waiting
		f = f.with(why)
	}
	if staleRevision(c, pod) {
		f.Fixes = append([]Fix{{deletePod(c, pod,
			"Its StatefulSet has a newer template, and does not replace a stuck pod by itself. Delete the pod.")}}, f.Fixes...)
	}
	return append([]Finding{f}, antiAffinityWithDeadPod(c, refusals)...)
}

// selectsElsewhere reports whether a pod's selectors admit some node, and none that its disks reach.
func selectsElsewhere(c *Cluster, pod *topology.Pod, refusals []refusal) bool {
	spec := &c.PodObject(pod).Spec
	return !slices.ContainsFunc(refusals, func(r refusal) bool { return !r.has(topology.NodeSelector, topology.NodeAffinity) }) &&
		slices.ContainsFunc(c.Reach(requiredAffinity(spec)), func(n *topology.Node) bool { return topology.Term(spec.NodeSelector).Matches(n.Labels) })
}

// roomComing says how a node is about to be free for a pod, if one is.
func roomComing(c *Cluster, pod *topology.Pod, refusals []refusal) string {
	if nominated := c.PodObject(pod).Status.NominatedNodeName; nominated != "" {
		return "The scheduler is making room on " + nominated + "."
	}
	for _, r := range refusals {
		leaving := slices.DeleteFunc(slices.Clone(c.PodsOn(r.node.Name)), func(p *topology.Pod) bool {
			return !p.Terminating || late(c, c.PodObject(p).DeletionTimestamp.Time)
		})
		if !r.node.Ready || len(leaving) == 0 {
			continue
		}
		world := c.WhatIf()
		for _, other := range leaving {
			world.Move(other, nil)
		}
		if world.Fit(pod).Allows(r.node) {
			return fmt.Sprintf("%s can take it once %s has shut down.", r.node.Name, list(each(cluster.SortedPods(leaving), podName)))
		}
	}
	return ""
}

// antiAffinityWithDeadPod explains anti-affinity with a pod that is only still there because its node is down.
func antiAffinityWithDeadPod(c *Cluster, refusals []refusal) []Finding {
	var findings []Finding
	for _, r := range refusals {
		for _, obstacle := range r.obstacles {
			if other := podNamed(c, obstacle); other != nil && r.node.Ready {
				if node := c.Node(other.Node); node != nil && !node.Ready {
					findings = append(findings, keptOnDownNode(c, other, node)...)
				}
			}
		}
	}
	return findings
}

func staleRevision(c *Cluster, pod *topology.Pod) bool {
	set := c.WorkloadOf(pod).StatefulSet
	revision := c.PodObject(pod).Labels[appsv1.StatefulSetRevisionLabel]
	return pod.Node == "" && set != nil && set.Status.UpdateRevision != "" && revision != "" && revision != set.Status.UpdateRevision
}
