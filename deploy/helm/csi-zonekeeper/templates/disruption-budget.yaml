apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "zonekeeper.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "zonekeeper.labels" . | nindent 6 }}
