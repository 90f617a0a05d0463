package e2e

import (
	"errors"
	"fmt"
	"strings"
	"syscall"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/csi-zonekeeper/csi-zonekeeper/test/internal/testbed"
)

func TestPluginFencesAndUnfences(t *testing.T) {
	t.Parallel()
	for name, mode := range map[string]testbed.Mode{"with the sidecar": testbed.Proxy, "without": testbed.Stock} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w := bed.World(t, testbed.Options{Mode: mode, Tuned: true})
			if mode == testbed.Stock && strings.HasPrefix(w.Plane.Version, "1.25.") {
				t.Skip("Kubernetes ignores the out-of-service taint before 1.26")
			}
			dead := w.AddNodes("a1")[0]
			class := w.Class("disk", testbed.WaitForConsumer)
			w.Create(class, w.StatefulSet("db", 2, class), w.Claim("web", class),
				w.Deployment("web", appsv1.RecreateDeploymentStrategyType, "web"), w.Pod("diskless"))
			w.WaitAllRunning(4)
			spare := w.AddNodes("a2")[0]
			answering := func(reply string) testbed.Result {
				cmd := w.Command("kubectl-zonekeeper", "fence", dead.Name)
				cmd.Stdin = strings.NewReader(reply)
				return w.Run(cmd)
			}
			refused := func(why string, result testbed.Result) {
				t.Helper()
				if result.Code != 2 || !strings.Contains(result.Stderr, why) || dead.HasTaint(corev1.TaintNodeOutOfService) {
					t.Fatalf("want a refusal with %q, got %s", why, result)
				}
			}

			refused("it is Ready", answering("yes\n"))
			dead.Kill()
			pluginExplains(w, "db-0", "node-not-fenced")
			refused("not confirmed", answering("no\n"))
			refused("not confirmed", answering(""))

			result := answering("yes\n")
			t.Log(result)
			if result.Code != 0 || strings.Count(result.Stdout, "RUNNING on "+spare.Name) != 3 {
				t.Errorf("want three pods followed to %s", spare.Name)
			}
			if slow := strings.Contains(result.Stdout, "more slowly"); mode == testbed.Stock && !slow {
				t.Error("it did not say that no sidecar answered")
			}
			if mode == testbed.Proxy {
				w.WaitEvent(dead.Name, "FailoverComplete")
			}
			w.Eventually("NoExecute has evicted the pod without a disk", func() error {
				// Before 1.26 it stays Terminating until its node is back.
				if pod := w.GetPod("diskless"); pod != nil && pod.DeletionTimestamp == nil {
					return errors.New("it has not")
				}
				return nil
			})

			dead.PowerOn()
			var leftOn pluginFinding
			w.Eventually("check finds the taint left on", func() error {
				findings, result := pluginFindings(w, "check")
				for _, leftOn = range findings {
					if leftOn.ID == "fence-left-on" && strings.HasSuffix(leftOn.Fixes[0][0].Command, " "+dead.Name) {
						return nil
					}
				}
				return errors.New(result.String())
			})
			pluginApplies(w, leftOn.Fixes[0])
			if dead.HasTaint(corev1.TaintNodeOutOfService) {
				t.Error("unfence left a taint")
			}
		})
	}
}

// wantPlugin fails unless the plugin ended with a status and said all of some things, on either stream.
func wantPlugin(t *testing.T, result testbed.Result, code int, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(result.Stdout+result.Stderr, part) {
			t.Fatalf("want %q in: %s", part, result)
		}
	}
	if result.Code != code {
		t.Fatalf("want exit %d, got %s", code, result)
	}
}

func TestPluginFencesNoKubeletThatRenewsItsLease(t *testing.T) {
	t.Parallel()
	w := bed.World(t, testbed.Options{Mode: testbed.Stock, Manual: true})
	node := w.AddNodes("a1")[0]
	node.SetClockSkew(-10 * time.Minute) // Its renewals look old to anyone who compares clocks.
	node.Kill()

	user := w.Name("operator")
	w.Create(
		&rbacv1.ClusterRole{ObjectMeta: metav1.ObjectMeta{Name: user}, Rules: []rbacv1.PolicyRule{
			{APIGroups: []string{""}, Resources: []string{"nodes", "pods"}, Verbs: []string{"get", "list", "patch"}},
		}},
		&rbacv1.ClusterRoleBinding{
			ObjectMeta: metav1.ObjectMeta{Name: user}, RoleRef: rbacv1.RoleRef{Kind: "ClusterRole", Name: user},
			Subjects: []rbacv1.Subject{{Kind: "User", Name: user}},
		},
	)
	w.Eventually("a user who may not read Leases is told so", func() error {
		result := w.Plugin("fence", node.Name, "--yes", "--as", user)
		if result.Code != 2 || !strings.Contains(result.Stderr, "you may not get Leases") {
			return fmt.Errorf("%s", result)
		}
		return nil
	})
	wantPlugin(t, w.Plugin("fence", node.Name, "--dry-run", "--skip-lease-check", "--as", user), 0, "The Leases were not read", "Would taint")

	// The kubelet is back, and renews its Lease before it reports: Ready stays Unknown.
	w.Sleep(time.Second) // The API server dates a write to the second.
	node.RenewLease()
	done := make(chan testbed.Result)
	go func() { done <- w.Plugin("fence", node.Name, "--yes") }()
	for {
		select {
		case result := <-done:
			wantPlugin(t, result, 2, "is renewing its Lease")
			if node.HasTaint(corev1.TaintNodeOutOfService) {
				t.Error("a running node was tainted")
			}
			return
		case <-time.After(3 * time.Second):
			node.RenewLease()
		}
	}
}

