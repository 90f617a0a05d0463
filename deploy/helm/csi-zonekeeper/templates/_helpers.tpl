{{- define "zonekeeper.name" -}}
{{- ternary .Release.Name (print .Release.Name "-zonekeeper") (contains "zonekeeper" .Release.Name) | trunc 63 | trimSuffix "-" -}}
{{- end -}}

{{- define "zonekeeper.labels" -}}
app.kubernetes.io/name: csi-zonekeeper
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{- define "zonekeeper.metadata" -}}
name: {{ include "zonekeeper.name" . }}
namespace: {{ .Release.Namespace | quote }}
labels: {{- include "zonekeeper.labels" . | nindent 2 }}
{{- end -}}
