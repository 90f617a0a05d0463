package e2e

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/csi-zonekeeper/csi-zonekeeper/test/internal/proc"
	"github.com/csi-zonekeeper/csi-zonekeeper/test/internal/testbed"
)

const (
	installManifest = "testdata/install/controller.yaml"
	installChart    = "../../deploy/helm/csi-zonekeeper"
	installEnforce  = "pod-security.kubernetes.io/enforce"
)

func installOK(t *testing.T, r testbed.Result) string {
	t.Helper()
	if r.Code != 0 {
		t.Fatal(r)
	}
	return r.Stdout
}

func installShell(t *testing.T, w *testbed.World, format string, args ...any) string {
	t.Helper()
	return installOK(t, w.Shell(fmt.Sprintf(format, args...)))
}

func installTemplate(t *testing.T, w *testbed.World, name string) corev1.PodTemplateSpec {
	t.Helper()
	var deployment appsv1.Deployment
	w.Must(json.Unmarshal([]byte(installOK(t, w.Kubectl("get", "deployment", name, "-o", "json"))), &deployment))
	return deployment.Spec.Template
}

// installPod runs the containers of a pod template as processes. Its one volume is the world's directory.
type installPod struct {
	t    *testing.T
	w    *testbed.World
	spec corev1.PodSpec
	// addresses has a loopback address for each port that a container listens on.
	addresses map[string]string
}

func newInstallPod(t *testing.T, w *testbed.World, deployment string) *installPod {
	t.Helper()
	return &installPod{t: t, w: w, spec: installTemplate(t, w, deployment).Spec, addresses: map[string]string{}}
}

// onHost translates an argument as the pod's environment, mounts and network would.
func (p *installPod) onHost(c corev1.Container, arg string) string {
	for _, v := range c.Env {
		arg = strings.ReplaceAll(arg, "$("+v.Name+")", v.Value)
	}
	for _, m := range c.VolumeMounts {
		arg = strings.Replace(arg, m.MountPath+"/", p.w.Dir+"/", 1)
	}
	if flag, port, ok := strings.Cut(arg, "=:"); ok {
		reserved, err := proc.ReservePort()
		p.w.Must(err)
		p.t.Cleanup(reserved.Release)
		p.addresses[port] = reserved.Address()
		return flag + "=" + reserved.Address()
	}
	return arg
}

// start runs the program that a container is named after, and waits for the container's probes to pass.
func (p *installPod) start(name string, more ...string) {
	p.t.Helper()
	for _, c := range p.spec.Containers {
		if c.Name != name {
			continue
		}
		for _, arg := range c.Args {
			more = append(more, p.onHost(c, arg))
		}
		p.w.Must(p.w.NewProcess(name, name, more...).Start())
		for _, probe := range []*corev1.Probe{c.LivenessProbe, c.ReadinessProbe} {
			if probe != nil {
				p.awaitProbe(probe.GRPC)
			}
		}
		return
	}
	p.t.Fatalf("the pod has no container %s", name)
}

func (p *installPod) awaitProbe(probe *corev1.GRPCAction) {
	p.t.Helper()
	conn, err := grpc.NewClient(p.addresses[strconv.Itoa(int(probe.Port))], grpc.WithTransportCredentials(insecure.NewCredentials()))
	p.w.Must(err)
	defer func() { p.w.Must(conn.Close()) }()
	p.w.Eventually(fmt.Sprintf("the probe of %q", *probe.Service), func() error {
		reply, err := healthpb.NewHealthClient(conn).Check(p.t.Context(), &healthpb.HealthCheckRequest{Service: *probe.Service})
		if reply.GetStatus() != healthpb.HealthCheckResponse_SERVING {
			return fmt.Errorf("%s: %w", reply.GetStatus(), err)
		}
		return nil
	})
}

// startSidecar gives it the rights of the pod's service account, and no others.
func (p *installPod) startSidecar() {
	p.t.Helper()
	p.start("csi-zonekeeper", "--kubeconfig="+p.w.KubeconfigFor(p.w.Namespace, p.spec.ServiceAccountName), "--leader-election-namespace="+p.w.Namespace)
}

// installFailOver shows the sidecar at work: Kubernetes alone does nothing about a NoSchedule taint.
func installFailOver(w *testbed.World, pod string) {
	dead := w.Node(w.WaitRunning(pod).Spec.NodeName)
	dead.Kill()
	dead.Fence(corev1.TaintEffectNoSchedule)
	w.WaitEvent(dead.Name, "FailoverComplete")
	w.WaitRunning(pod)
}

func TestInstallInjectRunAndUninject(t *testing.T) {
	t.Parallel()
	w := bed.World(t, testbed.Options{Manual: true})
	w.AddNodes("a1", "b1", "b2")
	installOK(t, w.Kubectl("apply", "-f", installManifest))
	original := installTemplate(t, w, "disk-controller")

	const live = "kubectl get deployment disk-controller -o yaml | kubectl zonekeeper %s -f - | kubectl apply -f -"
	installShell(t, w, live, "inject --rbac --sidecar-arg=--default-placement=pin")
	injected := installTemplate(t, w, "disk-controller")
	installShell(t, w, live, "inject --rbac")
	if diff := cmp.Diff(injected, installTemplate(t, w, "disk-controller")); diff != "" {
		t.Errorf("a second inject changed the pod:\n%s", diff)
	}

	pod := newInstallPod(t, w, "disk-controller")
	driver := w.Cloud.NewServer(filepath.Join(w.Dir, "socket"))
	w.Must(driver.Start())
	t.Cleanup(driver.Kill)
	pod.startSidecar()
	pod.start("csi-provisioner", "--kubeconfig="+w.Plane.Kubeconfig)
	pod.start("csi-attacher", "--kubeconfig="+w.Plane.Kubeconfig)

	class := w.Class("disk", testbed.Immediate)
	set := w.StatefulSet("db", 1, class)
	set.Spec.Template.Spec.NodeSelector = testbed.InZone("zone-b")
	w.Create(class, set)
	w.WaitEvent("data-db-0", "ZonePinned", "zone-b")
	installFailOver(w, "db-0")

	installShell(t, w, live, "uninject")
	if diff := cmp.Diff(original, installTemplate(t, w, "disk-controller")); diff != "" {
		t.Errorf("uninject left the pod changed:\n%s", diff)
	}
}

