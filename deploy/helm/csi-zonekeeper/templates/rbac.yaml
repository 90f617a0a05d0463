apiVersion: v1
kind: ServiceAccount
metadata: {{- include "zonekeeper.metadata" . | nindent 2 }}
{{- $account := include "zonekeeper.name" . }}
{{- $wanted := dict "leader-election" true "placement" .Values.volumeRepair "failover" .Values.failover "fencing" (has "cloud-shutdown" .Values.fenceOn) "unattended" (has "unresponsive" .Values.fenceOn) }}
{{- range $file, $on := $wanted }}
{{- if $on }}
{{- $role := $.Files.Get (printf "rbac/%s.yaml" $file) | required "the chart's rbac folder is a symbolic link to deploy/rbac, which this copy has lost: use the chart from a release archive" | fromYaml }}
{{- $name := printf "%s:%s:%s" $role.metadata.name $.Release.Namespace $account }}
{{- $metadata := dict "name" $name "labels" (include "zonekeeper.labels" $ | fromYaml) }}
{{- if eq $role.kind "Role" }}
{{- $_ := set $metadata "namespace" $.Release.Namespace }}
{{- end }}
---
{{ set $role "metadata" $metadata | toYaml }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $role.kind }}Binding
metadata: {{- toYaml $metadata | nindent 2 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ $role.kind }}
  name: {{ $name }}
subjects:
  - kind: ServiceAccount
    name: {{ $account }}
    namespace: {{ $.Release.Namespace | quote }}
{{- end }}
{{- end }}
