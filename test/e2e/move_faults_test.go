package e2e

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	admissionv1 "k8s.io/api/admission/v1"
	registrationv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/csi-zonekeeper/csi-zonekeeper/test/internal/movetest"
	"github.com/csi-zonekeeper/csi-zonekeeper/test/internal/simdriver"
	"github.com/csi-zonekeeper/csi-zonekeeper/test/internal/testbed"
)

// startedMove is a command whose output can be read while it runs.
type startedMove struct {
	*exec.Cmd
	t     *testing.T
	scene *movetest.Scene
	log   string
}

func startMoveCommand(t *testing.T, s *movetest.Scene, args ...string) startedMove {
	t.Helper()
	log, err := os.CreateTemp(s.Dir, "move")
	s.Must(err)
	cmd := s.Command("kubectl-zonekeeper", append([]string{"move", "--yes"}, args...)...)
	cmd.Stdout, cmd.Stderr = log, log
	s.Must(cmd.Start())
	s.Must(log.Close())
	return startedMove{cmd, t, s, log.Name()}
}

func (m startedMove) output() string {
	text, err := os.ReadFile(m.log)
	m.scene.Must(err)
	return string(text)
}

func (m startedMove) waitToSay(part string) {
	m.t.Helper()
	m.scene.Eventually("the command says "+part, func() error {
		if output := m.output(); !strings.Contains(output, part) {
			return errors.New(output)
		}
		return nil
	})
}

func (m startedMove) waitToExit(status int, parts ...string) {
	m.t.Helper()
	_ = m.Wait() // The status tells.
	if got := m.ProcessState.ExitCode(); got != status {
		m.t.Fatalf("want exit %d, got %d: %s", status, got, m.output())
	}
	moveSays(m.t, testbed.Result{Stdout: m.output()}, parts...)
}

// startUntilPodIsDown returns once the pod has stopped. The move gets no further than the detach until release is called.
func startUntilPodIsDown(t *testing.T, s *movetest.Scene, args ...string) (started startedMove, release func()) {
	t.Helper()
	release = sync.OnceFunc(s.Cloud.Hold(simdriver.Unpublish))
	t.Cleanup(release)
	started = startMoveCommand(t, s, args...)
	s.WaitCalls(simdriver.Unpublish, 1)
	return started, release
}

func TestMoveRefusesWhatCouldNotBeCreatedAgain(t *testing.T) {
	t.Parallel()
	s := moveScene(t)
	s.StartInA(1, s.Set("db", 1, "data"))
	pod, claim := s.GetPod("db-0"), s.GetClaim("data-db-0")
	s.Refuse(registrationv1.Create, []string{"persistentvolumeclaims"}, func(request *admissionv1.AdmissionRequest) string {
		if request.Name == claim.Name {
			return "this class is deprecated"
		}
		return ""
	})
	s.Kubectl("label", "namespace", s.Namespace, "pod-security.kubernetes.io/enforce=restricted")

	moveSays(t, s.Move(1, "db-0"), "this class is deprecated", "could not be created again", "violates PodSecurity")
	if s.GetPod(pod.Name).UID != pod.UID || s.GetClaim(claim.Name).ResourceVersion != claim.ResourceVersion {
		t.Error("the pod or its PVC was touched")
	}
	s.WaitClean(1)
}

