package move

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/csi-zonekeeper/csi-zonekeeper/internal/english"
	"github.com/csi-zonekeeper/csi-zonekeeper/internal/inventory"
	"github.com/csi-zonekeeper/csi-zonekeeper/internal/view"
	"github.com/csi-zonekeeper/csi-zonekeeper/topology"
)

// PlanStatefulSet is Spread for the StatefulSet of a request.
func (p Planner) PlanStatefulSet(r Request) []Plan {
	whole := &planning{Planner: p, Plan: Plan{Request: r}}
	if !whole.needs(inventory.Node, inventory.Pod, inventory.Claim, inventory.Volume) {
		return []Plan{whole.Plan}
	}
	if w := p.statefulSetOf(r); w != nil {
		return p.Spread(w, r)
	}
	whole.refuse("Check the name, and give the namespace with -n.", "there is no %s in namespace %s", r.Subject(), r.Namespace)
	return []Plan{whole.Plan}
}

func (p Planner) statefulSetOf(r Request) *view.Workload {
	return p.Cluster.Workload(view.KindStatefulSet, r.Namespace, r.StatefulSet)
}

// isOfStatefulSet goes by names, since the StatefulSet or its pod may have gone.
func (m Move) isOfStatefulSet(namespace, name string) bool {
	return m.Namespace == namespace && slices.ContainsFunc(m.Pods, func(pod string) bool {
		_, found := topology.Ordinal(pod, name)
		return found
	})
}

// Spread plans the fewest moves after which a workload survives the loss of any one zone: one for each replica that a
// zone has too many. Each plan counts on those before it, and on the moves that have begun. If they would not all
// succeed, it returns one refused plan, since half of them would cost downtime and gain nothing.
func (p Planner) Spread(w *view.Workload, r Request) (plans []Plan) {
	r.Namespace = w.Namespace
	p.Cluster.Try(func(t *view.Trial) {
		p.Cluster = &t.View
		s := &spreading{planning: planning{Planner: p, Plan: Plan{Request: r}}, trial: t, workload: w, group: t.GroupOf(w)}
		s.countReplicas()
		s.checkPossible()
		for _, zone := range slices.Sorted(maps.Keys(s.replicas)) {
			s.relieve(zone)
		}
		plans = s.plans
		if len(s.Refusals) > 0 {
			plans = []Plan{s.Plan}
		}
	})
	return plans
}

// spreading is one Spread in the making. Its own Plan holds the refusals of the whole.
type spreading struct {
	planning
	trial    *view.Trial
	workload *view.Workload
	group    view.ReplicaGroup
	// replicas counts those of each zone, and zones are the ones that have a Ready node.
	replicas map[string]int
	zones    sets.Set[string]
	// underWay holds the pods whose moves have begun, and count in their new zones.
	underWay sets.Set[string]
	plans    []Plan
}

func (s *spreading) countReplicas() {
	s.replicas, s.underWay = map[string]int{}, sets.New[string]()
	for _, m := range s.Moves {
		if m.isOfStatefulSet(s.workload.Namespace, s.workload.Name) && !m.AtRest() && m.Phase != Finishing {
			s.underWay.Insert(m.Pods...)
			if m.Abandoned == "" {
				s.replicas[m.Zone]++
			} else {
				s.replicas[m.Disks[0].From]++
			}
		}
	}
	for _, replica := range s.group.Members {
		if len(replica.Volumes) == 0 {
			continue
		}
		s.zones = s.Cluster.ZonesOf(replica.Volumes[0].Driver).Ready
		if !s.underWay.Has(replica.Pod.Name) {
			s.replicas[replica.Zone]++
		}
	}
}

