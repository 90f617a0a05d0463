package failover_test

import (
	"context"
	"errors"
	"slices"
	"testing"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	clienttesting "k8s.io/client-go/testing"

	"github.com/csi-zonekeeper/csi-zonekeeper/topology/evacuation"
	"github.com/csi-zonekeeper/csi-zonekeeper/topology/fencing"
)

func ofAJob(p *v1.Pod) {
	p.OwnerReferences = []metav1.OwnerReference{{APIVersion: "batch/v1", Kind: "Job", Controller: new(true)}}
	p.Finalizers = []string{batchv1.JobTrackingFinalizer}
}

func (r *rig) expectEnd(phase v1.PodPhase, disrupted bool) {
	r.t.Helper()
	stored, err := r.client.Tracker().Get(v1.SchemeGroupVersion.WithResource("pods"), "ns", "db")
	r.must(err)
	p, _ := stored.(*v1.Pod)
	marked := slices.ContainsFunc(p.Status.Conditions, func(c v1.PodCondition) bool {
		return c.Type == v1.DisruptionTarget && c.Status == v1.ConditionTrue
	})
	if p.Status.Phase != phase || marked != disrupted {
		r.t.Errorf("the pod ends as %+v, want phase %q and DisruptionTarget = %t", p.Status, phase, disrupted)
	}
}

func TestHowAPodEnds(t *testing.T) {
	oldRole := func(r *rig) {
		r.react("patch", "pods", func(clienttesting.Action) (bool, runtime.Object, error) {
			return true, nil, apierrors.NewForbidden(v1.Resource("pods/status"), "db", errors.New("no"))
		})
	}
	scenario(t, "as a disruption, and Failed", func(r *rig) {
		r.put(pod("db", "db", dead, ofAJob))
		r.start()
		r.fence(noSchedule)
		r.expect(0, detach, forceDelete)
		r.expectEnd(v1.PodFailed, true)
	})
	scenario(t, "a deletion that someone else began is no disruption", func(r *rig) {
		r.put(pod("db", "db", dead, ofAJob, marked))
		r.start()
		r.fence(noSchedule)
		r.expect(0, detach, forceDelete)
		r.expectEnd(v1.PodFailed, false)
	})
	scenario(t, "without the right, a Job's pod keeps its disk until Kubernetes evicts it", func(r *rig) {
		oldRole(r)
		r.put(pod("db", "db", dead, ofAJob))
		r.start()
		r.fence(noSchedule)
		r.expect(time.Minute)
		r.expectEvents(2, fencing.FailoverBlocked, "pods/status")
		r.put(pod("db", "db", dead, ofAJob, marked))
		r.expect(0, detach, forceDelete)
	})
	scenario(t, "without the right, other pods move", func(r *rig) {
		oldRole(r)
		r.start()
		r.fence(noSchedule)
		r.expect(0, detach, forceDelete)
	})
	scenario(t, "a bare pod stays until Kubernetes evicts it", func(r *rig) {
		bare := func(p *v1.Pod) { p.OwnerReferences = nil }
		r.put(pod("db", "db", dead, bare))
		r.start()
		r.fence(noSchedule)
		r.expect(time.Minute)
		r.expectEvents(2, fencing.FailoverBlocked, "nothing would make it again")
		r.put(pod("db", "db", dead, bare, marked))
		r.expect(0, detach, forceDelete)
	})
}

// withPort gives a node an address, which only rig.ask ever sees.
func withPort(n *v1.Node) *v1.Node {
	n.Status.Addresses = []v1.NodeAddress{{Type: v1.NodeInternalIP, Address: "127.0.0.1"}}
	n.Status.DaemonEndpoints.KubeletEndpoint.Port = 1
	return n
}

