package move

import (
	"fmt"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"

	"github.com/csi-zonekeeper/csi-zonekeeper/internal/view"
	"github.com/csi-zonekeeper/csi-zonekeeper/topology"
	"github.com/csi-zonekeeper/csi-zonekeeper/topology/evacuation"
	"github.com/csi-zonekeeper/csi-zonekeeper/topology/policy"
)

func (p *planning) statefulSets() []*appsv1.StatefulSet {
	return view.InNamespace[*appsv1.StatefulSet](p.Cluster, p.Move.Namespace)
}

// checkPod refuses a pod that would not stop, or not come back.
func (p *planning) checkPod(pod *topology.Pod) {
	node, w := p.Cluster.Node(pod.Node), p.Cluster.WorkloadOf(pod)
	nodeDown := pod.Node != "" && (node == nil || !node.Ready)
	forced := nodeDown && p.leavesLostZone()
	if forced {
		p.warnOfCutOffPod(pod)
	}
	switch {
	case pod.Finished && !pod.Terminating && !forced:
		p.refuse("Delete the pod.", "pod %s has ended, but would keep its PVC from being replaced", pod.Name)
		return
	case nodeDown && !forced:
		p.refuseForNow("Bring the node back, or fence it first. A move needs the old zone: if that is lost, use restore.",
			"node %s is not Ready, so pod %s cannot be stopped cleanly", pod.Node, pod.Name)
	case len(pod.InlineDisks) > 0:
		p.refuse("Give that disk a PV and a PVC.", "pod %s names a disk in its own spec, which cannot move with it", pod.Name)
	case w.SetsNodeName():
		p.refuse("Remove nodeName from its template.", "%s puts its pods on node %s", w, w.Template.Spec.NodeName)
	case pod.NodeNamed && w.Template == nil && pod.Owner.Exists():
		p.refuse("Have its owner leave the choice to the scheduler.", "the owner of pod %s puts it on node %s", pod.Name, pod.Node)
	}
	p.checkPodOwners(pod)
	if p.leavesLostZone() {
		p.checkOrder(w.StatefulSet, pod)
		if pod.Node != "" {
			p.testReplacement(pod)
		}
		return
	}
	if pod.Node == "" || pod.Terminating {
		return
	}
	p.checkOrder(w.StatefulSet, pod)
	p.checkSiblings(pod)
	p.testReplacement(pod)
	if node != nil && node.Ready && !p.Cluster.Schedulable(pod) && !p.Move.Switched() {
		p.Warn("No node in its present zone would take pod %s again, as after a cordon. "+
			"If the move fails once the pod has stopped, it stays down until one does.", pod.Name)
	}
}

// testReplacement asks whether the pod that takes a pod's place would be admitted.
func (p *planning) testReplacement(pod *topology.Pod) {
	next := p.fromTemplate(pod)
	if next != nil && p.outdated(pod) {
		p.Warn("Pod %s is older than its template, so it comes back with the update that is waiting.", pod.Name)
	}
	p.checkPodQuota()
	switch {
	case p.allows(UntestedPod) || !pod.Owner.Exists():
	case next == nil:
		p.dryRun(TestCopy, p.Cluster.PodObject(pod))
	default:
		next.Spec.Priority = nil // Admission works that out, and refuses another.
		p.dryRun(TestCreate, next)
	}
}

// checkOrder is about a StatefulSet that creates its pods in order.
func (p *planning) checkOrder(set *appsv1.StatefulSet, pod *topology.Pod) {
	if set == nil || set.Spec.PodManagementPolicy == appsv1.ParallelPodManagement {
		return
	}
	switch down := evacuation.DownPredecessor(p.Cluster.Snapshot(), pod, nil); {
	case down == "":
	case p.leavesLostZone():
		p.Warn("StatefulSet %s creates no pod %s until %s is Ready.", set.Name, pod.Name, down)
	default:
		p.refuseForNow("Get that pod running first.", "pod %s is not Ready, so StatefulSet %s would not create %s again", down,
			set.Name, pod.Name)
	}
	ordinal, _ := topology.Ordinal(pod.Name, set.Name)
	if !p.leavesLostZone() && wants(set, fmt.Sprintf("%s-%d", set.Name, ordinal+1)) {
		p.Warn("StatefulSet %s is OrderedReady: while %s is down, it replaces no pod with a higher ordinal.", set.Name, pod.Name)
	}
}

func (p *planning) serves(name string) bool {
	pod := p.Cluster.Pod(p.Request.key(name))
	return pod != nil && p.Cluster.Serving(pod)
}

// siblings returns the other replicas of a pod's workload, which the move leaves running.
func (p *planning) siblings(pod *topology.Pod) (siblings []*topology.Pod) {
	for _, other := range p.Cluster.WorkloadOf(pod).Pods {
		// An earlier plan of the batch may have moved it.
		now := p.Cluster.Pod(other.Key())
		if now != nil && !now.Finished && !slices.ContainsFunc(p.users, func(user *topology.Pod) bool { return user.Name == now.Name }) {
			siblings = append(siblings, now)
		}
	}
	return siblings
}

