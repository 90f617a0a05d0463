package e2e

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/csi-zonekeeper/csi-zonekeeper/test/internal/simdriver"
	"github.com/csi-zonekeeper/csi-zonekeeper/test/internal/testbed"
)

// runJob starts a Job that fails for good unless its pod ends as a disruption, and returns that pod.
func (w *failoverWorld) runJob() string {
	w.t.Helper()
	w.Create(w.Claim("work", w.class), w.RetryOnlyDisruptions(w.Job("report", "work")))
	return w.WaitAllRunning(1)[0].Name
}

func (w *failoverWorld) expectJobToCompleteOnSpare() {
	w.t.Helper()
	var retry corev1.Pod
	w.Eventually("the Job runs again", func() error {
		pods := w.Pods()
		i := slices.IndexFunc(pods, func(pod corev1.Pod) bool {
			return pod.Labels["job-name"] == "report" && pod.Spec.NodeName == w.spare.Name && testbed.IsRunning(&pod)
		})
		if i < 0 {
			return fmt.Errorf("none of %d pods is its retry", len(pods))
		}
		retry = pods[i]
		return nil
	})
	w.FinishPod(&retry)
	if outcome := w.WaitJobEnded("report"); outcome != batchv1.JobComplete {
		w.t.Errorf("the Job ends as %s", outcome)
	}
}

func TestFailoverCostsAJobNoRetry(t *testing.T) {
	t.Parallel()
	w := newFailoverWorld(t, testbed.Options{})
	w.runJob()
	w.settle(1)

	w.fail(noSchedule)

	w.expectJobToCompleteOnSpare()
}

func TestFailoverLeavesAJobToKubernetesUnderTheOldRole(t *testing.T) {
	t.Parallel()
	w := newFailoverWorld(t, testbed.Options{EditRules: func(_ string, rules []rbacv1.PolicyRule) []rbacv1.PolicyRule {
		return slices.DeleteFunc(rules, func(rule rbacv1.PolicyRule) bool { return slices.Contains(rule.Resources, "pods/status") })
	}})
	job := w.runJob()
	w.Create(w.StatefulSet("db", 1, w.class))
	w.settle(2)
	w.waitMetric(1, "zonekeeper_missing_rights")

	w.fail(noSchedule)

	w.WaitEvent(job, "FailoverBlocked", "pods/status")
	w.waitOnSpare(1, job)
	if pod := w.GetPod(job); pod == nil || pod.DeletionTimestamp != nil {
		t.Fatal("the Job's pod was deleted")
	}
	w.dead.Fence(noExecute)
	w.expectJobToCompleteOnSpare()
}

// What a refusal means depends on the other kubelets, so that case has a cluster of its own.
func TestFailoverSparesAMachineThatAnswers(t *testing.T) {
	t.Parallel()
	for answer, strike := range map[string]func(*testbed.Node){
		"kubelet answers": (*testbed.Node).LoseAPI, "refuses connections": (*testbed.Node).CrashKubelet,
	} {
		t.Run(answer, func(t *testing.T) {
			t.Parallel()
			w := newFailoverWorld(t, testbed.Options{Exclusive: answer == "refuses connections"})
			w.runDatabase(1)
			for i := range 3 { // The first nodes by name are Ready and do not answer, like a pool that has just died.
				w.AddNode(testbed.NodeSpec{Name: fmt.Sprint("a-pool-", i), Zone: w.Zone("b"), PortHidden: true})
			}
			strike(w.dead)
			w.dead.MarkUnreachable()
			w.Eventually("fence refuses the node", func() error { // On a busy machine a handshake can outlast its wait.
				if result := w.Plugin("fence", "--dry-run", w.dead.Name); result.Code != 2 || !strings.Contains(result.Stderr, answer) {
					return errors.New(result.String())
				}
				return nil
			})

			w.dead.Fence(noSchedule)

			w.WaitEvent(w.dead.Name, "FailoverBlocked", answer)
			w.expectNoWritesFor(failoverQuiet)
			w.dead.PowerOff()
			w.waitMoved(1)
		})
	}
}

