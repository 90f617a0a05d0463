package e2e

import (
	"errors"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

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
			w.Create(class, w.StatefulSet("db", 2, class), w.Claim("web", class), w.Deployment("web", appsv1.RecreateDeploymentStrategyType, "web"), w.Pod("diskless"))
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