// checkSiblings refuses to stop a replica that serves while another does not.
func (p *planning) checkSiblings(pod *topology.Pod) {
	w := p.Cluster.WorkloadOf(pod)
	if !p.Cluster.Serving(pod) || p.allows(Degraded) || w.Kind == view.KindJob {
		return
	}
	for _, part := range p.Cluster.PartsOf(w) {
		for _, name := range p.replicaNames(part) {
			if !p.serves(name) && !slices.ContainsFunc(p.users, func(user *topology.Pod) bool { return user.Name == name }) {
				p.refuseForNow("Get that pod running first. If the others can do without both, pass --allow="+string(Degraded)+".",
					"pod %s is not Ready, so stopping %s would take a second replica of %s down", name, pod.Name, w)
				return
			}
		}
	}
}

// replicaNames returns the pods that a workload has, and those that a StatefulSet should have.
func (p *planning) replicaNames(w *view.Workload) (names []string) {
	for _, listed := range w.Pods {
		if pod := p.Cluster.Pod(listed.Key()); pod != nil && !pod.Finished {
			names = append(names, pod.Name)
		}
	}
	if w.StatefulSet != nil {
		// One of these is missing if there are more, so a huge number of replicas costs no time.
		for i := range min(w.Replicas(), len(w.Pods)+1) {
			names = append(names, fmt.Sprintf("%s-%d", w.Name, topology.FirstOrdinal(w.StatefulSet)+i))
		}
	}
	return names
}

// checkBudgets counts the evictions together: no evicted pod is back before the last has gone.
func (p *planning) checkBudgets() {
	disruptions := p.Cluster.Snapshot().Disruptions()
	for _, pod := range p.users {
		if refused := disruptions.Refusal(pod); refused != nil {
			p.refuseEviction(refused)
		}
		disruptions.Evict(pod)
	}
}

func (p *planning) refuseEviction(refused *topology.RefusedEviction) {
	pod, budget := refused.Pod, refused.Budgets[0].Name
	switch never := refused.Cause == topology.BudgetNeverAllows; {
	case refused.Cause == topology.SeveralBudgets:
		p.refuse("Change their selectors so that only one covers it.",
			"PodDisruptionBudgets %s and %s both cover pod %s, so no eviction of it can succeed", budget, refused.Budgets[1].Name, pod.Name)
	case never && refused.Spent > 0:
		p.refuse("Loosen the budget for the time of the move, or scale the workload down to one pod.",
			"PodDisruptionBudget %s never lets the pods that share the disk be evicted together", budget)
	case never:
		way := policy.Procedure{Text: "Loosen the budget for the time of the move, or add a replica."}
		if profile := policy.OwnerProfileOfPod(pod); profile.IsPrimary(pod) {
			way = p.ownWay(profile, pod)
		}
		cause := fmt.Sprintf("PodDisruptionBudget %s never lets pod %s be evicted", budget, pod.Name)
		p.Refuse(Refusal{Cause: cause, Fix: way.Text, Command: way.Command})
	case p.begun:
		p.refuseForNow("Get its other pods running.", "PodDisruptionBudget %s does not allow the eviction of pod %s", budget, pod.Name)
	default:
		p.Warn("PodDisruptionBudget %s allows no eviction just now. Pod %s runs on until it does.", budget, pod.Name)
	}
}

// replicaZones returns the zone of each other replica: that of its disk under a StatefulSet, since it may be scaled down, and
// otherwise that of its node.
func (p *planning) replicaZones() (zones []string) {
	first := p.moving[0]
	for _, set := range p.statefulSets() {
		template := templateOf(set, first.Name)
		if template == nil {
			continue
		}
		for _, object := range view.InNamespace[*v1.PersistentVolumeClaim](p.Cluster, first.Namespace) {
			claim := p.Cluster.Claim(p.Request.key(object.Name))
			if claim == nil || claim.Name == first.Name || templateOf(set, claim.Name) != template {
				continue
			}
			// A running StatefulSet has no use for the disks that an earlier scale-down left.
			zone, found := p.zoneOf(claim)
			if found && (!wants(set, first.Name[len(template.Name)+1:]) || wants(set, claim.Name[len(template.Name)+1:]) ||
				len(p.Cluster.PodsUsing(claim)) > 0) {
				zones = append(zones, zone)
			}
		}
		return zones
	}
	if len(p.users) > 0 {
		for _, sibling := range p.siblings(p.users[0]) {
			if node := p.Cluster.Node(sibling.Node); node != nil {
				zone, _ := p.driverZones().OfNode(node)
				zones = append(zones, zone)
			}
		}
	}
	return zones
}

func (p *planning) warnOfMajority() {
	others := p.replicaZones()
	there := 1 + count(others, func(zone string) bool { return zone == p.Move.Zone })
	var pods []*topology.Pod
	if len(p.users) > 0 {
		pods = append(p.siblings(p.users[0]), p.users[0])
	}
	quorum := evacuation.QuorumOf(p.Cluster.Snapshot(), len(others)+1, pods)
	if from, _ := p.zoneOf(p.moving[0]); quorum.Crowded(there) && from != p.Move.Zone {
		p.Warn("Zone %s will have %d of the %d replicas, so its loss would leave fewer than the %d needed.",
			p.Move.Zone, there, quorum.Replicas, quorum.Needed)
	}
}
