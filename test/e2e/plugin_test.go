package e2e

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"

	"github.com/csi-zonekeeper/csi-zonekeeper/test/internal/testbed"
)

type pluginFinding struct {
	ID, Severity string
	Pods         []string
	Fixes        [][]pluginStep
}

type pluginStep struct{ Text, Command, NodeLabels string }

// pluginFindings runs explain or check.
func pluginFindings(w *testbed.World, args ...string) ([]pluginFinding, testbed.Result) {
	result := w.Plugin(append(args, "-o", "json")...)
	var answer struct{ Findings []pluginFinding }
	if result.Stdout != "" {
		w.Must(json.Unmarshal([]byte(result.Stdout), &answer))
	}
	return answer.Findings, result
}

// pluginExplains waits until explain gives exactly these findings, and returns them.
func pluginExplains(w *testbed.World, target string, ids ...string) []pluginFinding {
	var findings []pluginFinding
	w.Eventually(fmt.Sprint("explain ", target, " gives ", ids), func() error {
		var result testbed.Result
		findings, result = pluginFindings(w, "explain", target)
		if result.Code != min(len(ids), 1) || !slices.EqualFunc(findings, ids, func(f pluginFinding, id string) bool { return f.ID == id }) {
			return fmt.Errorf("%s", result)
		}
		return nil
	})
	return findings
}

// pluginApplies pastes the commands of a fix into a shell, after the given lines.
func pluginApplies(w *testbed.World, fix []pluginStep, script ...string) {
	for _, step := range fix {
		script = append(script, step.Command)
	}
	if result := w.Shell("set -e\n" + strings.Join(script, "\n")); result.Code != 0 {
		w.Must(fmt.Errorf("%q: %s", script, result))
	}
}

func TestPluginFixesStaticVolumes(t *testing.T) {
	t.Parallel()
	w := bed.World(t, testbed.Options{Mode: testbed.Stock})
	b1 := w.AddNodes("a1", "b1")[1]
	b1.Update(func(node *corev1.Node) { node.Spec.Unschedulable = true })
	w.Cloud.AddDisk("disk-1", b1.Zone)
	w.Cloud.AddDisk("disk-2", b1.Zone)
	bare, bareClaim := w.StaticVolume("bare", nil, "disk-1")
	beta, betaClaim := w.StaticVolume("beta", nil, "disk-2")
	beta.Spec.NodeAffinity = &corev1.VolumeNodeAffinity{Required: &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{{
		MatchExpressions: []corev1.NodeSelectorRequirement{{Key: corev1.LabelFailureDomainBetaZone, Operator: corev1.NodeSelectorOpIn, Values: []string{b1.Zone}}},
	}}}}
	w.Create(bare, bareClaim, beta, betaClaim, w.Deployment("bare", appsv1.RecreateDeploymentStrategyType, "bare"), w.Pod("beta", "beta"))

	noAffinity := pluginExplains(w, "deploy/bare", "pv-no-affinity")[0]
	if result := w.Shell(noAffinity.Fixes[0][1].Command); result.Code == 0 {
		t.Errorf("the affinity was set with no zone given: %s", result)
	}
	blockers := pluginExplains(w, "beta", "pv-affinity-outdated", "no-eligible-node")
	if strings.HasPrefix(w.Plane.Version, "1.25.") { // The key cannot be renamed there.
		b1.Update(func(node *corev1.Node) { node.Labels[corev1.LabelFailureDomainBetaZone] = b1.Zone })
		blockers = blockers[1:]
	}
	for _, finding := range blockers {
		pluginApplies(w, finding.Fixes[0])
	}
	pluginApplies(w, noAffinity.Fixes[0], "ZONE="+b1.Zone)

	w.WaitAllRunning(2)
	pluginExplains(w, "deploy/bare")
}

func TestPluginFixesTemplates(t *testing.T) {
	t.Parallel()
	w := bed.World(t, testbed.Options{Mode: testbed.Stock})
	nodes := w.AddNodes("a1", "a2")
	class := w.Class("disk", testbed.WaitForConsumer)
	w.Create(class, w.Claim("web", class), w.Deployment("web", appsv1.RollingUpdateDeploymentStrategyType, "web"))
	first := w.Node(w.WaitAllRunning(1)[0].Spec.NodeName)

	// A rollout whose new pod gets the other node.
	first.Taint("dedicated=db", corev1.TaintEffectNoSchedule)
	pluginApplies(w, nil, "kubectl rollout restart deploy/web")
	pluginApplies(w, pluginExplains(w, "deploy/web", "disk-in-use")[0].Fixes[0])
	if pod := w.WaitAllRunning(1)[0]; pod.Spec.NodeName == first.Name {
		t.Errorf("the old pod %s still runs", pod.Name)
	}

	nodes[1-slices.Index(nodes, first)].Taint("dedicated=db", corev1.TaintEffectNoSchedule)
	named := w.StatefulSet("named", 1, class)
	named.Spec.Template.Spec.NodeName = first.Name
	w.Create(named)
	pluginApplies(w, pluginExplains(w, "sts/named", "node-name-unbound-claim")[0].Fixes[0])
	pluginApplies(w, pluginExplains(w, "sts/named", "no-eligible-node")[0].Fixes[0])
	w.WaitRunning("named-0")
}

