package diagnose

import (
	"fmt"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/csi-zonekeeper/csi-zonekeeper/cmd/kubectl-zonekeeper/internal/cluster"
	"github.com/csi-zonekeeper/csi-zonekeeper/topology"
	"github.com/csi-zonekeeper/csi-zonekeeper/topology/evacuation"
)

// shouldOutliveNode is false for a pod that belongs to its node, or whose disks are made anew with it.
func shouldOutliveNode(c *Cluster, pod *topology.Pod) bool {
	return !pod.Finished && !pod.Terminating && c.WorkloadOf(pod).Kind != cluster.KindDaemonSet &&
		len(pod.Claims)+len(pod.InlineDisks) > len(c.EphemeralClaims(pod))
}

// tiedToNode reports a pod that was set up to run on one node only.
func tiedToNode(c *Cluster, pod *topology.Pod) []Finding {
	w := c.WorkloadOf(pod)
	for _, volume := range c.VolumesOfPod(pod) {
		if len(cluster.LocalTo(volume)) == 1 {
			return []Finding{workloadRef(w).finding(NoSpareNode, Note, w.String()+" has node-local volumes, so a pod of it is down while its node is.")}
		}
	}
	if w.SetsNodeName() {
		return []Finding{workloadRef(w).finding(NoSpareNode, Risk,
			fmt.Sprintf("%s sets nodeName, so it is down while %s is.", w, pod.Node)).fix(dropNodeName(c, pod)...)}
	}
	return nil
}

// noSpareNode reports a pod that no other node could take over.
func noSpareNode(c *Cluster, pod *topology.Pod) []Finding {
	if !c.Stranded(pod) {
		return nil
	}
	w, fit := c.WorkloadOf(pod), fitAfterLoss(c, pod, pod.Node)
	f := workloadRef(w).finding(NoSpareNode, Risk, fmt.Sprintf("Pod %s fits only %s, and is down if that fails", pod.Name, pod.Node))
	refusals := slices.DeleteFunc(refusalsOf(c, fit, pod), func(r refusal) bool { return r.node.Name == pod.Node || len(r.obstacles) == 0 })
	switch volume := c.NarrowestVolume(pod); {
	case volume == nil:
		f.Summary += "."
	case len(refusals) == 0:
		f.Summary += fmt.Sprintf(": %s is %s, which has no other node for it.", diskName(volume), placeOf(c, volume))
	default:
		f.Summary += fmt.Sprintf(": %s is %s, and no other node there takes the pod.", diskName(volume), placeOf(c, volume))
	}
	f.Fixes = remedies(c, pod, refusals)
	return []Finding{f.with(refusalLines(c, pod, refusals)...)}
}

// fitAfterLoss asks about a pod once the other pods with disks of the lost nodes have gone where they would.
func fitAfterLoss(c *Cluster, pod *topology.Pod, lost ...string) *topology.Fit {
	world := c.WhatIf()
	for _, other := range cluster.SortedPods(c.PodsOn(pod.Node)) {
		world.Move(other, nil)
		if other == pod || other.Finished || !cluster.UsesDisks(other) || c.Stranded(other) {
			continue
		}
		fit := world.Fit(other)
		_, nodes := c.NodesNear(other)
		if i := slices.IndexFunc(nodes, func(n *topology.Node) bool { return !slices.Contains(lost, n.Name) && fit.Allows(n) }); i >= 0 {
			world.Move(other, nodes[i])
		}
	}
	return world.Fit(pod)
}

func livePods(w *cluster.Workload) []*topology.Pod {
	return slices.DeleteFunc(slices.Clone(w.Pods), func(p *topology.Pod) bool { return p.Finished || p.Terminating })
}

// templateAndPods returns both: admission adds to a pod what its template does not show, and a template may be newer than its pods.
func templateAndPods(w *cluster.Workload) []*topology.Pod {
	if w.Template == nil {
		return livePods(w)
	}
	return append([]*topology.Pod{w.NextPod()}, livePods(w)...)
}

func fenceToleration(c *Cluster, w *cluster.Workload) []Finding {
	pods := templateAndPods(w)
	taint := evacuation.Taint(v1.TaintEffectNoExecute)
	i := slices.IndexFunc(pods, func(p *topology.Pod) bool { return p.Tolerates(taint) })
	if i < 0 {
		return nil
	}
	f := workloadRef(w).finding(ToleratesFence, Risk, fmt.Sprintf("%s %s, so fencing a dead node will not free its disks.", w, toleranceText(pods[i], taint)))
	if wait, ends := toleratedFor(pods[i], taint); ends {
		f = workloadRef(w).finding(ToleratesFence, Note, fmt.Sprintf("%s tolerates the out-of-service taint for %s, and a failover waits that long.", w, wait))
	}
	if w.Template != nil && i > 0 {
		return []Finding{f.with("The template does not: the pods are older than it, or an admission webhook adds the toleration.")}
	}
	return []Finding{f.fix(dropToleration(c, w, taint))}
}

func finalizerRisk(_ *Cluster, w *cluster.Workload) []Finding {
	pods := templateAndPods(w)
	i := slices.IndexFunc(pods, func(p *topology.Pod) bool { return len(evacuation.Finalizers(p)) > 0 })
	if i < 0 {
		return nil
	}
	names := list(evacuation.Finalizers(pods[i]))
	f := workloadRef(w).finding(HasFinalizer, Risk,
		fmt.Sprintf("Pods of %s have finalizer %s. After a node fails, no replacement is made until it is removed.", w, names))
	if w.Kind == cluster.KindDeployment || w.Kind == cluster.KindJob {
		f = workloadRef(w).finding(HasFinalizer, Note,
			fmt.Sprintf("Pods of %s have finalizer %s. After a node fails they are replaced, but linger until it is removed.", w, names))
	}
	return []Finding{f.fix(Step{Text: "Make sure that the owner of " + names + " releases a pod whose node is dead, or drop the finalizer."})}
}

