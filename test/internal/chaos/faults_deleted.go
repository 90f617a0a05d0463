package chaos

import (
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/csi-zonekeeper/csi-zonekeeper/test/internal/cloudcontroller"
	"github.com/csi-zonekeeper/csi-zonekeeper/test/internal/testbed"
)

// The faults in this file delete a Node.

// vanish leaves it to the cloud controller.
func (s *scriptwriter) vanish() { s.takeAway("machine vanishes", (*testbed.Node).Vanish, untilRepair) }

// vanishBriefly has a successor of the same name and address register during the failover.
func (s *scriptwriter) vanishBriefly() {
	s.takeAway("successor takes a vanished machine's name", (*testbed.Node).Vanish, s.between(0, 2*cloudcontroller.MonitorPeriod))
}

// vanishInAWave takes a machine from each zone that is free.
func (s *scriptwriter) vanishInAWave() {
	for range comparedZones {
		s.takeAway("machines vanish in a wave", (*testbed.Node).Vanish, untilRepair)
	}
}

// terminateByKarpenter plays Karpenter, whose finalizer holds the Node until the machine is gone.
func (s *scriptwriter) terminateByKarpenter() {
	s.takeAway("Karpenter ends a dead machine", func(host *testbed.Node) {
		host.Update(func(n *corev1.Node) { n.Finalizers = []string{"karpenter.sh/termination"} })
		host.Crash()
		host.Delete()
		host.Terminate()
		host.Update(func(n *corev1.Node) { n.Finalizers = nil })
	}, untilRepair)
}

// takeAway ends a machine and its Node. Kubernetes alone takes 7 minutes to recover, so the successor does not wait for that.
func (s *scriptwriter) takeAway(kind string, end func(*testbed.Node), successorAfter time.Duration) {
	t, ok := s.reserveUntouched(movable)
	if !ok {
		return
	}
	var host *testbed.Node
	s.fault(kind, fmt.Sprintf("on the host of %s: %s", t, kind), func(a *arena) {
		host = a.host(t)
		for _, r := range a.replicasOn(host) {
			a.doomed[r], a.blocked[r] = true, true
		}
		end(host)
	})
	text, boot := "the vanished machine in "+t.zone.String()+" gets a successor", func(a *arena) { a.bootSuccessor(host) }
	if successorAfter == untilRepair {
		s.repair(text, boot)
	} else {
		s.later(successorAfter, text, boot)
	}
	// This waits for detaches, which a fault can keep failing until a later step of the round.
	s.repair("the successor in "+t.zone.String()+" takes pods", func(a *arena) { a.openSuccessor(host) })
}

// bootSuccessor keeps pods off the machine. Kubernetes takes the disks that were left under its name for attached.
func (a *arena) bootSuccessor(node *testbed.Node) {
	node.WaitDeleted()
	node.PowerOn()
	cordon(node, true)
	a.disruptPodsOn(node)
}

func (a *arena) disruptPodsOn(node *testbed.Node) {
	for _, pod := range a.Pods() {
		if pod.Spec.NodeName == node.Name && pod.DeletionTimestamp == nil {
			a.disrupt(&pod)
		}
	}
}

func (a *arena) openSuccessor(node *testbed.Node) {
	a.Eventually(node.Name+" has no attachments", func() error {
		a.disruptPodsOn(node)
		if left := len(node.Attachments()); left > 0 {
			return fmt.Errorf("%d are left", left)
		}
		return nil
	})
	cordon(node, false)
}

// deleteLiveNode is a person's mistake. The kubelet registers again when it is back.
func (s *scriptwriter) deleteLiveNode() {
	lasts := s.between(3*time.Second, 8*time.Second)
	s.silenceMachine("live machine's Node is deleted", s.anyTarget(), lasts, func(a *arena, host *testbed.Node) {
		a.silence(host, (*testbed.Node).Partition)
		a.doom(host)
		host.Delete()
	})
}

// deleteReadyNode is the same mistake on a node that nothing is wrong with.
func (s *scriptwriter) deleteReadyNode() {
	s.silenceMachine("Ready machine's Node is deleted", s.anyTarget(), s.between(3*time.Second, 8*time.Second),
		func(a *arena, host *testbed.Node) {
			a.doom(host)
			a.claimGone(host)
			host.LoseAPI() // So that it registers again at the end.
			host.Delete()
		})
}

// deleteAnsweringNode is a cloud controller's mistake.
func (s *scriptwriter) deleteAnsweringNode() {
	s.silenceMachine("cloud deletes the Node of a machine that answers", s.anyTarget(), s.between(3*time.Second, 8*time.Second),
		func(a *arena, host *testbed.Node) {
			a.silence(host, (*testbed.Node).LoseAPI)
			a.doom(host)
			a.claimGone(host)
			host.Delete()
		})
}

// claimGone writes the cloud controller's Event for a machine that exists.
func (a *arena) claimGone(node *testbed.Node) {
	_, err := a.Client.CoreV1().Events(metav1.NamespaceDefault).Create(a.t.Context(), &corev1.Event{
		ObjectMeta:     metav1.ObjectMeta{GenerateName: node.Name + "-"},
		InvolvedObject: corev1.ObjectReference{Kind: "Node", Name: node.Name, UID: node.Get().UID},
		Reason:         "DeletingNode", Source: corev1.EventSource{Component: "cloud-node-lifecycle-controller"},
	}, metav1.CreateOptions{})
	a.Must(err)
}
