apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "zonekeeper.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  {{- if semverCompare ">=1.27.0-0" .Capabilities.KubeVersion.Version }}
  unhealthyPodEvictionPolicy: AlwaysAllow
  {{- end }}
  selector:
    matchLabels: {{- include "zonekeeper.labels" . | nindent 6 }}
