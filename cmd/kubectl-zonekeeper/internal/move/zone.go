package move

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/csi-zonekeeper/csi-zonekeeper/topology"
	"github.com/csi-zonekeeper/csi-zonekeeper/topology/placement"
	"github.com/csi-zonekeeper/csi-zonekeeper/topology/policy"
)

// classOf returns the class whose parameters the new disk gets, or nil.
func (p *planning) classOf(claim *topology.Claim) *topology.Class {
	return p.snapshot.Class(cmp.Or(p.Request.StorageClass, claim.Class))
}

// termsIn returns the topologies in a zone in which a PVC's class may make a disk.
func (p *planning) termsIn(zone string, claim *topology.Claim) []topology.Term {
	zones := p.zones(p.snapshot.DriverOf(claim))
	if len(zones.Keys()) == 0 {
		return nil
	}
	own := topology.Term{zones.RegisteredKeys()[0]: zone}
	class := p.classOf(claim)
	if class == nil {
		return []topology.Term{own}
	}
	if override, set := policy.ProfileOf(class.Driver).Override(class.Parameters); set && !slices.Contains(override.Zones, zone) {
		namesNodes := slices.ContainsFunc(override.Zones, func(z string) bool { return len(zones.Nodes()[z]) > 0 })
		if namesNodes || !override.MayBeStorageZone {
			return nil
		}
	}
	if len(class.Allowed) == 0 {
		return []topology.Term{own}
	}
	var terms []topology.Term
	for _, term := range class.Allowed {
		if in, found := zones.OfTerm(term); !found {
			terms = append(terms, topology.Term(labels.Merge(labels.Set(term), labels.Set(own))))
		} else if in == zone {
			terms = append(terms, term)
		}
	}
	return terms
}

// suppose changes the snapshot as if the PVCs had no disks yet and were to get them in one of the zones, and their pods
// had no node. It returns those pods, or one that stands in for them, and a function that undoes it all.
func (p *planning) suppose(zones ...string) (pods []*topology.Pod, undo func()) {
	var added, replaced []topology.Object
	unbind := func(claim *topology.Claim, class string) {
		unbound := &topology.Claim{Namespace: claim.Namespace, Name: claim.Name, UID: claim.UID, Class: class}
		added, replaced = append(added, unbound), append(replaced, claim)
	}
	for _, claim := range p.moving {
		class := &topology.Class{Name: "for PVC " + claim.Name, Driver: p.snapshot.DriverOf(claim), Immediate: true}
		for _, zone := range zones {
			class.Allowed = append(class.Allowed, p.termsIn(zone, claim)...)
		}
		added = append(added, class)
		unbind(claim, class.Name)
	}
	for _, user := range p.users {
		pod := *user
		pod.Node, pod.Terminating, pod.Finished = "", false, false
		pods, added, replaced = append(pods, &pod), append(added, &pod), append(replaced, user)
		for _, claim := range p.snapshot.ClaimsOf(user) {
			if p.ephemeral(claim) {
				unbind(claim, claim.Class)
			}
		}
	}
	if len(pods) == 0 {
		pods = append(pods, p.standIn())
		added = append(added, pods[0])
	}
	for _, object := range added {
		p.snapshot.Put(object)
	}
	return pods, func() {
		for _, object := range added {
			p.snapshot.Remove(object)
		}
		for _, object := range replaced {
			p.snapshot.Put(object)
		}
	}
}

// standIn is the pod that will use idle PVCs: their StatefulSet's, or one that asks for nothing.
func (p *planning) standIn() *topology.Pod {
	pod := &v1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: p.Move.Namespace, Name: "of " + p.moving[0].Name}}
	for _, set := range p.sets[p.Move.Namespace] {
		if templateOf(set, p.moving[0].Name) != nil {
			pod.Labels, pod.Spec = set.Spec.Template.Labels, set.Spec.Template.Spec
		}
	}
	standIn := topology.NewPod(pod)
	standIn.Claims = nil
	for _, claim := range p.moving {
		standIn.Claims = append(standIn.Claims, claim.Name)
	}
	return standIn
}

// decide asks package placement where the first PVC's disk would go if it were new, preferring earlier zones.
func (p *planning) decide(zones ...string) placement.Decision {
	_, undo := p.suppose(zones...)
	defer undo()
	claim := p.snapshot.Claim(p.moving[0].Key())
	class := p.snapshot.Class(claim.Class)
	return placement.Decide(p.snapshot, placement.Request{Claim: claim, Class: class, DefaultPlacement: policy.PlacementPin, Preferred: class.Allowed})
}

func (p *planning) chooseZone() bool {
	for _, claim := range p.moving {
		p.checkSource(claim)
	}
	if len(p.Refusals) > 0 {
		return false
	}
	open := p.openZones()
	if len(open) == 0 {
		p.refuse("Add a node in another zone, or name a class that allows one with --storage-class.",
			"no other zone has a node and is allowed by the StorageClass of PVC %s", p.moving[0].Name)
		return false
	}
	decision := p.decide(open...)
	if decision.Verdict != placement.Pin {
		p.refuse("Change what keeps the pod there, or add a node that suits it.", "%s", decision.Why)
		return false
	}
	p.Move.Zone = decision.Zone
	return true
}