func TestAMachineThatAnswersIsAlive(t *testing.T) {
	fence := func(r *rig, answer fencing.Answer) {
		r.answer.Store(int32(answer))
		r.put(withPort(node(dead, v1.ConditionUnknown, evacuation.Taint(noSchedule))))
	}
	for why, answer := range map[string]fencing.Answer{"kubelet answers at": fencing.Answered, "refuses connections": fencing.RefusedAlone} {
		scenario(t, why, func(r *rig) {
			r.start()
			fence(r, answer)
			r.expect(5 * time.Minute)
			r.expectEvents(1, fencing.FailoverBlocked, why)
			r.answer.Store(int32(fencing.NoAnswer))
			r.expect(4*time.Second, detach, forceDelete)
		})
	}
	for name, answer := range map[string]fencing.Answer{
		"silence": fencing.NoAnswer, "a mesh": fencing.Accepted, "a firewall": fencing.Refused, "our own failure": fencing.Inconclusive,
	} {
		scenario(t, name+" costs less than half a second", func(r *rig) {
			r.start()
			fence(r, answer)
			r.expect(499*time.Millisecond, detach, forceDelete)
		})
	}
	scenario(t, "and nothing where the taint follows NotReady", func(r *rig) {
		r.answer.Store(int32(fencing.NoAnswer))
		r.put(withPort(node(dead, v1.ConditionUnknown)))
		r.start()
		r.expect(time.Minute + 100*time.Millisecond)
		fence(r, fencing.NoAnswer)
		r.expect(0, detach, forceDelete)
	})
	scenario(t, "a slow read of the cluster does not use up the machine's time", func(r *rig) {
		r.Leading = func(ctx context.Context) error { return linger(ctx, time.Second) }
		r.put(pod("db", "db", dead, marked))
		r.start()
		fence(r, fencing.Answered)
		r.expect(time.Minute)
	})
	for name, answer := range map[string]fencing.Answer{
		"a slow handshake": fencing.Accepted, "a refusal while its peers are slow": fencing.Refused, "a failure of ours": fencing.Inconclusive,
	} {
		scenario(t, name+" does not undo an answer at once", func(r *rig) {
			r.start()
			fence(r, fencing.Answered)
			r.answer.Store(int32(answer))
			r.expect(9 * time.Second)
			r.expect(3*time.Second, detach, forceDelete)
		})
	}
	scenario(t, "the answer is another Node's", func(r *rig) {
		r.put(withPort(node("spare", v1.ConditionTrue)))
		r.start()
		fence(r, fencing.Answered)
		r.expect(0, detach, forceDelete)
	})
	scenario(t, "whatever the cloud says", func(r *rig) {
		r.answer.Store(int32(fencing.Answered))
		r.shutDown(dead)
		r.put(withPort(r.node(dead)))
		r.fenceOn("cloud-shutdown")
		r.expect(10 * time.Minute)
	})
	scenario(t, "or though its Node is deleted", func(r *rig) {
		r.answer.Store(int32(fencing.Answered))
		r.put(withPort(r.node(dead)))
		r.fenceOn("node-deleted")
		r.remove(r.node(dead))
		r.expect(10 * time.Minute)
	})
}

func TestALeftoverTaint(t *testing.T) {
	runUnder := func(r *rig, taint v1.Taint, d time.Duration) {
		r.put(node(dead, v1.ConditionTrue, taint))
		for range d / (10 * time.Second) {
			r.put(lease(dead, time.Now()))
			r.expect(10 * time.Second)
		}
		r.expect(50 * time.Second)
		r.put(node(dead, v1.ConditionUnknown, taint))
	}
	scenario(t, "is left to Kubernetes until it is added again", func(r *rig) {
		r.start()
		runUnder(r, evacuation.Taint(noSchedule), 3*time.Minute)
		r.expect(5 * time.Minute)
		r.expectEvents(1, fencing.FailoverBlocked, "is a leftover")
		r.put(node(dead, v1.ConditionUnknown))
		r.fence(noSchedule)
		r.expect(0, detach, forceDelete)
	})
	scenario(t, "is known to a new leader by its time", func(r *rig) {
		taint := evacuation.Taint(noSchedule)
		taint.TimeAdded = new(metav1.Now())
		runUnder(r, taint, 3*time.Minute)
		r.start()
		r.expect(5 * time.Minute)
	})
	scenario(t, "is not one that came just before the power went", func(r *rig) {
		r.start()
		runUnder(r, evacuation.Taint(noSchedule), 100*time.Second)
		r.expect(0, detach, forceDelete)
	})
}

