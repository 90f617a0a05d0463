package chaos

import (
	"errors"
	"fmt"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/csi-zonekeeper/csi-zonekeeper/test/internal/simdriver"
	"github.com/csi-zonekeeper/csi-zonekeeper/test/internal/testbed"
)

const (
	delayedClass   = "delayed"
	immediateClass = "immediate"
	regionalClass  = "regional"
)

// workload is a StatefulSet or a Deployment of one pod.
type workload struct {
	name, class, zone string
	// node, if set, is the pod's nodeName.
	node       string
	claims     int
	deployment bool
}

func (w workload) claimNames() []string {
	return []string{w.name + "-data", w.name + "-log"}[:w.claims]
}

func (a *arena) createClasses() {
	const pin = "zonekeeper/placement=pin"
	a.Create(
		a.Class(delayedClass, testbed.WaitForConsumer, pin),
		a.Class(immediateClass, testbed.Immediate, pin),
		a.Class(regionalClass, testbed.WaitForConsumer, pin, "zonekeeper/zones=multi", simdriver.MultiZoneParameter+"="+simdriver.MultiZoneValue),
	)
}

func (a *arena) objects(w workload) []testbed.Object {
	var objects []testbed.Object
	for _, name := range w.claimNames() {
		claim := a.Claim(name, a.Class(w.class, ""))
		if w.node != "" { // The scheduler never sees the pod.
			claim.Annotations = map[string]string{"volume.kubernetes.io/selected-node": a.Name(w.node)}
		}
		objects = append(objects, claim)
	}
	deployment := a.Deployment(w.name, appsv1.RecreateDeploymentStrategyType, w.claimNames()...)
	if w.zone != "" {
		deployment.Spec.Template.Spec.NodeSelector = testbed.InZone(w.zone)
	}
	if w.node != "" {
		deployment.Spec.Template.Spec.NodeName = a.Name(w.node)
	}
	if w.deployment {
		return append(objects, deployment)
	}
	set := a.StatefulSet(w.name, 1, nil)
	set.Spec.Template, set.Spec.VolumeClaimTemplates = deployment.Spec.Template, nil
	return append(objects, set)
}

// replace leaves a workload alone until its claims are bound. csi-provisioner leaks the disk of a claim that is
// deleted in mid-create if it restarts before the end, with or without a proxy.
func (a *arena) replace(slot int, next workload) {
	if old := a.workloads[slot]; old.name != "" {
		for _, name := range old.claimNames() {
			if a.GetClaim(name).Status.Phase != corev1.ClaimBound {
				return
			}
		}
		a.Delete(a.objects(old)...)
	}
	a.Create(a.objects(next)...)
	a.workloads[slot] = next
}

func (a *arena) deletePod(slot int) {
	selector := metav1.ListOptions{LabelSelector: "app=" + a.workloads[slot].name}
	if err := a.Client.CoreV1().Pods(a.Namespace).DeleteCollection(a.t.Context(), metav1.DeleteOptions{}, selector); !apierrors.IsForbidden(err) {
		a.Must(err)
	}
}

// wakeReplicaSets replaces each ReplicaSet that has no pod. If a pod comes and goes while the controller manager's
// watch is down, the ReplicaSet controller waits for it for ever, which has nothing to do with disks.
func (a *arena) wakeReplicaSets() {
	pods := a.Pods()
	for _, w := range a.workloads {
		if w.deployment && !slices.ContainsFunc(pods, func(pod corev1.Pod) bool { return pod.Labels["app"] == w.name }) {
			a.t.Logf("%s has no pod, so its ReplicaSet is replaced", w.name)
			a.Must(a.Client.AppsV1().ReplicaSets(a.Namespace).DeleteCollection(a.t.Context(), metav1.DeleteOptions{}, metav1.ListOptions{LabelSelector: "app=" + w.name}))
		}
	}
}

// reportNodes stands in for the status that a real kubelet writes every 5 minutes, and a simulated one only on a change.
// Kubernetes waits for it if an attach ends after its pod has left, and so does csi-zonekeeper before it trusts a node
// that has returned. Call it only while the kubelet of every Ready node runs.
func (a *arena) reportNodes() {
	nodes := a.Client.CoreV1().Nodes()
	list, err := nodes.List(a.t.Context(), metav1.ListOptions{LabelSelector: testbed.WorldLabel + "=" + a.Namespace})
	a.Must(err)
	patch := fmt.Appendf(nil, `{"status":{"conditions":[{"type":"Ready","lastHeartbeatTime":%q}]}}`, time.Now().UTC().Format(time.RFC3339))
	ready := func(c corev1.NodeCondition) bool {
		return c.Type == corev1.NodeReady && c.Status == corev1.ConditionTrue
	}
	for i := range list.Items {
		if node := &list.Items[i]; slices.ContainsFunc(node.Status.Conditions, ready) {
			_, err := nodes.PatchStatus(a.t.Context(), node.Name, patch)
			a.Must(err)
		}
	}
}

// settled returns nil once each workload has one running pod that writes to its disks, and nothing else is left.
func (a *arena) settled() error {
	running := map[string]string{}
	var faults []error
	for _, pod := range a.Pods() {
		if app := pod.Labels["app"]; testbed.IsRunning(&pod) && running[app] == "" {
			running[app] = pod.Spec.NodeName
		} else {
			faults = append(faults, fmt.Errorf("pod %s on %q does not run", pod.Name, pod.Spec.NodeName))
		}
	}
	claims := 0
	for _, w := range a.workloads {
		claims += w.claims
		if running[w.name] == "" {
			faults = append(faults, fmt.Errorf("%+v has no running pod", w))
		}
	}
	disks := a.Cloud.Disks()
	for _, disk := range disks {
		if len(disk.AttachedTo) != 1 || len(disk.Writers) != 1 {
			faults = append(faults, fmt.Errorf("disk %s is attached to %v and written from %v", disk.Handle, disk.AttachedTo, disk.Writers))
		}
	}
	if attachments := len(a.Attachments()); len(disks) != claims || attachments != claims {
		faults = append(faults, fmt.Errorf("%d claims have %d disks and %d attachments", claims, len(disks), attachments))
	}
	return errors.Join(faults...)
}