func TestPluginSendsReadersToTheNodeOfTheirDatabase(t *testing.T) {
	t.Parallel()
	w := bed.World(t, testbed.Options{Mode: testbed.Stock})
	home := w.AddNodes("a1")[0]
	class := w.Class("disk", testbed.WaitForConsumer)
	w.Create(class, w.StatefulSet("db", 1, class))
	db := w.WaitRunning("db-0")
	w.AddNodes("a2")
	home.Update(func(node *corev1.Node) { node.Spec.Unschedulable = true })
	job := &batchv1.Job{ObjectMeta: w.Meta("backup")}
	job.Spec.Template.Spec = w.Pod("backup", "data-db-0").Spec
	job.Spec.Template.Spec.RestartPolicy = corev1.RestartPolicyNever
	w.Create(job, w.Pod("debug", "data-db-0"))
	w.Eventually("both readers are on the other node", func() error {
		if pods := w.Pods(); len(pods) != 3 || slices.ContainsFunc(pods, func(p corev1.Pod) bool { return p.Spec.NodeName == "" }) {
			return fmt.Errorf("not yet, among %d pods", len(pods))
		}
		return nil
	})

	for _, pod := range w.Pods() {
		if pod.UID != db.UID {
			pluginApplies(w, pluginExplains(w, pod.Name, "disk-in-use")[0].Fixes[0])
		}
	}

	w.WaitAllRunning(3)
	if w.GetPod("db-0").UID != db.UID {
		t.Error("the database was restarted")
	}
}

func TestPluginFreesPodsThatAFenceLeaves(t *testing.T) {
	t.Parallel()
	w := bed.World(t, testbed.Options{})
	dead := w.AddNodes("a1")[0]
	class := w.Class("disk", testbed.WaitForConsumer)
	tolerant, held := w.StatefulSet("tolerant", 1, class), w.StatefulSet("held", 1, class)
	tolerant.Spec.Template.Spec.Tolerations = []corev1.Toleration{{Operator: corev1.TolerationOpExists}}
	w.Create(class, tolerant, held)
	w.WaitAllRunning(2)
	w.Patch(w.GetPod("held-0"), `{"metadata":{"finalizers":["example.com/backup"]}}`)
	w.AddNodes("a2")
	dead.Kill()

	if result := w.Plugin("fence", dead.Name, "--yes"); result.Code != 1 || !strings.Contains(result.Stdout, "0 of 2 pods with disks run again") {
		t.Errorf("fence: %s", result)
	}
	if result := w.Plugin("unfence", dead.Name); result.Code != 2 || !strings.Contains(result.Stderr, "tolerant-0") || !dead.HasTaint(corev1.TaintNodeOutOfService) {
		t.Errorf("unfence with an attachment left: %s", result)
	}
	pluginApplies(w, pluginExplains(w, "tolerant-0", "pod-tolerates-fence")[0].Fixes[0])
	pluginApplies(w, pluginExplains(w, "held-0", "pod-finalizer")[0].Fixes[1])

	for _, pod := range w.WaitAllRunning(2) {
		if pod.Spec.NodeName == dead.Name {
			t.Errorf("%s is still on the dead node", pod.Name)
		}
	}
}

func TestPluginReadsWhatKubectlSavesAndWhatRightsAllow(t *testing.T) {
	t.Parallel()
	w := bed.World(t, testbed.Options{})
	w.AddNodes("a1", "a2")
	class := w.Class("disk", testbed.Immediate, "zonekeeper/placement=pin")
	w.Create(class, w.Claim("unused", class), w.StatefulSet("db", 1, class))
	w.WaitRunning("db-0")
	pluginExplains(w, "pvc/unused", "claim-held")

	// The command of the first release, whose dumps must still be read.
	const dump = "kubectl get nodes,csinodes,csidrivers,sc,pv,pvc,volumeattachments,pods,deploy,sts,leases,ns -A -o "
	for _, source := range []string{"kubectl zonekeeper explain db-0", dump + "yaml | kubectl zonekeeper explain db-0 -f -", dump + "json | kubectl zonekeeper explain db-0 -f -"} {
		if result := w.Shell(source + " -n " + w.Namespace); result.Code != 0 || strings.Contains(result.Stdout, "RISK") {
			t.Errorf("%s: %s", source, result)
		}
	}
	// Other worlds' nodes and classes have findings of their own.
	findings, result := pluginFindings(w, "check")
	if result.Code == 2 || slices.ContainsFunc(findings, func(f pluginFinding) bool { return len(f.Pods) > 0 }) {
		t.Errorf("check of a healthy namespace: %s", result)
	}

	w.Create(
		&rbacv1.Role{ObjectMeta: w.Meta("view"), Rules: []rbacv1.PolicyRule{{APIGroups: []string{""}, Resources: []string{"pods"}, Verbs: []string{"list"}}}},
		&rbacv1.RoleBinding{ObjectMeta: w.Meta("view"), RoleRef: rbacv1.RoleRef{Kind: "Role", Name: "view"}, Subjects: []rbacv1.Subject{{Kind: "User", Name: "tenant"}}},
	)
	w.Eventually("a tenant is told what was not checked", func() error {
		if result := w.Plugin("explain", "db-0", "--as", "tenant"); result.Code != 2 || !strings.Contains(result.Stdout, "you may not list nodes") {
			return fmt.Errorf("%s", result)
		}
		return nil
	})
}