func (s *spreading) checkPossible() {
	placed, w, q := 0, s.workload, s.group.Quorum
	for _, n := range s.replicas {
		placed += n
	}
	down := slices.IndexFunc(s.group.Members, func(r view.Replica) bool { return slices.ContainsFunc(r.Volumes, s.Cluster.ZoneIsDown) })
	switch {
	case down >= 0:
		s.refuse("Wait until it is back. A move needs the old zone.", "zone %s, which has a replica of %s, is down",
			s.group.Members[down].Zone, w)
	case q.Replicas < 2 || s.group.SoleCopy():
		s.refuse("Add replicas, or keep snapshots from which to restore it.",
			"%s keeps its data only once, so no move lets it survive a zone", w)
	case placed != q.Replicas:
		s.refuse("Wait until it has all its pods, or move them one by one.",
			"%s asks for %s, and has %d with a disk that is tied to one zone",
			w, english.Count(q.Replicas, "replica"), placed)
	case q.Spare() == 0:
		s.refuse("Add a replica, or a PodDisruptionBudget that says how many it needs.",
			"%s needs all its %d replicas for a majority", w, q.Replicas)
	case q.Spare()*len(s.zones) < q.Replicas:
		s.refuse(s.moreZones(), "%s needs %d of its %d replicas, so a zone may have only %d, and the cluster has only %s",
			w, q.Needed, q.Replicas, q.Spare(), english.Count(len(s.zones), "zone"))
	}
}

func (s *spreading) moreZones() string {
	if s.group.Budget != "" {
		return "Add nodes in another zone, or loosen PodDisruptionBudget " + s.group.Budget + " if the workload can do with fewer replicas."
	}
	return "Add nodes in another zone, or a PodDisruptionBudget if the workload can do with fewer replicas."
}

// relieve moves replicas out of a zone until it may be lost, the highest ordinal first, as a rollout goes.
func (s *spreading) relieve(zone string) {
	const mostRefused = 10 // The other replicas are alike.
	candidates := slices.DeleteFunc(slices.Clone(s.group.Members), func(r view.Replica) bool {
		return !r.Own || len(r.Volumes) == 0 || r.Zone != zone || s.underWay.Has(r.Pod.Name)
	})
	slices.SortFunc(candidates, func(a, b view.Replica) int {
		return cmp.Or(len(b.Pod.Name)-len(a.Pod.Name), cmp.Compare(b.Pod.Name, a.Pod.Name))
	})
	var refused [][]Refusal
	for _, replica := range candidates {
		if len(s.Refusals) > 0 || !s.group.Crowded(s.replicas[zone]) || len(refused) == mostRefused {
			break
		}
		if refusals := s.moveAway(replica); len(refusals) > 0 {
			refused = append(refused, refusals)
		}
	}
	switch {
	case len(s.Refusals) > 0 || !s.group.Crowded(s.replicas[zone]):
	case len(refused) > 0:
		s.Refusals = refused[0]
	default:
		s.refuse("Move those first.", "zone %s has too many replicas of the other workloads under PodDisruptionBudget %s", zone,
			s.group.Budget)
	}
}

// moveAway plans a replica's move to the emptiest zone that takes it, or returns why none does.
func (s *spreading) moveAway(replica view.Replica) []Refusal {
	open := slices.DeleteFunc(sets.List(s.zones), func(zone string) bool { return s.group.Crowded(s.replicas[zone] + 1) })
	slices.SortStableFunc(open, func(a, b string) int { return s.replicas[a] - s.replicas[b] })
	var why Proof
	if len(open) == 0 {
		why.Refuse(Refusal{Cause: fmt.Sprintf("no other zone may have one more replica of %s", s.workload), Fix: s.moreZones()})
	}
	for _, zone := range open {
		request := s.Request
		request.StatefulSet, request.Pod, request.To = "", replica.Pod.Name, zone
		plan := s.Planner.Plan(request)
		// A move that has begun keeps its pod down, which may be all that is in the way.
		waits := len(s.underWay) > 0 && len(plan.Refusals) > 0 && plan.Lasting() == nil
		if plan.Begin == nil && !waits {
			for _, refusal := range plan.Refusals {
				why.Refuse(refusal)
			}
			continue
		}
		if !waits {
			suppose(s.trial, plan)
		}
		s.plans = append(s.plans, plan)
		s.replicas[replica.Zone]--
		s.replicas[zone]++
		return nil
	}
	return why.Refusals
}