func TestInstallServerAcceptsWhatWeShip(t *testing.T) {
	t.Parallel()
	w := bed.World(t, testbed.Options{Manual: true})
	const accept = " | kubectl create --dry-run=server --validate=strict -o name -f -"
	for _, source := range []string{
		"cat %s",
		`sed 's/$/\r/' %s`,
		`sed 's/serviceAccountName.*/&\n      hostNetwork: true/; /runAs/d' %s`,
		"kubectl create --dry-run=client -o json -f %s",
	} {
		created := installShell(t, w, source+" | kubectl zonekeeper inject -f - --rbac -n %s --sidecar-arg=--fence-on=cloud-shutdown"+accept, installManifest, w.Namespace)
		if got := strings.Count(created, "\n"); got != 10 {
			t.Errorf("%s: the server took %d objects, want the 2 of the file and 4 roles with their bindings:\n%s", source, got, created)
		}
	}
	installShell(t, w, "cat ../../deploy/examples/storageclasses.yaml"+accept)

	installShell(t, w, "kubectl zonekeeper inject -f %s | kubectl apply -f - && kubectl label namespace %s %s=restricted", installManifest, w.Namespace, installEnforce)
	pod := &corev1.Pod{ObjectMeta: w.Meta("restricted"), Spec: installTemplate(t, w, "disk-controller").Spec}
	if _, err := w.Client.CoreV1().Pods(w.Namespace).Create(t.Context(), pod, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}}); err != nil {
		t.Errorf("the sidecar makes a restricted pod less so: %v", err)
	}
}

func TestInstallChart(t *testing.T) {
	t.Parallel()
	w := bed.World(t, testbed.Options{Mode: testbed.Stock})
	w.AddNodes("a1", "a2", "a3")
	values := fmt.Sprintf("--set=image=example.com/csi-zonekeeper,driverNames={%s},nodeSelector.%s=%s", w.Driver, testbed.WorldLabel, w.Namespace)
	installOK(t, w.Run(w.Command("helm", "lint", "--strict", installChart, values)))
	if r := w.Run(w.Command("helm", "template", installChart, "--set=image=x")); r.Code == 0 || !strings.Contains(r.Stderr, "set driverNames") {
		t.Errorf("without a driver's name: %s", r)
	}

	installOK(t, w.Kubectl("label", "namespace", w.Namespace, installEnforce+"=restricted"))
	installOK(t, w.Run(w.Command("helm", "install", "zonekeeper", installChart, values)))
	if pods := w.WaitAllRunning(2); pods[0].Spec.NodeName == pods[1].Spec.NodeName {
		t.Errorf("both replicas are on %s", pods[0].Spec.NodeName)
	}
	installOK(t, w.Kubectl("label", "namespace", w.Namespace, installEnforce+"-"))

	newInstallPod(t, w, "zonekeeper").startSidecar()
	class := w.Class("disk", testbed.WaitForConsumer)
	w.Create(class, w.StatefulSet("db", 1, class))
	installFailOver(w, "db-0")

	installOK(t, w.Run(w.Command("helm", "uninstall", "zonekeeper")))
	if left := installOK(t, w.Kubectl("get", "clusterroles,clusterrolebindings", "-o", "name")); strings.Contains(left, ":"+w.Namespace+":") {
		t.Errorf("roles are left after uninstall:\n%s", left)
	}
}

func TestInstallPostRenderer(t *testing.T) {
	t.Parallel()
	w := bed.World(t, testbed.Options{Manual: true})
	chart := t.TempDir()
	w.Must(os.CopyFS(filepath.Join(chart, "templates"), os.DirFS(filepath.Dir(installManifest))))
	w.Must(os.WriteFile(filepath.Join(chart, "Chart.yaml"), []byte("{apiVersion: v2, name: driver, version: 1.0.0}"), 0o600))
	helm, err := bed.Tools.Path(t.Context(), "helm")
	w.Must(err)
	installShell(t, w, "HELM_PLUGINS=%s/deploy/helm %s install driver %s --post-renderer zonekeeper "+
		"--post-renderer-args=--image=example.com/ours --post-renderer-args=--rbac --post-renderer-args=--namespace=%s", bed.Tools.Root, helm, chart, w.Namespace)
	if containers := installTemplate(t, w, "disk-controller").Spec.Containers; containers[len(containers)-1].Image != "example.com/ours" {
		t.Errorf("the release has no sidecar: %+v", containers)
	}
	installOK(t, w.Kubectl("auth", "can-i", "delete", "volumeattachments", "--as=system:serviceaccount:"+w.Namespace+":disk-controller"))
}
