{{- if and .Values.fenceOn (not .Values.failover) }}
{{- fail "fenceOn needs failover: turn failover on, or leave fenceOn empty" }}
{{- end }}
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "zonekeeper.metadata" . | nindent 2 }}
spec:
  replicas: {{ .Values.replicas }}
  strategy:
    {{- if le (int .Values.replicas) 1 }}
    # The only pod stays until the new one is Ready.
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
    {{- else }}
    # A surge would need one more node than there are replicas.
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
    {{- end }}
  selector:
    matchLabels: {{- include "zonekeeper.labels" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "zonekeeper.labels" . | nindent 8 }}
      {{- with .Values.podAnnotations }}
      annotations: {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ include "zonekeeper.name" . }}
      nodeSelector: {{- merge (dict) .Values.nodeSelector (dict "kubernetes.io/os" "linux") | toYaml | nindent 8 }}
      {{- range $key, $value := pick .Values "imagePullSecrets" "priorityClassName" "tolerations" }}
      {{- if $value }}
      {{- dict $key $value | toYaml | nindent 6 }}
      {{- end }}
      {{- end }}
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels: {{- include "zonekeeper.labels" . | nindent 18 }}
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: topology.kubernetes.io/zone
                labelSelector:
                  matchLabels: {{- include "zonekeeper.labels" . | nindent 20 }}
      containers:
        - name: csi-zonekeeper
          image: {{ required "set image to the one that you built and pushed" .Values.image | quote }}
          args:
            - --driver-name={{ required "set driverNames, for example with --set 'driverNames={pd.csi.storage.gke.io}'" (join "," .Values.driverNames) }}
            - --health-endpoint=:28471
            - --http-endpoint=:28472
            - --leader-election
            - --failover={{ .Values.failover }}
            {{- if not .Values.volumeRepair }}
            - --default-placement=off
            {{- end }}
            {{- with .Values.fenceOn }}
            - --fence-on={{ join "," . }}
            {{- end }}
            {{- with .Values.unresponsiveAfter }}
            - --unresponsive-after={{ . }}
            {{- end }}
            {{- if .Values.dryRun }}
            - --dry-run
            {{- end }}
            {{- range .Values.extraArgs }}
            - {{ quote . }}
            {{- end }}
          ports:
            - {name: zonekeeper-grpc, containerPort: 28471}
            - {name: zonekeeper-http, containerPort: 28472}
          livenessProbe:
            grpc: {port: 28471}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            grpc: {port: 28471, service: ready}
            timeoutSeconds: 5
          resources: {{- toYaml .Values.resources | nindent 12 }}
          terminationMessagePolicy: FallbackToLogsOnError
          # The image's own user is not root, and OpenShift picks another.
          securityContext:
            runAsNonRoot: true
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
