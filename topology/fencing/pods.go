package fencing

import (
	"cmp"
	"encoding/json"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/csi-zonekeeper/csi-zonekeeper/topology"
	"github.com/csi-zonekeeper/csi-zonekeeper/topology/evacuation"
	"github.com/csi-zonekeeper/csi-zonekeeper/topology/policy"
)

// DisruptionReason is the reason of the DisruptionTarget condition that we give a pod.
const DisruptionReason = "DeletionByZonekeeper"

// podDeletion returns a DeletePod or a TryDeletePod. As in Kubernetes, only whoever starts a deletion calls it a disruption.
func (s *step) podDeletion(action Action, pod *topology.Pod) Write {
	write := Write{Action: action, Object: pod}
	if pod.Terminating {
		return write
	}
	preconditions := fields{"uid": pod.UID}
	if action == DeletePod {
		preconditions["resourceVersion"] = pod.ResourceVersion
	}
	write.Disruption = encode(fields{"metadata": preconditions, "status": fields{"conditions": []v1.PodCondition{{
		Type: v1.DisruptionTarget, Status: v1.ConditionTrue, LastTransitionTime: metav1.NewTime(s.Now),
		Reason: DisruptionReason, Message: "csi-zonekeeper: moving the pod's disks off lost node " + pod.Node,
	}}}})
	write.NeedsDisruption = policy.OwnerProfileOfPod(pod).Replacement == policy.Retried
	return write
}

// podFailure ends a force-deleted pod that a finalizer keeps, such as a Job's. The phase comes after the delete: a
// StatefulSet would delete a Failed pod itself, and garbage collection's own write of it would no longer show.
func podFailure(pod *topology.Pod) []Write {
	if pod.Finished || len(pod.Finalizers) == 0 {
		return nil
	}
	patch := encode(fields{"metadata": fields{"uid": pod.UID}, "status": fields{"phase": v1.PodFailed}})
	return []Write{{Action: FailPod, Object: pod, Patch: patch}}
}

func encode(value any) []byte {
	encoded, _ := json.Marshal(value) // No patch or record has a field that can fail.
	return encoded
}

func (s *step) podWrites() (writes []Write) {
	for _, planned := range slices.SortedStableFunc(slices.Values(s.plan.Pods), highestOrdinalFirst) {
		pod := planned.Pod
		if planned.Verdict == evacuation.Stays {
			continue
		}
		for _, claim := range pod.Claims {
			s.progress.claims.Insert(types.NamespacedName{Namespace: pod.Namespace, Name: claim})
		}
		if pod.Forced {
			writes = append(writes, podFailure(pod)...)
			continue
		}
		deleteAt := s.deleteAt(pod)
		s.wakeAt(deleteAt)
		switch {
		case s.hasPendingAttach(pod):
		case s.deletable(pod) && s.passed(deleteAt):
			writes = append(writes, s.podDeletion(DeletePod, pod))
		case !s.deletable(pod) && (s.passed(deleteAt) || s.detachesEarly()):
			writes = append(writes, s.podDeletion(TryDeletePod, pod))
		}
	}
	return writes
}

// highestOrdinalFirst keeps a StatefulSet's pods together: once an earlier one has gone, a later one must wait for it.
func highestOrdinalFirst(a, b evacuation.PodPlan) int {
	ordinal := func(pod *topology.Pod) int {
		number, _ := topology.Ordinal(pod.Name, pod.Owner.Name)
		return number
	}
	return cmp.Compare(ordinal(b.Pod), ordinal(a.Pod))
}

// deletable reports whether admission is known to let the pod go. One that cannot be deleted keeps its disks.
func (s *step) deletable(pod *topology.Pod) bool {
	return pod.Terminating || s.succeeded(Write{Action: TryDeletePod, Object: pod})
}

// deleteAt is when Kubernetes' own eviction, which deletes by name, can no longer hit the pod's replacement.
func (s *step) deleteAt(pod *topology.Pod) time.Time {
	return s.evictions.DeleteAt(s.Snapshot, pod, s.Now)
}
