package diagnose

import (
	"cmp"
	"fmt"
	"slices"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	volumehelper "k8s.io/component-helpers/storage/volume"

	"github.com/csi-zonekeeper/csi-zonekeeper/cmd/kubectl-zonekeeper/internal/cluster"
	"github.com/csi-zonekeeper/csi-zonekeeper/cmd/kubectl-zonekeeper/internal/controller"
	"github.com/csi-zonekeeper/csi-zonekeeper/cmd/kubectl-zonekeeper/internal/inventory"
	"github.com/csi-zonekeeper/csi-zonekeeper/topology"
	"github.com/csi-zonekeeper/csi-zonekeeper/topology/placement"
	"github.com/csi-zonekeeper/csi-zonekeeper/topology/policy"
)

// claimBlockers looks at those of a pod's claims that have no usable volume.
func claimBlockers(c *Cluster, pod *topology.Pod) []Finding {
	var findings []Finding
	for _, name := range pod.Claims {
		claim := c.Claim(types.NamespacedName{Namespace: pod.Namespace, Name: name})
		switch {
		case claim != nil && claim.Terminating && pod.Node == "":
			findings = append(findings, stuck(ClaimMissing, claimRef(claim), "Claim "+name+" is being deleted, so no pod that uses it is scheduled.").
				fix(Step{Text: "If its data matters, set its PV's reclaim policy to Retain now. Once the claim has gone, create it again and delete the pod."}))
		case claim != nil:
			findings = append(findings, whyUnbound(c, claim, pod)...)
		case c.HasIn(inventory.Claim, pod.Namespace):
			findings = append(findings, claimMissing(c, pod, name))
		default:
			findings = append(findings, lacksIn(c, inventory.Claim, pod.Namespace)...)
		}
	}
	return findings
}

func claimMissing(c *Cluster, pod *topology.Pod, name string) Finding {
	about := ref{"pvc", pod.Namespace, name}
	if slices.Contains(c.EphemeralClaims(pod), name) {
		return underWay(c, ClaimMissing, about, pod.Created,
			"Kubernetes has not yet made the pod's ephemeral claim "+name+".").fix(c.describe(podRef(pod)))
	}
	f := stuck(ClaimMissing, about,
		"Claim "+name+" does not exist in namespace "+pod.Namespace+".").fix(Step{Text: "Create the claim, or correct the pod's claimName."})
	if c.WorkloadOf(pod).Kind == cluster.KindStatefulSet {
		f = f.fix(deletePod(c, pod, "If it comes from a volumeClaimTemplate, delete the pod: the StatefulSet then makes both, with an empty disk."))
	}
	return f
}

// whyUnbound says why a claim has no volume, and returns nothing if it has one, or only waits for a pod to be given a
// node. The pod is one that uses it, or nil.
func whyUnbound(c *Cluster, claim *topology.Claim, pod *topology.Pod) []Finding {
	if claim.Volume != "" {
		return firstOf(lacksVolumeOf, preBound)(c, claim)
	}
	if claim.Class != "" && !c.Has(inventory.Class) {
		return lacks(c, inventory.Class)
	}
	class := c.Class(claim.Class)
	switch {
	case class != nil && !class.Immediate && claim.SelectedNode == "" && pod != nil && pod.Node != "":
		return []Finding{stuck(NodeNameSkipsBinder, podRef(pod),
			fmt.Sprintf("The pod sets nodeName, which passes the scheduler by, and claim %s waits for the scheduler: class %s binds WaitForFirstConsumer.",
				claim.Name, class.Name)).
			fix(dropNodeName(c, pod)...).
			fix(Step{"Tell the claim its node yourself.", c.on("annotate", claimRef(claim), "%s", volumehelper.AnnSelectedNode+"="+pod.Node)})}
	case class == nil || class.Driver == volumehelper.NotSupportedProvisioner || c.ClaimObject(claim.Key()).Spec.Selector != nil:
		return unprovisioned(c, claim, class, pod)
	case claim.SelectedNode != "" && c.Has(inventory.Node) && c.Node(claim.SelectedNode) == nil:
		return []Finding{stuck(SelectedNodeGone, claimRef(claim),
			fmt.Sprintf("Claim %s waits for a disk near node %s, which no longer exists.", claim.Name, claim.SelectedNode)).
			fix(Step{"Let the scheduler choose again.", c.on("annotate", claimRef(claim), "%s", volumehelper.AnnSelectedNode+"-")})}
	}
	if held := heldBySidecar(c, claim, class); len(held) > 0 {
		return held
	}
	if !class.Immediate && claim.SelectedNode == "" {
		return nil
	}
	return []Finding{provisioning(c, claim, class, pod)}
}

