package evacuation

import (
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/types"

	"github.com/csi-zonekeeper/csi-zonekeeper/topology"
	"github.com/csi-zonekeeper/csi-zonekeeper/topology/policy"
)

// mostPredecessors bounds the work for a pod with a huge ordinal.
const mostPredecessors = 1000

// DownPredecessor names an earlier pod that keeps a pod's StatefulSet from making it again, if there is one. It leaves
// out those that are down only for the failover that moves this pod too. movesToo is nil if no other pod moves.
func DownPredecessor(snapshot *topology.Snapshot, pod *topology.Pod, movesToo func(earlier *topology.Pod) bool) string {
	set := snapshot.StatefulSetOf(pod)
	inOrder, first := policy.OwnerProfileOfPod(pod).InOrder, 0
	if set != nil {
		inOrder, first = !set.Parallel, set.FirstOrdinal
	}
	ordinal, found := topology.Ordinal(pod.Name, pod.Owner.Name)
	if !found || !inOrder {
		return ""
	}
	for i := max(first, ordinal-mostPredecessors); i < ordinal; i++ {
		name := pod.Owner.Name + "-" + strconv.Itoa(i)
		switch earlier := snapshot.Pod(types.NamespacedName{Namespace: pod.Namespace, Name: name}); {
		case earlier == nil:
			// Without the StatefulSet, only a PVC shows that the ordinals start so low.
			if set != nil || hasLeftClaim(snapshot, pod, name) {
				return name
			}
		case !snapshot.Serving(earlier) && (movesToo == nil || !movesToo(earlier)):
			return name
		}
	}
	return ""
}

// hasLeftClaim reports whether the templates of a pod's StatefulSet have made a PVC for another of its pods.
func hasLeftClaim(snapshot *topology.Snapshot, pod *topology.Pod, sibling string) bool {
	return slices.ContainsFunc(pod.Claims, func(name string) bool {
		template, fromTemplate := strings.CutSuffix(name, pod.Name)
		return fromTemplate && snapshot.Claim(types.NamespacedName{Namespace: pod.Namespace, Name: template + sibling}) != nil
	})
}