func unknownTolerations(c *Cluster, w *cluster.Workload) []Finding {
	pods := templateAndPods(w)
	var findings []Finding
	for _, pod := range pods[:min(len(pods), 2)] {
		for _, toleration := range pod.Tolerations {
			if meant, unknown := unknownTaintKey(c, toleration.Key); unknown {
				findings = append(findings, workloadRef(w).finding(UnknownTolerationKey, Risk,
					fmt.Sprintf("%s tolerates %s, a taint that Kubernetes never sets, so that toleration does nothing.", w, toleration.Key)).
					fix(Step{"Use " + meant + ".", c.on("edit", workloadRef(w), "")}))
			}
		}
	}
	return findings
}

// unknownTaintKey judges only keys that claim to be Kubernetes' own: any other may be on a node that is yet to come.
func unknownTaintKey(c *Cluster, key string) (meant string, unknown bool) {
	known := []string{
		v1.TaintNodeNotReady, v1.TaintNodeUnreachable, v1.TaintNodeUnschedulable, v1.TaintNodeMemoryPressure, v1.TaintNodeDiskPressure,
		v1.TaintNodeNetworkUnavailable, v1.TaintNodePIDPressure, v1.TaintNodeOutOfService,
	}
	prefix, name, _ := strings.Cut(key, "/")
	if prefix != "node.kubernetes.io" && prefix != "node.alpha.kubernetes.io" || slices.Contains(known, key) ||
		slices.ContainsFunc(c.Nodes(), func(n *topology.Node) bool {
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
func sharedDisks(c *Cluster, w *cluster.Workload) []Finding {
	if w.Template == nil || w.Replicas() == 0 {
		return nil
	}
	var findings []Finding
	for _, source := range w.Template.Spec.Volumes {
		if source.PersistentVolumeClaim == nil || hasClaimTemplate(w, source.Name) {
			continue
		}
		claim := c.ClaimObject(types.NamespacedName{Namespace: w.Namespace, Name: source.PersistentVolumeClaim.ClaimName})
		if claim == nil || !onePod(claim) && (!attachesToOneNode(c, claim) || onOneNode(&w.Template.Spec)) {
			continue
		}
		if w.Replicas() > 1 {
			findings = append(findings, workloadRef(w).finding(SharedDisk, Risk,
				fmt.Sprintf("The %d replicas of %s share claim %s, which only one node can have.", w.Replicas(), w, claim.Name)).
				fix(oneReplica(c, w)...).fix(claimEach()))
		} else if w.Deployment != nil && overlaps(w.Deployment.Spec.Strategy) {
			findings = append(findings, workloadRef(w).finding(SharedDisk, Risk,
				fmt.Sprintf("A rolling update of %s hangs if the new pod gets another node: the old one keeps claim %s.", w, claim.Name)).
				fix(recreateStrategy(c, w)))
		}
	}
	return findings
}

func hasClaimTemplate(w *cluster.Workload, name string) bool {
	return w.StatefulSet != nil &&
		slices.ContainsFunc(w.StatefulSet.Spec.VolumeClaimTemplates, func(t v1.PersistentVolumeClaim) bool { return t.Name == name })
}

func attachesToOneNode(c *Cluster, claim *v1.PersistentVolumeClaim) bool {
	if volume := c.Volume(claim.Spec.VolumeName); volume != nil {
		return volume.SingleNode && c.Attachable(volume.Driver) && len(cluster.LocalTo(volume)) == 0
	}
	return slices.Equal(claim.Spec.AccessModes, []v1.PersistentVolumeAccessMode{v1.ReadWriteOnce})
}

// onOneNode reports whether a template keeps its pods together.
func onOneNode(spec *v1.PodSpec) bool {
	return spec.NodeName != "" || spec.NodeSelector[v1.LabelHostname] != "" || cluster.HasPodAffinity(spec) &&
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

// disksInOneZone reports a replicated StatefulSet that one zone's outage would take whole.
func disksInOneZone(c *Cluster, w *cluster.Workload) []Finding {
	pods := livePods(w)
	if w.Kind != cluster.KindStatefulSet || len(pods) < max(2, w.Replicas()) {
		return nil
	}
	var zones, volumes []string
	for _, pod := range pods {
		volume := c.NarrowestVolume(pod)
		if volume == nil || len(c.ZonesOf(volume.Driver).Members) < 2 {
			return nil
		}
		zones, volumes = append(zones, c.ZonesOfVolume(volume)...), append(volumes, volume.Name)
	}
	if zones = distinct(zones); len(zones) != 1 || len(distinct(volumes)) < 2 {
		return nil
	}
	return []Finding{workloadRef(w).finding(DisksInOneZone, Risk,
		fmt.Sprintf("The disks of all %d replicas of %s are in %s, so an outage of that zone takes them all.", len(pods), w, zonesText(zones...))).
		fix(Step{"Add a topology spread constraint over " + v1.LabelTopologyZone + ", with whenUnsatisfiable: ScheduleAnyway. " +
			"A strict one would strand the pods whose disks exist.",
			c.on("edit", workloadRef(w), "")},
			Step{Text: "Then give replicas a new claim, one at a time, letting each copy its data from the others."})}
}