func TestPluginFencesAZone(t *testing.T) {
	t.Parallel()
	w := bed.World(t, testbed.Options{Mode: testbed.Stock, Manual: true})
	zone := w.Name("lost") // No other world has nodes there.
	first, second := w.AddNode(testbed.NodeSpec{Name: "n1", Zone: zone}), w.AddNode(testbed.NodeSpec{Name: "n2", Zone: zone})
	second.Update(func(node *corev1.Node) { node.Spec.ProviderID = "example:///i-0123" })
	tainted := func(want bool) {
		t.Helper()
		for _, node := range []*testbed.Node{first, second} {
			if node.HasTaint(corev1.TaintNodeOutOfService) != want || strings.Contains(fmt.Sprint(node.Get().Annotations), "fenced-by") != want {
				t.Fatalf("want fenced=%v for %s: %v, %v", want, node.Name, node.Get().Spec.Taints, node.Get().Annotations)
			}
		}
	}

	first.Kill()
	wantPlugin(t, w.Plugin("fence", "--zone", zone, "--yes"), 2, second.Name+": it is Ready", "kubectl zonekeeper fence "+first.Name+"\n")
	second.Kill()
	wantPlugin(t, w.Plugin("fence", first.Name, second.Name, "--dry-run"), 0, "Would taint "+first.Name, "Would taint "+second.Name)
	tainted(false)

	cmd := w.Command("kubectl-zonekeeper", "fence", "--zone", zone, "--reason", "power cut")
	cmd.Stdin = strings.NewReader("yes\n")
	wantPlugin(t, w.Run(cmd), 0, second.Name+" (example:///i-0123)", "Are all 2 of these machines powered off", "2 nodes are fenced")
	tainted(true)

	user := "admin"
	if strings.HasPrefix(w.Plane.Version, "1.25.") { // Its API server does not say who calls.
		user = "kubeconfig user testbed"
	}
	wantPlugin(t, w.Plugin("unfence", "--zone", zone), 0, second.Name+" was fenced by "+user+" at ", "(power cut)")
	tainted(false)
}

func TestPluginUnfencesNoNodeWithAStaleMount(t *testing.T) {
	t.Parallel()
	w := bed.World(t, testbed.Options{})
	node := w.AddNodes("a1")[0]
	class := w.Class("disk", testbed.WaitForConsumer)
	w.Create(class, w.StatefulSet("db", 1, class))
	w.WaitRunning("db-0")
	w.AddNodes("a2")

	// The machine was only cut off, and comes back without its node plugin, which the taint has evicted.
	node.SetNodePlugin(false)
	node.Partition()
	node.MarkUnreachable()
	wantPlugin(t, w.Plugin("fence", node.Name, "--yes"), 0, "1 of 1 pods")
	if w.Cloud.TakeHarm() == nil {
		t.Error("the disk was not taken from a running pod, so it cannot have left a mount behind")
	}
	refused := func(why string) {
		t.Helper()
		w.Eventually("unfence refuses with "+why, func() error {
			result := w.Plugin("unfence", node.Name)
			wantPlugin(t, result, 2)
			if !strings.Contains(result.Stderr, why) {
				return fmt.Errorf("%s", result)
			}
			return nil
		})
	}
	refused("Boot the machine")
	node.PowerOn()
	refused("kubectl zonekeeper unfence " + node.Name + " --cordon")

	wantPlugin(t, w.Plugin("unfence", node.Name, "--cordon", "--timeout", "1s"), 2, "stays cordoned")
	if !node.Get().Spec.Unschedulable || node.HasTaint(corev1.TaintNodeOutOfService) {
		t.Fatalf("want a cordon in place of the taint: %+v", node.Get().Spec)
	}
	node.SetNodePlugin(true)
	wantPlugin(t, w.Plugin("unfence", node.Name), 0, "Uncordoned")
	if got := node.Get(); got.Spec.Unschedulable || len(got.Status.VolumesInUse) > 0 {
		t.Errorf("want a clean node that takes pods: %+v, %v", got.Spec, got.Status.VolumesInUse)
	}
}

func TestPluginUnfencesNoNodeBeforeKubernetesHasNoticedTheDetach(t *testing.T) {
	t.Parallel()
	w := newFailoverWorld(t, testbed.Options{Exclusive: true})
	w.runDatabase(1)
	w.dead.Kill()
	w.Must(w.Plane.ControllerManager.Signal(syscall.SIGSTOP))
	w.dead.Fence(noSchedule)
	w.Eventually("the pod and its VolumeAttachment have gone", func() error {
		if left := len(w.Pods()) + len(w.Attachments()); left > 0 {
			return fmt.Errorf("%d are left", left)
		}
		return nil
	})
	w.dead.PowerOn()

	wantPlugin(t, w.Plugin("unfence", w.dead.Name), 2, "has yet to notice")

	w.Must(w.Plane.ControllerManager.Signal(syscall.SIGCONT))
	w.waitMoved(1)
	w.Eventually("unfence takes the taint off", func() error {
		if result := w.Plugin("unfence", w.dead.Name); result.Code != 0 || w.dead.HasTaint(corev1.TaintNodeOutOfService) {
			return errors.New(result.String())
		}
		return nil
	})
}
