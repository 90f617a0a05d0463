package diagnose

import (
	"cmp"
	"maps"
	"slices"

	v1 "k8s.io/api/core/v1"

	"github.com/csi-zonekeeper/csi-zonekeeper/cmd/kubectl-zonekeeper/internal/inventory"
	"github.com/csi-zonekeeper/csi-zonekeeper/topology"
	"github.com/csi-zonekeeper/csi-zonekeeper/topology/evacuation"
)

// Audit is what is down, and what will be at the next failure.
type Audit struct {
	// Namespace is empty for all.
	Namespace  string     `json:"namespace,omitempty"`
	Zones      []ZoneLine `json:"zones"`
	Findings   []Finding  `json:"findings"`
	NotChecked []Gap      `json:"notChecked"`
}

// Check audits the workloads of one namespace, or with "" of all, and the nodes and classes that all share.
func (c *Cluster) Check(namespace string) Audit {
	s := scope{c, namespace}
	c.need(inventory.Node)
	if _, confined := c.inventory.Confined[inventory.Pod]; confined || namespace != "" {
		c.needIn(inventory.Pod, namespace)
	} else {
		c.need(inventory.Pod)
	}
	unserved, gaps := c.unserved()
	if namespaces := byName[*v1.Namespace](c.inventory); c.inventory.Live && len(namespaces) > 0 && namespace != "" && namespaces[namespace] == nil {
		gaps = append(gaps, Gap{What: "namespace " + namespace, Why: "it does not exist", Needed: true})
	}
	findings := merge(slices.Concat(s.workloadFindings(), s.nodeFindings(), s.storageFindings(), unserved))
	return Audit{Namespace: namespace, Zones: s.zoneLines(), Findings: withoutEchoes(findings, findings), NotChecked: append(c.gaps(), gaps...)}
}

// scope is the part of a cluster that is audited.
type scope struct {
	*Cluster
	namespace string
}

// covers is also true of what belongs to no namespace.
func (s scope) covers(namespace string) bool {
	return s.namespace == "" || namespace == "" || namespace == s.namespace
}

func (s scope) workloadFindings() []Finding {
	var findings []Finding
	for _, w := range slices.SortedFunc(maps.Values(s.workloads), func(a, b *workload) int {
		return cmp.Or(cmp.Compare(a.namespace, b.namespace), cmp.Compare(a.name, b.name), cmp.Compare(a.kind, b.kind))
	}) {
		switch {
		case !s.covers(w.namespace):
		case w.hasDisks():
			for _, pod := range w.pods {
				s.needStorageOf(pod)
				findings = append(findings, slices.DeleteFunc(s.blockers(pod), func(f Finding) bool { return s.ownAffair(pod, f) })...)
			}
			findings = append(append(findings, s.missingPods(w)...), s.workloadRisks(w)...)
		case w.kind != kindDaemonSet:
			findings = append(findings, s.disklessFindings(w)...)
		}
	}
	return findings
}

// ownAffair is true of what a pod's containers do, and of an orderly shutdown. A pod that is late to start its first
// container may be failing to mount.
func (c *Cluster) ownAffair(pod *topology.Pod, f Finding) bool {
	raw := c.pods[pod.Key()]
	mounting := raw.Status.Phase == v1.PodPending && f.Outlook == Unknown && !slices.ContainsFunc(raw.Status.InitContainerStatuses, hasRun)
	return f.ID == PodNotReady && !mounting || f.ID == PodTerminating && f.Severity == Note
}

// disklessFindings reports only what nothing will mend: pods that fit nowhere, and a StatefulSet's on a dead node.
func (s scope) disklessFindings(w *workload) []Finding {
	var (
		findings []Finding
		pending  []*topology.Pod
	)
	for _, pod := range w.pods {
		node := s.snapshot.Node(pod.Node)
		switch {
		case pod.Node == "" && !pod.Terminating && !pod.Finished && !pod.Gated:
			pending = append(pending, pod)
		case w.kind == kindStatefulSet && node != nil && !node.Ready:
			findings = append(findings, s.blockers(pod)...)
		}
	}
	if len(pending) > 0 && s.inventory.Has(inventory.Node) {
		// Replicas are alike, so one speaks for all.
		findings = append(findings, affecting(s.unplaceable(pending[0]), pending...)...)
	}
	return findings
}

