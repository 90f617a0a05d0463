package diagnose

import (
	"fmt"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/csi-zonekeeper/csi-zonekeeper/topology"
	"github.com/csi-zonekeeper/csi-zonekeeper/topology/evacuation"
)

// spareRisks looks at some pods of a healthy node, and reports those that no other node could take over.
func (c *Cluster) spareRisks(node *topology.Node, pods []*topology.Pod) []Finding {
	var findings []Finding
	// Finding one node for each is quick, and nearly always works. The full forecast settles the doubtful cases.
	world, moved := c.snapshot.WhatIf(), false
	for _, pod := range c.snapshot.PodsOn(node.Name) {
		world.Move(pod, nil)
	}
	for _, pod := range pods {
		if !c.shouldOutliveNode(pod) {
			continue
		}
		if f, tied := c.tiedToNode(pod); tied {
			findings = append(findings, affecting([]Finding{f}, pod)...)
			continue
		}
		fit, nodes := world.Fit(pod), c.nearDisks(pod)
		if i := slices.IndexFunc(nodes, func(n *topology.Node) bool { return n != node && fit.Allows(n) }); i >= 0 {
			world.Move(pod, nodes[i])
			moved = true
		} else if orderMatters := moved || attracted(&c.pods[pod.Key()].Spec); !orderMatters || c.stranded(pod) {
			findings = append(findings, affecting([]Finding{c.noSpare(pod, fit)}, pod)...)
		}
	}
	return findings
}

func attracted(spec *v1.PodSpec) bool {
	return spec.Affinity != nil && spec.Affinity.PodAffinity != nil
}

// shouldOutliveNode is false for a pod that belongs to its node, or whose disks are made anew with it.
func (c *Cluster) shouldOutliveNode(pod *topology.Pod) bool {
	return !pod.Finished && !pod.Terminating && c.workloadOf(pod).kind != kindDaemonSet &&
		len(pod.Claims)+len(pod.InlineDisks) > len(c.ephemeralClaims(pod))
}

// tiedToNode reports a pod that was set up to run on one node only.
func (c *Cluster) tiedToNode(pod *topology.Pod) (Finding, bool) {
	w := c.workloadOf(pod)
	for _, volume := range c.volumesOf(pod) {
		if len(localTo(volume)) == 1 {
			return w.finding(NoSpareNode, Note, w.String()+" has node-local volumes, so a pod of it is down while its node is."), true
		}
	}
	if w.template != nil && w.template.Spec.NodeName != "" {
		return w.finding(NoSpareNode, Risk,
			fmt.Sprintf("%s sets nodeName, so it is down while %s is.", w, pod.Node)).fix(c.dropNodeName(pod)...), true
	}
	return Finding{}, false
}

func (c *Cluster) noSpare(pod *topology.Pod, fit *topology.Fit) Finding {
	w := c.workloadOf(pod)
	f := w.finding(NoSpareNode, Risk, fmt.Sprintf("Pod %s fits only %s, and is down if that fails", pod.Name, pod.Node))
	refusals := slices.DeleteFunc(c.refusals(fit, pod), func(r refusal) bool { return r.node.Name == pod.Node || len(r.obstacles) == 0 })
	switch tie := c.tie(pod); {
	case tie == nil:
		f.Summary += "."
	case len(refusals) == 0:
		f.Summary += fmt.Sprintf(": %s is %s, which has no other node for it.", diskName(tie), c.place(tie))
	default:
		f.Summary += fmt.Sprintf(": %s is %s, and no other node there takes the pod.", diskName(tie), c.place(tie))
	}
	f.Fixes = c.remedies(pod, refusals)
	return f.with(c.refusalLines(pod, refusals)...)
}

// workloadRisks looks at how a workload with disks is set up.
func (c *Cluster) workloadRisks(w *workload) []Finding {
	live := slices.DeleteFunc(slices.Clone(w.pods), func(p *topology.Pod) bool { return p.Finished || p.Terminating })
	if !w.hasDisks() || w.kind == kindDaemonSet || len(live) == 0 && w.replicas() == 0 {
		return nil
	}
	// Admission adds to a pod what its template does not show, and a template may be newer than its pods.
	specimens := slices.Clone(live)
	if w.template != nil {
		specimens = append([]*topology.Pod{w.nextPod()}, specimens...)
	}
	return affecting(slices.Concat(
		c.fenceToleration(w, specimens), c.finalizerRisk(w, specimens), c.unknownTolerations(w, specimens), c.sharedDisks(w), c.oneZone(w, live),
	), current(w.pods)...)
}