// openZones returns the zones that the PVCs could move to: first those that have some of their disks, and then those
// with the fewest pods of the same controller.
func (p *planning) openZones() []string {
	zones := p.zones(p.snapshot.DriverOf(p.moving[0]))
	all := sets.KeySet(zones.Nodes())
	if class := p.classOf(p.moving[0]); class != nil {
		for _, term := range class.Allowed {
			zone, _ := zones.OfTerm(term)
			all.Insert(zone)
		}
	}
	disks, peers := map[string]int{}, map[string]int{}
	for _, claim := range p.moving {
		zone, _ := p.zoneOf(claim)
		disks[zone]++
	}
	if len(p.users) > 0 {
		owner := metav1.GetControllerOf(p.pods[p.users[0].Key()])
		for key, pod := range p.pods {
			if of := metav1.GetControllerOfNoCopy(pod); owner == nil || of == nil || of.UID != owner.UID {
				continue
			}
			if node := p.snapshot.Node(p.snapshot.Pod(key).Node); node != nil {
				zone, _ := zones.OfNode(node)
				peers[zone]++
			}
		}
	}
	open := slices.DeleteFunc(sets.List(all), func(zone string) bool {
		return zone == "" || zone == p.Request.From || disks[zone] == len(p.moving) ||
			slices.ContainsFunc(p.moving, func(claim *topology.Claim) bool { return len(p.termsIn(zone, claim)) == 0 })
	})
	slices.SortStableFunc(open, func(a, b string) int { return cmp.Or(disks[b]-disks[a], peers[a]-peers[b]) })
	return open
}

// fit refuses unless the pods can run in the new zone, and returns the node that the first would get, if any.
func (p *planning) fit() *topology.Node {
	zone := p.Move.Zone
	zones := p.zones(p.snapshot.DriverOf(p.moving[0]))
	for _, claim := range p.moving {
		if p.checkSource(claim) && len(p.termsIn(zone, claim)) == 0 {
			p.refuse("Choose another zone, or name a class that allows this one with --storage-class.",
				"the StorageClass of PVC %s does not allow zone %s", claim.Name, zone)
		}
	}
	if len(p.Refusals) > 0 {
		return nil
	}
	node, obstacles := p.seat(zone, zones)
	switch {
	case obstacles == "":
	case p.allows(NoRoom) && p.decide(zone).Verdict == placement.Pin:
		p.warn("%s. The pod stays down until a node is added there.", obstacles)
	case len(zones.Nodes()[zone]) == 0:
		p.refuse("Check the name, or add a node there.", "no node is in zone %s. The zones are %s", zone, strings.Join(slices.Sorted(maps.Keys(zones.Nodes())), ", "))
	default:
		p.refuse("Change that, or choose another zone. If an autoscaler will add a node that suits the pod, pass --allow="+string(NoRoom)+".", "%s", obstacles)
	}
	if node != nil && len(p.users) > 0 {
		p.Node = node.Name
	}
	return node
}

// seat finds a node in a zone for each pod. It returns the first, or what is in the way.
func (p *planning) seat(zone string, zones topology.Zones) (first *topology.Node, obstacles string) {
	pods, undo := p.suppose(zone)
	defer undo()
	nodes := zones.Nodes()[zone]
	if len(p.users) == 0 && len(nodes) > 0 {
		// An idle PVC needs no room, only a node to learn the zone's topology from.
		return cmp.Or(p.snapshot.WhatIf().Fit(pods[0]).Best(nodes), nodes[0]), ""
	}
	world := p.snapshot.WhatIf()
	for i, pod := range pods {
		fit := world.Fit(pod)
		node := fit.Best(nodes)
		// A rollout that is stuck leaves a second pod that need not run.
		if node == nil && (i == 0 || p.users[i].Node != "") {
			reasons := sets.New[string]()
			for _, node := range nodes {
				reasons.Insert(fit.Obstacles(node)[0].String())
			}
			return nil, fmt.Sprintf("pod %s could not run in zone %s: %.400s", pod.Name, zone, cmp.Or(strings.Join(sets.List(reasons), "; "), "it has no node"))
		}
		world.Move(pod, node)
		first = cmp.Or(first, node)
	}
	return first, ""
}

// Obstacles says what would now keep the pods of a move that has begun from running in a zone, if anything would.
func (p *Planner) Obstacles(m Move, zone string) string {
	// The disks exist or have a class of their own by now, so no StorageClass limits the zone.
	plan := &planning{Planner: p, Plan: Plan{Move: m, Request: Request{Namespace: m.Namespace, StorageClass: "no class"}}}
	for _, d := range m.Disks {
		claim := p.snapshot.Claim(plan.Request.key(d.Claim))
		if claim == nil {
			return ""
		}
		plan.moving = append(plan.moving, claim)
		for _, pod := range p.snapshot.PodsUsing(claim) {
			if pod.Node != "" && !slices.Contains(plan.users, pod) {
				plan.users = append(plan.users, pod)
			}
		}
	}
	if len(plan.users) == 0 {
		return ""
	}
	_, obstacles := plan.seat(zone, p.zones(m.Disks[0].StorageClass.Provisioner))
	return obstacles
}