func preBound(c *Cluster, claim *topology.Claim) []Finding {
	volume, object := c.VolumeObject(claim.Volume), c.ClaimObject(claim.Key())
	cannot := func(why string) Finding {
		return stuck(ClaimCannotBind, claimRef(claim), fmt.Sprintf("Claim %s asks for PV %s, which %s.", claim.Name, claim.Volume, why))
	}
	switch {
	case volume == nil:
		return []Finding{cannot("does not exist").
			fix(Step{Text: "If the disk still exists, create the PV again. Otherwise delete the claim and make a new one."})}
	case object.Status.Phase == v1.ClaimBound || object.Status.Phase == "":
		return nil
	}
	switch owner := volume.Spec.ClaimRef; {
	case owner != nil && (owner.Namespace != claim.Namespace || owner.Name != claim.Name):
		return []Finding{cannot("belongs to claim " + owner.Namespace + "/" + owner.Name).
			fix(Step{Text: "Use another volume, or clear this one's claimRef if that claim is gone for good."})}
	case owner != nil && owner.UID != "" && owner.UID != claim.UID:
		return []Finding{cannot("still belongs to an earlier claim of that name").fix(Step{
			"If its data is meant for this claim, hand it over.",
			c.patch(ref{kind: "pv", name: volume.Name}, "spec.claimRef", map[string]any{"uid": nil, "resourceVersion": nil}),
		})}
	case owner == nil && mismatch(object, volume) != "":
		return []Finding{cannot(mismatch(object, volume)).fix(Step{Text: "Create the claim again, to match the PV."})}
	}
	return []Finding{underWay(c, ClaimPending, claimRef(claim), claim.Created,
		"Claim "+claim.Name+" is being bound to PV "+volume.Name+".").fix(c.describe(claimRef(claim)))}
}

// mismatch completes the sentence "The volume ..." with why a claim cannot have it, or returns "".
func mismatch(claim *v1.PersistentVolumeClaim, volume *v1.PersistentVolume) string {
	switch class := volumehelper.GetPersistentVolumeClass(volume); {
	case class != volumehelper.GetPersistentVolumeClaimClass(claim):
		return fmt.Sprintf("has another class, %q", class)
	case volume.Spec.Capacity.Storage().Cmp(*claim.Spec.Resources.Requests.Storage()) < 0:
		return "holds only " + volume.Spec.Capacity.Storage().String()
	case !volumehelper.CheckAccessModes(claim, volume):
		return "lacks its access modes"
	case volumehelper.CheckVolumeModeMismatches(&claim.Spec, &volume.Spec):
		return "has another volumeMode"
	}
	return ""
}

// unprovisioned looks at a claim for which nothing will make a disk. The class is nil if it names none that exists.
func unprovisioned(c *Cluster, claim *topology.Claim, class *topology.Class, pod *topology.Pod) []Finding {
	switch free := freeVolumes(c, claim); {
	case len(free) == 0:
	case class == nil || class.Immediate:
		return []Finding{underWay(c, ClaimPending, claimRef(claim), claim.Created,
			"Claim "+claim.Name+" waits to be bound to an existing PV.").fix(c.describe(claimRef(claim)))}
	case pod == nil || !c.Has(inventory.Node):
		return nil
	default:
		return outOfReach(c, claim, pod, free)
	}
	why, fix := "has a selector, so no disk is made for it", "Create a PV that matches it."
	switch {
	case claim.Class == "":
		why, fix = "has no StorageClass", "Create a PV that matches it, or create the claim again with a class."
	case class == nil:
		why, fix = "names StorageClass "+claim.Class+", which does not exist", "Create that class, or create the claim again with one that exists."
	case class.Driver == volumehelper.NotSupportedProvisioner:
		why = "is of class " + class.Name + ", which makes no disks"
	}
	return []Finding{stuck(ClaimCannotBind, claimRef(claim),
		fmt.Sprintf("Claim %s %s, and no free PV matches it.", claim.Name, why)).fix(Step{Text: fix})}
}

