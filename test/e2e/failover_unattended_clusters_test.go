package e2e

import (
	"errors"
	"fmt"
	"slices"
	"syscall"
	"testing"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/csi-zonekeeper/csi-zonekeeper/test/internal/simdriver"
	"github.com/csi-zonekeeper/csi-zonekeeper/test/internal/testbed"
)

// Each zone has another workload, and their machines all stop at once.
func TestUnattendedBesideCommonSetUps(t *testing.T) {
	t.Parallel()
	w := newUnattendedWorld(t, testbed.Options{})
	w.NewController().Start()
	plain := w.addSites(w.auto, "a", "b")
	shutDown, unlucky := plain[0], plain[1]
	deadNeighbour := w.AddNodes("b4")[0]

	hosts := w.AddNodes("c1", "d1")
	apart, jobHost := site{pod: "apart-0", host: hosts[0]}, hosts[1]
	full := site{pod: "full-0", host: w.AddNode(testbed.NodeSpec{Name: "e1", Zone: "zone-e", Allocatable: testbed.CPUs(4)})}
	apartSet, fullSet := w.StatefulSet("apart", 1, w.auto), w.StatefulSet("full", 1, w.auto)
	apartSet.Spec.Template.Spec.NodeSelector = testbed.InZone(apart.host.Zone)
	apartSet.Spec.Template.Spec.Affinity = testbed.OnePer(corev1.LabelTopologyZone, "apart")
	fullSet.Spec.Template.Spec.NodeSelector = testbed.InZone(full.host.Zone)
	fullSet.Spec.Template.Spec.Containers[0].Resources.Requests = testbed.CPUs(3)
	job := w.RetryOnlyDisruptions(w.Job("train", "train"))
	job.Spec.Template.Spec.NodeSelector = testbed.InZone(jobHost.Zone)
	w.Create(apartSet, fullSet, w.Claim("train", w.auto), job)
	w.WaitAllRunning(5)
	jobSpare := w.AddNodes("c2", "d2")[1]
	w.AddNode(testbed.NodeSpec{Name: "e2", Zone: full.host.Zone, Allocatable: testbed.CPUs(1)})
	w.Autoscale(testbed.NodeSpec{Name: "added", Zone: full.host.Zone, Allocatable: testbed.CPUs(4)}, 1)
	for _, node := range []*testbed.Node{deadNeighbour, apart.host, jobHost, full.host} {
		waitProbed(w.World, node)
	}

	// Failovers take turns. If all came at once, Kubernetes could give a node up before it had been held back.
	for _, node := range []*testbed.Node{shutDown.host, unlucky.host, deadNeighbour, full.host} {
		node.PowerOff()
	}
	// As in a graceful shutdown, the pod ends and the machine stops before the kubelet has reported the unmount.
	shutDown.host.MarkUnreachable()
	w.Must(w.Client.CoreV1().Pods(w.Namespace).Delete(t.Context(), shutDown.pod, metav1.DeleteOptions{GracePeriodSeconds: new(int64(0))}))

	w.WaitEvent(unlucky.host.Name, "FailoverBlocked", deadNeighbour.Name+" has stopped answering too")
	w.WaitEvent(full.pod, "FailoverBlocked", "no other node")
	apart.host.PowerOff()
	jobHost.PowerOff()
	deadNeighbour.MarkUnreachable()
	full.host.MarkUnreachable()
	for _, s := range []site{shutDown, unlucky, apart, full} {
		w.waitRunsElsewhere(s)
	}
	w.waitMetric(5, "zonekeeper_outage_phase_seconds_count", `phase="noticing"`)
	w.Eventually("the Job runs on another node", func() error {
		for _, pod := range w.Pods() {
			if pod.Spec.NodeName == jobSpare.Name && testbed.IsRunning(&pod) {
				w.FinishPod(&pod)
				return nil
			}
		}
		return errors.New("not yet")
	})
	if outcome := w.WaitJobEnded("train"); outcome != batchv1.JobComplete {
		t.Errorf("the Job is %s", outcome)
	}
	t.Log(w.WaitEvent(apart.pod, "OutageEnded", "after the last heartbeat of node "+apart.host.Name).Message)
}

func TestUnattendedLetsNoOperatorPromoteBeforeTheDetach(t *testing.T) {
	t.Parallel()
	w := newUnattendedWorld(t, testbed.Options{})
	w.NewController().Start()
	host, pod := w.AddNodes("a1")[0], w.Pod("pg-1", "pg-1")
	// The garbage collector leaves a pod whose owner's kind it does not know.
	pod.OwnerReferences = []metav1.OwnerReference{
		{APIVersion: "postgresql.cnpg.io/v1", Kind: "Cluster", Name: "pg", UID: "pg", Controller: new(true)},
	}
	w.Create(w.Claim("pg-1", w.auto), pod)
	w.WaitRunning(pod.Name)
	w.AddNodes("a2")
	waitProbed(w.World, host)
	finishDetach := w.Cloud.Hold(simdriver.Unpublish)

	host.Partition()
	w.WaitCalls(simdriver.Unpublish, 1)
	host.PowerOn() // The detach cannot be taken back, so the pod must still go.

	w.Consistently(5*time.Second, "the pod stays while its disk is attached", func() error {
		if now := w.GetPod(pod.Name); now == nil || now.DeletionTimestamp != nil {
			return errors.New("it has been deleted")
		}
		return nil
	})
	finishDetach()
	w.Eventually("the pod is deleted", func() error {
		if now := w.GetPod(pod.Name); now != nil {
			return fmt.Errorf("it is %s", now.Status.Phase)
		}
		return nil
	})
	w.acceptDetachFromWriter(site{host: host})
}

// The test plays a scheduler that has yet to see the taint, as after an outage of the API server.
func TestUnattendedMovesAReplacementThatLandsOnTheSilentNode(t *testing.T) {
	t.Parallel()
	w := newUnattendedWorld(t, testbed.Options{})
	w.NewController().Start()
	host := w.AddNodes("a1")[0]
	w.Create(w.StatefulSet("db", 1, w.auto), w.Claim("work", w.auto), w.RetryOnlyDisruptions(w.Job("report", "work")))
	w.WaitAllRunning(2)
	w.spare = w.AddNodes("a2")[0]
	waitProbed(w.World, host)
	w.Must(w.Plane.Scheduler.Signal(syscall.SIGSTOP))
	host.PowerOff()
	var replacements []corev1.Pod
	w.Eventually("both pods are made again, and Kubernetes knows that their disks have left", func() error {
		replacements = slices.DeleteFunc(w.Pods(), func(pod corev1.Pod) bool { return pod.Spec.NodeName != "" })
		if attached := host.Get().Status.VolumesAttached; len(attached) > 0 || len(replacements) < 2 {
			return fmt.Errorf("there are %d replacements, and the node's status lists %v", len(replacements), attached)
		}
		return nil
	})

	for _, pod := range replacements {
		w.Must(w.Client.CoreV1().Pods(w.Namespace).Bind(t.Context(), &corev1.Binding{
			ObjectMeta: metav1.ObjectMeta{Name: pod.Name}, Target: corev1.ObjectReference{Kind: "Node", Name: host.Name},
		}, metav1.CreateOptions{}))
	}
	w.Must(w.Plane.Scheduler.Signal(syscall.SIGCONT))

	w.waitRunsElsewhere(site{pod: "db-0", host: host})
	w.expectJobToCompleteOnSpare()
}
