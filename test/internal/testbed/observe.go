package testbed

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	healthv1 "google.golang.org/grpc/health/grpc_health_v1"
)

const requestTimeout = 20 * time.Second

// HealthAddress returns csi-zonekeeper's --health-endpoint.
func (c *Controller) HealthAddress() string { return c.health.Address() }

// HTTPAddress returns csi-zonekeeper's --http-endpoint.
func (c *Controller) HTTPAddress() string { return c.http.Address() }

// Health returns nil if one of csi-zonekeeper's gRPC health services is SERVING.
func (c *Controller) Health(service string) error {
	connection, err := grpc.NewClient(c.health.Address(), grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err != nil {
		return err
	}
	defer func() { _ = connection.Close() }()
	ctx, cancel := context.WithTimeout(c.w.ctx, requestTimeout)
	defer cancel()
	reply, err := healthv1.NewHealthClient(connection).Check(ctx, &healthv1.HealthCheckRequest{Service: service})
	if err == nil && reply.GetStatus() != healthv1.HealthCheckResponse_SERVING {
		return fmt.Errorf("service %q is %s", service, reply.GetStatus())
	}
	return err
}

// WaitHealthy waits until a health service is SERVING.
func (c *Controller) WaitHealthy(service string) {
	c.w.t.Helper()
	c.w.Eventually(fmt.Sprintf("health service %q", service), func() error {
		c.w.Must(c.Sidecar.Crashed())
		return c.Health(service)
	})
}

// Metrics scrapes csi-zonekeeper.
func (c *Controller) Metrics() Metrics {
	c.w.t.Helper()
	ctx, cancel := context.WithTimeout(c.w.ctx, requestTimeout)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+c.http.Address()+"/metrics", nil)
	c.w.Must(err)
	response, err := http.DefaultClient.Do(request)
	c.w.Must(err)
	defer func() { _ = response.Body.Close() }()
	body, err := io.ReadAll(response.Body)
	c.w.Must(err)
	if response.StatusCode != http.StatusOK {
		c.w.t.Fatalf("scrape metrics: %s: %s", response.Status, body)
	}
	return Metrics(body)
}

// Metrics is a scrape, in Prometheus' text format.
type Metrics string

// Sum adds up the series of a name that have all the given labels, each written as in `result="pinned"`.
func (m Metrics) Sum(name string, labels ...string) float64 {
	var sum float64
	for line := range strings.Lines(string(m)) {
		if !strings.HasPrefix(line, name+" ") && !strings.HasPrefix(line, name+"{") {
			continue
		}
		lacks := func(label string) bool {
			return !strings.Contains(line, "{"+label) && !strings.Contains(line, ","+label)
		}
		fields := strings.Fields(line)
		if value, err := strconv.ParseFloat(fields[len(fields)-1], 64); err == nil && !slices.ContainsFunc(labels, lacks) {
			sum += value
		}
	}
	return sum
}

// Dial connects to a Unix socket until the test ends.
func (w *World) Dial(socket string) *grpc.ClientConn {
	w.t.Helper()
	connection, err := grpc.NewClient("unix://"+socket, grpc.WithTransportCredentials(insecure.NewCredentials()))
	w.Must(err)
	w.t.Cleanup(func() { _ = connection.Close() })
	return connection
}

// Result is how a command ended.
type Result struct {
	Stdout, Stderr string
	Code           int
}

func (r Result) String() string { return fmt.Sprintf("exit %d\n%s%s", r.Code, r.Stdout, r.Stderr) }

// Command prepares kubectl, kubectl-zonekeeper, helm or another known tool to run as an administrator,
// with the world's namespace as its default.
func (w *World) Command(program string, args ...string) *exec.Cmd {
	w.t.Helper()
	path, err := w.bed.Tools.Path(w.ctx, program)
	w.Must(err)
	cmd := exec.CommandContext(w.ctx, path, args...)
	cmd.Env = append(os.Environ(), "KUBECONFIG="+w.Kubeconfig(), "KUBECACHEDIR="+filepath.Join(w.Dir, "kubectl-cache"))
	return cmd
}

// Shell runs a script in which both kubectl and kubectl zonekeeper work.
func (w *World) Shell(script string) Result {
	w.t.Helper()
	kubectl, plugin := w.Command("kubectl"), w.Command("kubectl-zonekeeper")
	cmd := exec.CommandContext(w.ctx, "sh", "-ec", script)
	cmd.Env = kubectl.Env
	cmd.Env = append(cmd.Env, "PATH="+filepath.Dir(plugin.Path)+":"+filepath.Dir(kubectl.Path)+":"+os.Getenv("PATH"))
	return w.Run(cmd)
}

// Kubectl runs kubectl.
func (w *World) Kubectl(args ...string) Result {
	w.t.Helper()
	return w.Run(w.Command("kubectl", args...))
}

// Plugin runs kubectl-zonekeeper.
func (w *World) Plugin(args ...string) Result {
	w.t.Helper()
	return w.Run(w.Command("kubectl-zonekeeper", args...))
}

// Run runs a command to its end. An exit code other than 0 does not end the test.
func (w *World) Run(cmd *exec.Cmd) Result {
	w.t.Helper()
	var stdout, stderr bytes.Buffer
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	if err := cmd.Run(); !errors.As(err, new(*exec.ExitError)) {
		w.Must(err)
	}
	return Result{Stdout: stdout.String(), Stderr: stderr.String(), Code: cmd.ProcessState.ExitCode()}
}

// Kubeconfig returns the path of an administrator's kubeconfig whose default namespace is the world's.
func (w *World) Kubeconfig() string { return filepath.Join(w.Dir, "kubeconfig") }