// The rival is first to create the PVC, and asks for more than the disk has.
func TestMoveHandsThePVCBackThoughARivalCreatedItEmpty(t *testing.T) {
	t.Parallel()
	s := moveScene(t)
	s.Patch(s.Class, `{"allowVolumeExpansion": true}`)
	apply := func(size string) {
		file := filepath.Join(s.Dir, "pvc.yaml")
		s.Must(os.WriteFile(file, fmt.Appendf(nil, `apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: data}
spec: {storageClassName: %s, accessModes: [ReadWriteOnce], resources: {requests: {storage: %s}}}`, s.Class.Name, size), 0o600))
		if result := s.Kubectl("apply", "--server-side", "--field-manager=helm", "-f", file); result.Code != 0 {
			t.Fatal(result)
		}
	}
	managers := func() string {
		return s.Kubectl("get", "pvc/data", "--show-managed-fields", "-o",
			`jsonpath={range .metadata.managedFields[*]}{.manager} {.operation} {.fieldsV1.f:spec}{"\n"}{end}`).Stdout
	}
	apply("1Gi")
	s.StartInA(1, s.Deployment("web", appsv1.RecreateDeploymentStrategyType, "data"))
	data, before := s.Write("data"), managers()
	var raced atomic.Bool
	s.Refuse(registrationv1.Create, []string{"persistentvolumeclaims"}, func(request *admissionv1.AdmissionRequest) string {
		if request.Name == "data" && !*request.DryRun && raced.CompareAndSwap(false, true) {
			rival := s.Claim("data", s.Class)
			rival.Spec.Resources.Requests[corev1.ResourceStorage] = resource.MustParse("2Gi")
			if _, err := s.Client.CoreV1().PersistentVolumeClaims(s.Namespace).Create(t.Context(), rival, metav1.CreateOptions{}); err != nil {
				t.Errorf("the rival has lost: %v", err)
			}
		}
		return ""
	})

	t.Log(s.Move(0, "pvc/data").Stdout)
	s.Arrived(data)
	s.WaitAllRunning(1)
	sorted := func(lines string) []string { return slices.Sorted(strings.Lines(lines)) }
	if after := managers(); !raced.Load() || !slices.Equal(sorted(before), sorted(after)) {
		t.Errorf("the PVC's managers were\n%s\nand are\n%s", before, after)
	}
	apply("2Gi")
}

func TestMoveOutlastsCtrlCAndWaitsForAPausedOwner(t *testing.T) {
	t.Parallel()
	s := moveScene(t)
	owner := &corev1.ConfigMap{ObjectMeta: s.Meta("pg")}
	owner, err := s.Client.CoreV1().ConfigMaps(s.Namespace).Create(t.Context(), owner, metav1.CreateOptions{})
	s.Must(err)
	pod := s.Pod("pg-1", "data")
	pod.OwnerReferences = append(pod.OwnerReferences, *metav1.NewControllerRef(owner, corev1.SchemeGroupVersion.WithKind("ConfigMap")))
	s.StartInA(1, s.Claim("data", s.Class), pod.DeepCopy())
	data := s.Write("data")

	started, release := startUntilPodIsDown(t, s, "pg-1", "--allow=ConfigMap")
	s.Must(started.Process.Signal(os.Interrupt))
	started.waitToSay("press Ctrl-C once more")
	release()
	started.waitToSay("resume it now")
	s.Create(pod)
	started.waitToExit(0, "is complete")
	s.Arrived(data)
}

func TestMoveResumesAfterSIGTERMAndFindsItsZoneClosed(t *testing.T) {
	t.Parallel()
	s := moveScene(t)
	s.StartInA(1, s.Set("db", 1, "data"))
	data := s.Write("data-db-0")

	started, release := startUntilPodIsDown(t, s, "db-0")
	s.Must(started.Process.Signal(syscall.SIGTERM))
	started.waitToExit(2, "is unfinished")
	s.Kubectl("cordon", s.Node("b1").Name)
	release()
	moveSays(t, s.Move(1, "db-0"), "Carrying on", "cordoned", "Rolled back")
	s.Stayed(data)
	if !testbed.IsRunning(s.GetPod("db-0")) {
		t.Error("the pod does not run")
	}
	s.WaitClean(1)
}

func TestMoveEndsWhenItsNamespaceIsDeleted(t *testing.T) {
	t.Parallel()
	s := moveScene(t)
	s.StartInA(1, s.Set("db", 1, "data"))
	data := s.Write("data-db-0")[0]

	started, release := startUntilPodIsDown(t, s, "db-0")
	s.Kubectl("delete", "namespace", s.Namespace, "--wait=false")
	release()
	started.waitToExit(1, "Its data is kept on PV "+data.Claim.Spec.VolumeName)
	if disk, _ := s.Cloud.Disk(data.Disk.Handle); !slices.Contains(disk.Contents, data.Row) {
		t.Errorf("the disk has %q", disk.Contents)
	}
	volumes := s.Volumes()
	if len(volumes) != 1 || volumes[0].Spec.PersistentVolumeReclaimPolicy != corev1.PersistentVolumeReclaimRetain {
		t.Errorf("the PVs are %v", volumes)
	}
	moveSays(t, s.Move(0, "--from", s.A, "--rollback"), "No move is under way")
}