func TestFailoverKeepsPodsThatGainNothing(t *testing.T) {
	t.Parallel()
	w := newFailoverWorld(t, testbed.Options{})
	tied := w.StatefulSet("tied", 1, w.class)
	tied.Spec.Template.Spec.NodeSelector = map[string]string{corev1.LabelHostname: w.dead.Name}
	w.Create(tied, w.Claim("bare", w.class), w.Pod("bare", "bare"), w.StatefulSet("db", 1, w.class))
	w.settle(3)

	w.fail(noSchedule)

	w.waitOnSpare(1, "bare", "tied-0")
	w.dead.PowerOn()
	w.WaitAllRunning(3)
	w.expectWrites("patch pods/db-0", "delete pods/db-0", "delete volumeattachments/"+w.attachmentOf("data-db-0"))
}

// The first pod of each set is made again on a working node, and does not become Ready there.
func TestFailoverFollowsThePodManagementPolicy(t *testing.T) {
	t.Parallel()
	w := newFailoverWorld(t, testbed.Options{})
	w.Create(w.StatefulSet("ordered", 2, w.class), testbed.Parallel(w.StatefulSet("parallel", 2, w.class)))
	w.settle(4)
	repair := w.Cloud.Fail(simdriver.Publish, codes.Internal)
	w.dead.Kill()
	for _, first := range []string{"ordered-0", "parallel-0"} {
		w.Must(w.Client.CoreV1().Pods(w.Namespace).Delete(t.Context(), first, *metav1.NewDeleteOptions(0)))
	}

	w.dead.Fence(noSchedule)

	w.Eventually("parallel-1 has moved", func() error {
		if pod := w.GetPod("parallel-1"); pod == nil || pod.Spec.NodeName != w.spare.Name {
			return errors.New("it is not on the spare node")
		}
		return nil
	})
	if slices.Contains(w.writes(), "delete pods/ordered-1") {
		t.Fatal("ordered-1 was deleted, and would not have been made again")
	}
	w.WaitEvent("ordered-1", "FailoverBlocked", "while pod ordered-0 is not Ready")
	repair()
	w.waitMoved(4)
}

// The webhook takes longer than any other call of the sidecar may.
func TestFailoverOutlastsASlowWebhook(t *testing.T) {
	t.Parallel()
	w := newFailoverWorld(t, testbed.Options{})
	w.runDatabase(1)
	w.RefusePodDeletes(func(testbed.PodDelete) bool {
		select {
		case <-time.After(11 * time.Second):
		case <-t.Context().Done():
		}
		return false
	})
	_, err := w.Client.AdmissionregistrationV1().ValidatingWebhookConfigurations().Patch(t.Context(), w.Name("policy"), types.JSONPatchType,
		[]byte(`[{"op":"add","path":"/webhooks/0/timeoutSeconds","value":15}]`), metav1.PatchOptions{})
	w.Must(err)

	w.fail(noSchedule)

	w.waitMoved(1)
}

func TestFailoverDoesNotHurryADetachThatNoPodWaitsFor(t *testing.T) {
	t.Parallel()
	w := newFailoverWorld(t, testbed.Options{SidecarArgs: []string{"--detach-retry-max=1s"}})
	w.Create(w.StatefulSet("db", 1, w.class))
	w.WaitAllRunning(1)
	w.Cloud.Fail(simdriver.Unpublish, codes.Internal)
	wake := "patch volumeattachments/" + w.attachmentOf("data-db-0")

	w.fail(noSchedule)

	w.WaitCalls(simdriver.Unpublish, 4)
	if slices.Contains(w.writes(), wake) {
		t.Error("the detach was retried for a pod that has no node")
	}
	w.AddNodes("a-spare")
	w.Eventually("the detach is retried", func() error {
		if writes := w.writes(); !slices.Contains(writes, wake) {
			return fmt.Errorf("the writes are %q", writes)
		}
		return nil
	})
}
