{{- define "container"}}
          volumeMounts: [{name: socket-dir, mountPath: /csi}]
          securityContext: {allowPrivilegeEscalation: false, readOnlyRootFilesystem: true}
{{- end -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{.Spec.Namespace}}
  namespace: {{.Spec.Namespace}}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: controller
  namespace: {{.Spec.Namespace}}
spec:
  replicas: {{or (len .Spec.ControllerNodes) 1}}
  {{- if gt (len .Spec.ControllerNodes) 1}}
  strategy: {rollingUpdate: {maxUnavailable: 1}}
  {{- end}}
  selector:
    matchLabels: {app: controller}
  template:
    metadata:
      labels: {app: controller}
    spec:
      serviceAccountName: {{.Spec.Namespace}}
      {{- if .Spec.HostNetwork}}
      hostNetwork: true
      {{- end}}
      {{- if not .Spec.ImageUser}}
      securityContext: {runAsNonRoot: true, runAsUser: 1000, runAsGroup: 1000, fsGroup: 1000}
      {{- end}}
      {{- with .Spec.ControllerNodes}}
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchExpressions: [{key: kubernetes.io/hostname, operator: In, values: [{{range .}}{{.}}, {{end}}]}]
        {{- if gt (len .) 1}}
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - {topologyKey: kubernetes.io/hostname, labelSelector: {matchLabels: {app: controller}}}
        {{- end}}
      {{- end}}
      containers:
        - name: driver
          image: {{call .Image "guest" .Spec.ImageUser}}
          args: [--role=controller, "--endpoint=unix:///csi/csi.sock", "--cloud={{.Cloud}}"]
          {{- template "container"}}
        - name: csi-provisioner
          image: {{call .Image "csi-provisioner" .Spec.ImageUser}}
          args: [--csi-address=/csi/csi.sock, --leader-election]
          {{- template "container"}}
        - name: csi-attacher
          image: {{call .Image "csi-attacher" .Spec.ImageUser}}
          args: [--csi-address=/csi/csi.sock, --leader-election]
          {{- template "container"}}
        {{- if .Spec.Snapshots}}
        - name: csi-snapshotter
          image: {{call .Image "csi-snapshotter" .Spec.ImageUser}}
          args: [--csi-address=/csi/csi.sock, --leader-election]
          {{- template "container"}}
        {{- end}}
      volumes:
        - {name: socket-dir, emptyDir: {}}
