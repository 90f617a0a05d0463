# For the Prometheus Operator. Finds the sidecar in any pod, injected or standalone, by the name of its port.
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: csi-zonekeeper
spec:
  namespaceSelector: {any: true}
  selector: {}
  podMetricsEndpoints:
    - port: zonekeeper-http
      # The alerts take a job to be the replicas that share one leader, so name it after their workload.
      relabelings:
        - sourceLabels: [__meta_kubernetes_namespace, __meta_kubernetes_pod_controller_name]
          separator: /
          targetLabel: job
        - sourceLabels: [__meta_kubernetes_pod_controller_kind, job]
          regex: ReplicaSet;(.+)-[^-]+
          targetLabel: job