// freeVolumes returns the existing volumes that a claim could be bound to.
func freeVolumes(c *Cluster, claim *topology.Claim) []*topology.Volume {
	object, wanted := c.ClaimObject(claim.Key()), labels.Everything()
	if selector, err := metav1.LabelSelectorAsSelector(object.Spec.Selector); object.Spec.Selector != nil && err == nil {
		wanted = selector
	}
	var free []*topology.Volume
	for volume := range inventory.All[*v1.PersistentVolume](c.Inventory) {
		offered := volume.Spec.ClaimRef == nil && wanted.Matches(labels.Set(volume.Labels)) || volumehelper.IsVolumeBoundToClaim(volume, object)
		if offered && mismatch(object, volume) == "" {
			free = append(free, c.Volume(volume.Name))
		}
	}
	slices.SortFunc(free, func(a, b *topology.Volume) int { return cmp.Compare(a.Name, b.Name) })
	return free
}

// outOfReach reports a claim whose free volumes are all on nodes that do not take its pod, although others would.
func outOfReach(c *Cluster, claim *topology.Claim, pod *topology.Pod, free []*topology.Volume) []Finding {
	fit := c.WhatIf().Fit(pod)
	usable := func(volume *topology.Volume) bool { return slices.ContainsFunc(c.Reach(volume.Affinity), fit.Allows) }
	if slices.ContainsFunc(free, usable) || !slices.ContainsFunc(c.Nodes(), fit.Allows) {
		return nil
	}
	places := each(free, func(volume *topology.Volume) string { return volume.Name + prefixed(" ", placeOf(c, volume)) })
	return []Finding{stuck(ClaimCannotBind, claimRef(claim),
		fmt.Sprintf("Claim %s needs an existing PV, and no node that takes the pod can reach a free one: %s.", claim.Name, list(places))).
		fix(Step{Text: "Create a PV where the pod can run, or let the pod run where one is."})}
}

// heldBySidecar asks the sidecar's own question: what does placement do with this claim?
func heldBySidecar(c *Cluster, claim *topology.Claim, class *topology.Class) []Finding {
	classPolicy, err := policyOf(c, class)
	if err != nil {
		return []Finding{invalidClass(c, class)[0].asOutage()}
	}
	asked := class.Immediate || claim.SelectedNode != ""
	if classPolicy.Placement != policy.PlacementPin || !asked || c.controllers.Of(class.Driver).Mode() == controller.Standalone {
		return nil
	}
	if !c.Has(inventory.Node) {
		return lacks(c, inventory.Node)
	}
	request := placement.Request{Claim: claim, Class: class, DefaultPlacement: policy.PlacementPin, SnapshotSources: map[types.NamespacedName]string{}}
	for _, snapshot := range placement.Snapshots(c.Snapshot(), request) {
		request.SnapshotSources[snapshot] = "" // Snapshots are not read, so none is taken to force a zone.
	}
	decision := placement.Decide(c.Snapshot(), request)
	f := stuck(ClaimHeld, claimRef(claim), fmt.Sprintf("csi-zonekeeper holds claim %s: %s.", claim.Name, decision.Why))
	switch decision.Verdict {
	case placement.WaitForPod:
		f.Severity, f.Outlook = Note, Waiting
		return []Finding{f}
	case placement.NoZone, placement.Reject:
		return []Finding{f.fix(Step{Text: "Change what that names. The claim then goes ahead by itself."})}
	default:
		return nil
	}
}

func provisioning(c *Cluster, claim *topology.Claim, class *topology.Class, pod *topology.Pod) Finding {
	if source := claim.Source; source != nil && source.Kind == string(inventory.Claim) &&
		c.HasIn(inventory.Claim, source.Namespace) && c.Claim(source.NamespacedName) == nil {
		return stuck(ClaimCannotBind, claimRef(claim),
			fmt.Sprintf("Claim %s is a clone of claim %s, which does not exist.", claim.Name, source.Name)).
			fix(Step{Text: "Create the source, or create the claim again with another."})
	}
	since := claim.Created
	if pod != nil && !class.Immediate && pod.Created.After(since) {
		since = pod.Created
	}
	f := underWay(c, ClaimPending, claimRef(claim), since,
		fmt.Sprintf("Claim %s waits for %s to make its disk.", claim.Name, cmp.Or(class.Driver, "its provisioner"))).
		with("The provisioner's errors show only in the claim's Events.")
	if zone, pinned := placement.RecordedZone(claim); pinned {
		f = f.with("It is pinned to " + zonesText(zone) + ".")
	}
	if c.Has(inventory.Registration) &&
		!slices.ContainsFunc(c.Nodes(), func(n *topology.Node) bool { return c.DriverOn(n.Name, class.Driver) != nil }) {
		f = f.with("No node has a CSI driver of that name: see whether it is installed.")
	}
	return f.fix(c.describe(claimRef(claim)))
}
