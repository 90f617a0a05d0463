package topology

import (
	"strconv"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"
)

// StatefulSet says in which order pods are made, of which a pod shows no trace.
type StatefulSet struct {
	key types.NamespacedName
	// Parallel means that no pod waits for those with lower ordinals.
	Parallel     bool
	FirstOrdinal int
}

func newStatefulSet(set *appsv1.StatefulSet) *StatefulSet {
	return &StatefulSet{
		key:          types.NamespacedName{Namespace: set.Namespace, Name: set.Name},
		Parallel:     set.Spec.PodManagementPolicy == appsv1.ParallelPodManagement,
		FirstOrdinal: FirstOrdinal(set),
	}
}

func (set *StatefulSet) addTo(s *Snapshot)      { s.statefulSets[set.key] = set }
func (set *StatefulSet) removeFrom(s *Snapshot) { delete(s.statefulSets, set.key) }

// StatefulSetOf returns the StatefulSet that owns a pod, or nil if there is none or the snapshot lacks it.
func (s *Snapshot) StatefulSetOf(pod *Pod) *StatefulSet {
	if pod.Owner.GroupKind != appsv1.SchemeGroupVersion.WithKind("StatefulSet").GroupKind() {
		return nil
	}
	return s.statefulSets[types.NamespacedName{Namespace: pod.Namespace, Name: pod.Owner.Name}]
}

// FirstOrdinal is the ordinal of a StatefulSet's first pod.
func FirstOrdinal(set *appsv1.StatefulSet) int {
	return int(ptr.Deref(set.Spec.Ordinals, appsv1.StatefulSetOrdinals{}).Start)
}

// Ordinal returns the number that follows a prefix and a dash in the name of a StatefulSet's pod or PVC.
func Ordinal(name, prefix string) (int, bool) {
	suffix, found := strings.CutPrefix(name, prefix+"-")
	ordinal, err := strconv.Atoi(suffix)
	return ordinal, found && err == nil && ordinal >= 0
}
