package simdriver

import (
	"context"
	"errors"
	"io/fs"
	"net"
	"os"
	"sync"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/types/known/wrapperspb"
)

// Server is one driver process, serving a Cloud on a Unix socket.
type Server struct {
	Socket string
	// Machine, if set before Start, adds as much of that machine's node service as csi-sanity needs.
	Machine string

	cloud  *Cloud
	mu     sync.Mutex
	server *grpc.Server
}

// NewServer returns a server that has not been started.
func (c *Cloud) NewServer(socket string) *Server { return &Server{Socket: socket, cloud: c} }

// Start listens on the socket, unless the server runs already.
func (s *Server) Start() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.server != nil {
		return nil
	}
	if err := os.Remove(s.Socket); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: s.Socket})
	if err != nil {
		return err
	}
	listener.SetUnlinkOnClose(false) // a killed process leaves its socket behind

	// The interceptor holds the cloud's lock while a handler runs.
	server := grpc.NewServer(grpc.UnaryInterceptor(s.cloud.intercept))
	csi.RegisterIdentityServer(server, identity{config: s.cloud.Config})
	csi.RegisterControllerServer(server, controller{cloud: s.cloud})
	if s.Machine != "" {
		csi.RegisterNodeServer(server, node{cloud: s.cloud, machine: s.Machine})
	}
	go func() { _ = server.Serve(listener) }() // ends with Kill
	s.server = server
	return nil
}

// Kill drops every connection. Work that the cloud has begun goes on.
func (s *Server) Kill() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.server != nil {
		s.server.Stop()
		s.server = nil
	}
}

type identity struct {
	csi.UnimplementedIdentityServer
	config Config
}

func (i identity) GetPluginInfo(context.Context, *csi.GetPluginInfoRequest) (*csi.GetPluginInfoResponse, error) {
	return &csi.GetPluginInfoResponse{Name: i.config.Name, VendorVersion: "1.0.0"}, nil
}

func (identity) Probe(context.Context, *csi.ProbeRequest) (*csi.ProbeResponse, error) {
	return &csi.ProbeResponse{Ready: wrapperspb.Bool(true)}, nil
}

func (i identity) GetPluginCapabilities(context.Context, *csi.GetPluginCapabilitiesRequest) (*csi.GetPluginCapabilitiesResponse, error) {
	services := []csi.PluginCapability_Service_Type{csi.PluginCapability_Service_CONTROLLER_SERVICE}
	if !i.config.NoTopology {
		services = append(services, csi.PluginCapability_Service_VOLUME_ACCESSIBILITY_CONSTRAINTS)
	}
	reply := &csi.GetPluginCapabilitiesResponse{}
	for _, service := range services {
		reply.Capabilities = append(reply.Capabilities, &csi.PluginCapability{
			Type: &csi.PluginCapability_Service_{Service: &csi.PluginCapability_Service{Type: service}},
		})
	}
	return reply, nil
}

type node struct {
	csi.UnimplementedNodeServer
	cloud   *Cloud
	machine string
}

func (n node) NodeGetInfo(context.Context, *csi.NodeGetInfoRequest) (*csi.NodeGetInfoResponse, error) {
	topology := &csi.Topology{Segments: map[string]string{n.cloud.Config.ZoneKey: n.cloud.machines[n.machine]}}
	return &csi.NodeGetInfoResponse{NodeId: n.machine, AccessibleTopology: topology}, nil
}

func (node) NodeGetCapabilities(context.Context, *csi.NodeGetCapabilitiesRequest) (*csi.NodeGetCapabilitiesResponse, error) {
	return &csi.NodeGetCapabilitiesResponse{}, nil
}

func (node) NodeUnpublishVolume(context.Context, *csi.NodeUnpublishVolumeRequest) (*csi.NodeUnpublishVolumeResponse, error) {
	return &csi.NodeUnpublishVolumeResponse{}, nil
}
