package observe

import (
	"google.golang.org/grpc"
	"google.golang.org/grpc/health"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
)

// Link is something that the sidecar depends on. Each is a gRPC health service of that name.
type Link string

// The links.
const (
	Driver     Link = "driver"
	Kubernetes Link = "kubernetes"
	// Installed is up once the whole pod is seen to work, so that a broken install halts its rollout.
	Installed Link = "ready"
)

// Health serves grpc.health.v1. The service "" is liveness, and stays up when a link fails: a restart would mend
// nothing, and would take the CSI sidecars down with it.
type Health struct {
	server  *health.Server
	metrics *Metrics
}

// NewHealth returns a live Health with the given links down.
func NewHealth(metrics *Metrics, links ...Link) *Health {
	h := &Health{server: health.NewServer(), metrics: metrics}
	for _, link := range links {
		h.Set(link, false)
	}
	return h
}

// Set reports a link as working or not.
func (h *Health) Set(link Link, up bool) {
	status, value := healthpb.HealthCheckResponse_NOT_SERVING, 0.0
	if up {
		status, value = healthpb.HealthCheckResponse_SERVING, 1
	}
	h.server.SetServingStatus(string(link), status)
	if link != Installed {
		h.metrics.linkUp.WithLabelValues(string(link)).Set(value)
	}
}

// NewServer returns a gRPC server that offers health and nothing else.
func (h *Health) NewServer() *grpc.Server {
	server := grpc.NewServer()
	healthpb.RegisterHealthServer(server, h.server)
	return server
}