func TestRetriesOfAFailingDetach(t *testing.T) {
	waiting := pod("db-2", "db", "spare")
	attached := attachment("db", "spare", func(a *storagev1.VolumeAttachment) { a.Status.Attached = true })
	for name, test := range map[string]struct {
		message     string
		others      []object
		least, most int
	}{
		"slow down":               {"the cloud is down", []object{waiting}, 40, 50},
		"are rare when throttled": {"rpc error: code = Internal desc = RequestLimitExceeded", []object{waiting}, 20, 30},
		"no pod":                  {"the cloud is down", nil, 0, 0},
		"a pod with no node":      {"the cloud is down", []object{pod("db-2", "db", "")}, 0, 0},
		"attached elsewhere":      {"the cloud is down", []object{waiting, attached}, 0, 0},
		"the machine is gone":     {"rpc error: code = NotFound desc = gone", []object{waiting}, 0, 0},
	} {
		scenario(t, name, func(r *rig) {
			r.start()
			r.fence(noSchedule)
			r.expect(0, detach, forceDelete)
			r.put(attachment("db", dead, detachFails, func(a *storagev1.VolumeAttachment) { a.Status.DetachError.Message = test.message }))
			r.put(test.others...)
			time.Sleep(time.Hour)
			wakes := len(slices.DeleteFunc(r.client.Actions(), func(a clienttesting.Action) bool { return a.GetVerb() != "patch" }))
			if wakes < test.least || wakes > test.most {
				r.t.Errorf("%d retries in an hour, want %d to %d", wakes, test.least, test.most)
			}
			r.client.ClearActions()
			r.expect(time.Hour)
		})
	}
}

// slowPods is a client whose lists of pods, and deletes of pod db, take a while.
type slowPods struct {
	kubernetes.Interface
	list, delete time.Duration
}

type slowCore struct {
	corev1client.CoreV1Interface
	slowPods
}

type slowPodClient struct {
	corev1client.PodInterface
	slowPods
}

func (s slowPods) CoreV1() corev1client.CoreV1Interface { return slowCore{s.Interface.CoreV1(), s} }

func (slowPods) IsWatchListSemanticsUnSupported() bool { return true }

func (s slowCore) Pods(namespace string) corev1client.PodInterface {
	return slowPodClient{s.CoreV1Interface.Pods(namespace), s.slowPods}
}

func linger(ctx context.Context, d time.Duration) error {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
	return ctx.Err()
}

func (s slowPodClient) List(ctx context.Context, options metav1.ListOptions) (*v1.PodList, error) {
	if err := linger(ctx, s.list); err != nil {
		return nil, err
	}
	return s.PodInterface.List(ctx, options)
}

func (s slowPodClient) Delete(ctx context.Context, name string, options metav1.DeleteOptions) error {
	if name == "db" {
		if err := linger(ctx, s.delete); err != nil {
			return err
		}
	}
	return s.PodInterface.Delete(ctx, name, options)
}

func TestASlowWebhook(t *testing.T) {
	fence := func(r *rig) {
		r.Client = slowPods{Interface: r.client, delete: 30 * time.Second}
		r.start()
		r.fence(noSchedule)
	}
	scenario(t, "delays only its own pod", func(r *rig) {
		r.addDeadNode(dead, "web")
		fence(r)
		r.expect(time.Second, "delete web", "delete web@dead")
		r.expect(29*time.Second, detach)
		r.expect(30*time.Second, forceDelete)
		r.expect(time.Hour)
	})
	scenario(t, "lets no delete land after the taint has gone", func(r *rig) {
		fence(r)
		r.expect(40*time.Second, detach)
		r.put(node(dead, v1.ConditionTrue))
		r.expect(time.Hour)
	})
}

func TestWithoutTheGuardNoDiskGoesAheadOfItsPod(t *testing.T) {
	scenario(t, "standalone", func(r *rig) {
		r.Standalone = true
		r.crowd()
		r.start()
		r.fence(noExecute)
		r.expect(5 * time.Second)
		r.put(pod("db", "db", dead, marked))
		r.expect(0, detach, forceDelete)
	})
}