// needStorageOf notes the kinds without which a pod's disks cannot be judged.
func (c *Cluster) needStorageOf(pod *topology.Pod) {
	if len(pod.Claims) > 0 && !pod.Finished && c.needIn(inventory.Claim, pod.Namespace) {
		for _, claim := range c.snapshot.ClaimsOf(pod) {
			if claim.Volume != "" && c.snapshot.Volume(claim.Volume) == nil {
				c.preBound(claim)
			}
		}
	}
}

func (s scope) nodeFindings() []Finding {
	var findings []Finding
	for _, node := range s.snapshot.Nodes() {
		if evacuation.StateOf(node) == evacuation.TaintedReady {
			findings = append(findings, s.fenceLeftOn(node))
		}
		if node.Ready {
			pods := slices.DeleteFunc(sortedPods(s.snapshot.PodsOn(node.Name)), func(p *topology.Pod) bool { return !s.covers(p.Namespace) })
			findings = append(findings, s.spareRisks(node, pods)...)
		}
		if len(s.nodes[node.Name].Status.VolumesAttached) > 0 {
			s.need(inventory.Attachment)
		}
	}
	return findings
}

func (s scope) storageFindings() []Finding {
	var findings []Finding
	for _, attachment := range sortedAttachments(slices.Collect(s.snapshot.Attachments())) {
		if d := s.diskOf(attachment); s.covers(d.ref().namespace) {
			findings = append(findings, s.unwanted(attachment, d)...)
		}
	}
	for _, name := range sortedKeys(s.volumes) {
		volume, phase := s.snapshot.Volume(name), s.volumes[name].Status.Phase
		if s.covers(volume.Claim.Namespace) && phase != v1.VolumeReleased && phase != v1.VolumeFailed && s.inventory.Has(inventory.Node) {
			findings = append(findings, affecting(s.volumeRisks(volume), s.usersOf(volume)...)...)
		}
	}
	byName := func(a, b *topology.Claim) int {
		return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
	}
	for _, claim := range slices.SortedFunc(s.snapshot.Claims(), byName) {
		if s.covers(claim.Namespace) && !claim.Terminating && len(s.snapshot.PodsUsing(claim)) == 0 {
			findings = append(findings, unused(s.unbound(claim, nil))...)
		}
	}
	for _, class := range slices.SortedFunc(s.snapshot.Classes(), func(a, b *topology.Class) int { return cmp.Compare(a.Name, b.Name) }) {
		findings = append(findings, s.classRisks(class)...)
	}
	return findings
}

// unwanted looks at an attachment that no pod on its node accounts for.
func (c *Cluster) unwanted(attachment *topology.Attachment, d disk) []Finding {
	node := c.snapshot.Node(attachment.Node)
	switch {
	case attachment.Deleting():
		if f := c.detaching(attachment); f.Severity != Note {
			return []Finding{f}
		}
	case !c.inventory.Has(inventory.Node), node != nil && node.Ready, len(c.holders(attachment.Node, d)) > 0:
	case c.seesUsers(d):
		return []Finding{c.abandoned(attachment, node, nil)}
	}
	return nil
}

// unused lowers the findings of a claim that no pod waits for.
func unused(findings []Finding) []Finding {
	for i := range findings {
		if findings[i].Severity == Down {
			findings[i].Severity = Risk
		}
	}
	return findings
}

// withoutEchoes drops the findings that only repeat, or foretell, one of the outages among the others.
func withoutEchoes(findings, others []Finding) []Finding {
	type mention struct {
		id   ID
		name string
	}
	down := map[mention]bool{}
	for _, f := range others {
		for _, name := range append([]string{f.Namespace + "/" + f.Subject}, f.Pods...) {
			down[mention{f.ID, name}] = down[mention{f.ID, name}] || f.Severity == Down
		}
	}
	foretells := map[ID][]ID{
		ToleratesFence: {PodToleratesFence},
		HasFinalizer:   {PodFinalizer},
		SharedDisk:     {DiskInUse},
		NoSpareNode:    {PodInWrongZone, DriverNotOnNode},
	}
	return slices.DeleteFunc(findings, func(f Finding) bool {
		return f.Severity != Down && (down[mention{f.ID, f.Namespace + "/" + f.Subject}] || slices.ContainsFunc(foretells[f.ID], func(id ID) bool {
			return slices.ContainsFunc(f.Pods, func(pod string) bool { return down[mention{id, pod}] })
		}))
	})
}
