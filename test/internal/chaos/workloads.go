package chaos

import (
	"fmt"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/component-helpers/storage/volume"

	"github.com/csi-zonekeeper/csi-zonekeeper/test/internal/testbed"
)

const (
	delayedClass   = "delayed"
	immediateClass = "immediate"
	regionalClass  = "regional"
	autoClass      = "auto"

	appLabel  = "app"
	roleLabel = "role"
)

type kind string

const (
	statefulSet kind = "StatefulSet"
	deployment  kind = "Deployment"
	job         kind = "Job"
	barePod     kind = "Pod"
)

type workload struct {
	// role is the same for a workload and those that replace it, and serial tells them apart.
	role   string
	serial int
	kind   kind
	class  string
	// claims is the number for each pod.
	claims int
	// zones has the zone of each replica. With none, there is one pod in any zone. Only a StatefulSet has several, and a budget then.
	zones []zone
	// node, if set, is the pod's nodeName.
	node         string
	shape        shape
	staysPending bool
}

func (w workload) String() string {
	return fmt.Sprintf("the %s %s, with %d claims of the class %s in %v", w.kind, w.name(), w.claims, w.class, w.zones)
}

func (w workload) name() string { return fmt.Sprint(w.role, "-", w.serial) }

func (w workload) replicas() int { return max(1, len(w.zones)) }

func (w workload) selector() metav1.ListOptions {
	return metav1.ListOptions{LabelSelector: appLabel + "=" + w.name()}
}

func (w workload) claimNames(ordinal int) []string {
	if w.replicas() > 1 {
		return []string{fmt.Sprintf("data-%s-%d", w.name(), ordinal)}
	}
	return []string{w.name() + "-data", w.name() + "-log"}[:w.claims]
}

// replica is one pod of a workload, and each pod that replaces it.
type replica struct {
	// slot is the workload's index.
	slot, ordinal int
}

// replicasOf leaves out the pods that never run.
func replicasOf(workloads []workload) []replica {
	var all []replica
	for slot, w := range workloads {
		for ordinal := range w.replicas() {
			if !w.staysPending {
				all = append(all, replica{slot, ordinal})
			}
		}
	}
	return all
}

func (a *arena) isPodOf(r replica, pod *corev1.Pod) bool {
	w := a.workloads[r.slot]
	return pod.Labels[appLabel] == w.name() && (w.replicas() == 1 || pod.Name == fmt.Sprint(w.name(), "-", r.ordinal))
}

func (a *arena) claimsOf(w workload) []testbed.Object {
	var claims []testbed.Object
	for ordinal := range w.replicas() {
		// The scheduler never sees a pod that names its node, and would give the replicas other zones in each world.
		node := w.node
		if w.replicas() > 1 {
			node = w.zones[ordinal].node(0)
		}
		for _, name := range w.claimNames(ordinal) {
			claim := a.Claim(name, a.Class(w.class, ""))
			if node != "" {
				claim.Annotations = map[string]string{volume.AnnSelectedNode: a.Name(node)}
			}
			claims = append(claims, claim)
		}
	}
	return claims
}

// ownerOf builds what makes a workload's pods. A Job or a bare pod gets a new name each time.
func (a *arena) ownerOf(w workload) testbed.Object {
	name, claims := w.name(), w.claimNames(0)
	switch w.kind {
	case deployment:
		owner := a.Deployment(name, appsv1.RollingUpdateDeploymentStrategyType, claims...)
		a.applyRules(w, &owner.Spec.Template)
		return owner
	case job:
		owner := a.RetryOnlyDisruptions(a.Job(name, claims...))
		a.applyRules(w, &owner.Spec.Template)
		owner.Name, owner.GenerateName = "", name+"-"
		return owner
	case barePod:
		template := a.Deployment(name, "", claims...).Spec.Template
		a.applyRules(w, &template)
		template.Namespace, template.GenerateName = a.Namespace, name+"-"
		return &corev1.Pod{ObjectMeta: template.ObjectMeta, Spec: template.Spec}
	default:
		owner := a.StatefulSet(name, int32(w.replicas()), a.Class(w.class, ""))
		if w.replicas() == 1 {
			owner.Spec.Template, owner.Spec.VolumeClaimTemplates = a.Deployment(name, "", claims...).Spec.Template, nil
		}
		a.applyRules(w, &owner.Spec.Template)
		return owner
	}
}

func (a *arena) applyRules(w workload, pod *corev1.PodTemplateSpec) {
	pod.Labels[roleLabel] = w.role
	if len(w.zones) > 0 {
		inZones := corev1.NodeSelectorRequirement{Key: corev1.LabelTopologyZone, Operator: corev1.NodeSelectorOpIn}
		for _, z := range w.zones {
			inZones.Values = append(inZones.Values, z.String())
		}
		terms := []corev1.NodeSelectorTerm{{MatchExpressions: []corev1.NodeSelectorRequirement{inZones}}}
		pod.Spec.Affinity = &corev1.Affinity{NodeAffinity: &corev1.NodeAffinity{
			RequiredDuringSchedulingIgnoredDuringExecution: &corev1.NodeSelector{NodeSelectorTerms: terms},
		}}
	}
	if w.node != "" {
		pod.Spec.NodeName = a.Name(w.node)
	}
	if w.shape != nil {
		w.shape(a, pod)
	}
}

// replace leaves a workload alone until its claims are bound. csi-provisioner leaks the disk of a claim that is
// deleted in mid-create if it restarts before the end, with or without a proxy.
func (a *arena) replace(slot int, next workload) {
	if owner := a.owners[slot]; owner != nil {
		old := a.workloads[slot]
		if slices.ContainsFunc(old.claimNames(0), func(name string) bool { return a.GetClaim(name).Status.Phase != corev1.ClaimBound }) {
			return
		}
		a.Delete(append(a.claimsOf(old), owner)...)
		a.deletePods(slot) // The next fault must see that they are on their way out.
	}
	a.workloads[slot], a.owners[slot] = next, a.ownerOf(next)
	a.Create(append(a.claimsOf(next), a.owners[slot])...)
	if next.replicas() > 1 {
		a.Create(a.Budget(next.name(), 1))
	}
}

// renew gives each Job another run, and makes again each bare pod that is gone. They keep their disks.
func (a *arena) renew() {
	pods := a.Pods()
	for slot, w := range a.workloads {
		switch {
		case w.kind == job:
			a.Delete(a.owners[slot])
		case w.kind == barePod && a.livePod(replica{slot: slot}, pods) == nil:
			a.deletePods(slot)
		default:
			continue
		}
		a.owners[slot] = a.ownerOf(w)
		a.Create(a.owners[slot])
	}
}

func (a *arena) deletePods(slot int) {
	err := a.Client.CoreV1().Pods(a.Namespace).DeleteCollection(a.t.Context(), metav1.DeleteOptions{}, a.workloads[slot].selector())
	if !apierrors.IsForbidden(err) {
		a.Must(err)
	}
}
