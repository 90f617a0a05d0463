apiVersion: v2
name: csi-zonekeeper
description: Fast failover and PersistentVolume repair for CSI disk drivers whose controller cannot be edited
type: application
version: 0.1.0
# For gRPC probes.
kubeVersion: ">=1.24.0-0"