func (c *Cluster) fenceToleration(w *workload, pods []*topology.Pod) []Finding {
	taint := evacuation.Taint(v1.TaintEffectNoExecute)
	i := slices.IndexFunc(pods, func(p *topology.Pod) bool { return p.Tolerates(taint) })
	if i < 0 {
		return nil
	}
	f := w.finding(ToleratesFence, Risk, fmt.Sprintf("%s %s, so fencing a dead node will not free its disks.", w, toleranceText(pods[i], taint)))
	if wait, ends := toleratedFor(pods[i], taint); ends {
		f = w.finding(ToleratesFence, Note, fmt.Sprintf("%s tolerates the out-of-service taint for %s, and a failover waits that long.", w, wait))
	}
	if w.template != nil && i > 0 {
		return []Finding{f.with("The template does not: the pods are older than it, or an admission webhook adds the toleration.")}
	}
	return []Finding{f.fix(c.dropToleration(w, taint))}
}

func (c *Cluster) finalizerRisk(w *workload, pods []*topology.Pod) []Finding {
	i := slices.IndexFunc(pods, func(p *topology.Pod) bool { return len(foreignFinalizers(p)) > 0 })
	if i < 0 {
		return nil
	}
	names := list(foreignFinalizers(pods[i]))
	f := w.finding(HasFinalizer, Risk,
		fmt.Sprintf("Pods of %s have finalizer %s. After a node fails, no replacement is made until it is removed.", w, names))
	if w.kind == kindDeployment || w.kind == kindJob {
		f = w.finding(HasFinalizer, Note,
			fmt.Sprintf("Pods of %s have finalizer %s. After a node fails they are replaced, but linger until it is removed.", w, names))
	}
	return []Finding{f.fix(Step{Text: "Make sure that the owner of " + names + " releases a pod whose node is dead, or drop the finalizer."})}
}

func (c *Cluster) unknownTolerations(w *workload, pods []*topology.Pod) []Finding {
	var findings []Finding
	for _, pod := range pods[:min(len(pods), 2)] {
		for _, toleration := range pod.Tolerations {
			if meant, unknown := c.unknownTaintKey(toleration.Key); unknown {
				findings = append(findings, w.finding(UnknownTolerationKey, Risk,
					fmt.Sprintf("%s tolerates %s, a taint that Kubernetes never sets, so that toleration does nothing.", w, toleration.Key)).
					fix(Step{"Use " + meant + ".", c.on("edit", w.ref, "")}))
			}
		}
	}
	return findings
}

// unknownTaintKey judges only keys that claim to be Kubernetes' own: any other may be on a node that is yet to come.
func (c *Cluster) unknownTaintKey(key string) (meant string, unknown bool) {
	known := []string{
		v1.TaintNodeNotReady, v1.TaintNodeUnreachable, v1.TaintNodeUnschedulable, v1.TaintNodeMemoryPressure, v1.TaintNodeDiskPressure,
		v1.TaintNodeNetworkUnavailable, v1.TaintNodePIDPressure, v1.TaintNodeOutOfService,
	}
	prefix, name, _ := strings.Cut(key, "/")
	if prefix != "node.kubernetes.io" && prefix != "node.alpha.kubernetes.io" || slices.Contains(known, key) ||
		slices.ContainsFunc(c.snapshot.Nodes(), func(n *topology.Node) bool {
			return slices.ContainsFunc(n.Taints, func(t v1.Taint) bool { return t.Key == key })
		}) {
		return "", false
	}
	letters := strings.NewReplacer("-", "", "_", "")
	for _, candidate := range known {
		if strings.EqualFold(letters.Replace(candidate), "node.kubernetes.io/"+letters.Replace(name)) {
			return candidate, true
		}
	}
	return "a key that exists, such as " + v1.TaintNodeNotReady + " or " + v1.TaintNodeUnreachable, true
}

