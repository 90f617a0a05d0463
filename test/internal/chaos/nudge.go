package chaos

import (
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/component-helpers/storage/volume"

	"github.com/csi-zonekeeper/csi-zonekeeper/test/internal/simkubelet"
	"github.com/csi-zonekeeper/csi-zonekeeper/test/internal/testbed"
)

// nudgePeriod is how long a workload may be down before nudge is called.
const nudgePeriod = 15 * time.Second

// nudge ends the waits of Kubernetes itself that strike either world by chance. Call it only while the kubelet of every Ready node runs.
func (a *arena) nudge() {
	a.wakeReplicaSets()
	a.relistDisks()
	a.reportNodes()
	a.reselectNodes()
}

// reselectNodes stands in for the scheduler where a pod bypasses it. csi-provisioner drops a PVC's node after a stock-out.
func (a *arena) reselectNodes() {
	claims := a.Client.CoreV1().PersistentVolumeClaims(a.Namespace)
	for _, w := range a.workloads {
		if w.node == "" {
			continue
		}
		patch := fmt.Appendf(nil, `{"metadata":{"annotations":{%q:%q}}}`, volume.AnnSelectedNode, a.Name(w.node))
		for _, name := range w.claimNames(0) {
			_, err := claims.Patch(a.t.Context(), name, types.MergePatchType, patch, metav1.PatchOptions{})
			a.mustUnlessGone(err)
		}
	}
}

// wakeReplicaSets replaces each ReplicaSet that has no pod. If a pod comes and goes while the controller manager's
// watch is down, the ReplicaSet controller waits for it for ever, which has nothing to do with disks.
func (a *arena) wakeReplicaSets() {
	pods := a.Pods()
	for _, w := range a.workloads {
		if w.kind == deployment && !slices.ContainsFunc(pods, func(pod corev1.Pod) bool { return pod.Labels[appLabel] == w.name() }) {
			a.t.Logf("%s has no pod, so its ReplicaSet is replaced", w.name())
			a.Must(a.Client.AppsV1().ReplicaSets(a.Namespace).DeleteCollection(a.t.Context(), metav1.DeleteOptions{}, w.selector()))
		}
	}
}

// relistDisks stands in for a restart of the controller manager. If a Node is deleted and registers again while its watch is
// down, it takes that for an update, and never lists in the new Node's status the disks that it had attached.
func (a *arena) relistDisks() {
	attachments := a.Attachments()
	for _, node := range a.storedNodes() {
		listed := len(node.Status.VolumesAttached)
		for _, disk := range node.Status.VolumesInUse {
			_, handle, _ := strings.Cut(string(disk), "^")
			inherited := slices.ContainsFunc(attachments, func(attachment storagev1.VolumeAttachment) bool {
				return attachment.Name == simkubelet.AttachmentName(handle, a.Driver, node.Name) && attachment.Status.Attached &&
					attachment.DeletionTimestamp == nil && attachment.CreationTimestamp.Before(&node.CreationTimestamp)
			})
			if entry := (corev1.AttachedVolume{Name: disk}); inherited && !slices.Contains(node.Status.VolumesAttached, entry) {
				a.t.Logf("%s has registered again without %s, so that is listed", node.Name, handle)
				node.Status.VolumesAttached = append(node.Status.VolumesAttached, entry)
			}
		}
		if len(node.Status.VolumesAttached) == listed {
			continue
		}
		if _, err := a.Client.CoreV1().Nodes().UpdateStatus(a.t.Context(), &node, metav1.UpdateOptions{}); !apierrors.IsConflict(err) {
			a.mustUnlessGone(err)
		}
	}
}

// reportNodes stands in for the status that a real kubelet writes every 5 minutes, and a simulated one only on a change.
// Kubernetes waits for it if an attach ends after its pod has left, and so does csi-zonekeeper before it trusts a node that has returned.
func (a *arena) reportNodes() {
	patch := fmt.Appendf(nil, `{"status":{"conditions":[{"type":"Ready","lastHeartbeatTime":%q}]}}`, time.Now().UTC().Format(time.RFC3339))
	for _, node := range a.storedNodes() {
		if testbed.IsNodeReady(&node) {
			_, err := a.Client.CoreV1().Nodes().PatchStatus(a.t.Context(), node.Name, patch)
			a.mustUnlessGone(err)
		}
	}
}

func (a *arena) mustUnlessGone(err error) {
	if !apierrors.IsNotFound(err) {
		a.Must(err)
	}
}