// sharedDisks reports a template whose pods, side by side, need one single-node claim.
func (c *Cluster) sharedDisks(w *workload) []Finding {
	if w.template == nil || w.replicas() == 0 {
		return nil
	}
	var findings []Finding
	for _, source := range w.template.Spec.Volumes {
		if source.PersistentVolumeClaim == nil || w.hasClaimTemplate(source.Name) {
			continue
		}
		claim := c.claims[types.NamespacedName{Namespace: w.namespace, Name: source.PersistentVolumeClaim.ClaimName}]
		if claim == nil || !onePod(claim) && (!c.attachesToOneNode(claim) || onOneNode(&w.template.Spec)) {
			continue
		}
		if w.replicas() > 1 {
			findings = append(findings, w.finding(SharedDisk, Risk,
				fmt.Sprintf("The %d replicas of %s share claim %s, which only one node can have.", w.replicas(), w, claim.Name)).
				fix(c.oneReplica(w)...).fix(claimEach()))
		} else if w.deployment != nil && overlaps(w.deployment.Spec.Strategy) {
			findings = append(findings, w.finding(SharedDisk, Risk,
				fmt.Sprintf("A rolling update of %s hangs if the new pod gets another node: the old one keeps claim %s.", w, claim.Name)).
				fix(c.recreateStrategy(w)))
		}
	}
	return findings
}

func (w *workload) hasClaimTemplate(name string) bool {
	return w.statefulSet != nil &&
		slices.ContainsFunc(w.statefulSet.Spec.VolumeClaimTemplates, func(t v1.PersistentVolumeClaim) bool { return t.Name == name })
}

func (c *Cluster) attachesToOneNode(claim *v1.PersistentVolumeClaim) bool {
	if volume := c.snapshot.Volume(claim.Spec.VolumeName); volume != nil {
		return volume.SingleNode && c.attachable(volume.Driver) && len(localTo(volume)) == 0
	}
	return slices.Equal(claim.Spec.AccessModes, []v1.PersistentVolumeAccessMode{v1.ReadWriteOnce})
}

// onOneNode reports whether a template keeps its pods together.
func onOneNode(spec *v1.PodSpec) bool {
	return spec.NodeName != "" || spec.NodeSelector[v1.LabelHostname] != "" || attracted(spec) &&
		slices.ContainsFunc(spec.Affinity.PodAffinity.RequiredDuringSchedulingIgnoredDuringExecution, func(t v1.PodAffinityTerm) bool {
			return t.TopologyKey == v1.LabelHostname
		})
}

// overlaps reports whether a Deployment of one replica keeps the old pod until the new one is ready.
func overlaps(strategy appsv1.DeploymentStrategy) bool {
	if strategy.Type == appsv1.RecreateDeploymentStrategyType {
		return false
	}
	if strategy.RollingUpdate == nil {
		return true
	}
	quarter := intstr.FromString("25%")
	surge, _ := intstr.GetScaledValueFromIntOrPercent(intstr.ValueOrDefault(strategy.RollingUpdate.MaxSurge, quarter), 1, true)
	unavailable, _ := intstr.GetScaledValueFromIntOrPercent(intstr.ValueOrDefault(strategy.RollingUpdate.MaxUnavailable, quarter), 1, false)
	return surge > 0 && unavailable == 0
}

// oneZone reports a replicated StatefulSet that one zone's outage would take whole.
func (c *Cluster) oneZone(w *workload, pods []*topology.Pod) []Finding {
	if w.kind != kindStatefulSet || len(pods) < max(2, w.replicas()) {
		return nil
	}
	var zones, volumes []string
	for _, pod := range pods {
		tie := c.tie(pod)
		if tie == nil || c.zonesOf(tie.Driver).count < 2 {
			return nil
		}
		zones, volumes = append(zones, c.zonesOfVolume(tie)...), append(volumes, tie.Name)
	}
	if zones = distinct(zones); len(zones) != 1 || len(distinct(volumes)) < 2 {
		return nil
	}
	return []Finding{w.finding(DisksInOneZone, Risk,
		fmt.Sprintf("The disks of all %d replicas of %s are in %s, so an outage of that zone takes them all.", len(pods), w, inWords(zones))).
		fix(Step{"Add a topology spread constraint over " + v1.LabelTopologyZone + ", with whenUnsatisfiable: ScheduleAnyway. " +
			"A strict one would strand the pods whose disks exist.",
			c.on("edit", w.ref, "")},
			Step{Text: "Then give replicas a new claim, one at a time, letting each copy its data from the others."})}
}
