# Written by kubectl zonekeeper inject -o kustomize. It needs kustomize 5.7 or kubectl 1.34.
# Containers and flags are found by name, and a limit that is high enough already stays as it is.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
- rbac.yaml
patches:
- target:
    kind: Deployment
    name: csi-gce-pd-controller
  patch: |
    - op: add
      path: /spec/template/spec/containers/-
      value:
        name: csi-zonekeeper
        image: csi-zonekeeper:devel
        args:
        - --csi-address=/csi/csi.sock
        - --listen-address=/csi/zonekeeper.sock
        - --health-endpoint=:28929
        - --http-endpoint=:28930
        - --leader-election
        ports:
        - name: zonekeeper-grpc
          containerPort: 28929
          protocol: TCP
        - name: zonekeeper-http
          containerPort: 28930
          protocol: TCP
        resources:
          limits:
            memory: 512Mi
          requests:
            cpu: 10m
            memory: 64Mi
        volumeMounts:
        - name: socket-dir
          mountPath: /csi
        livenessProbe:
          grpc:
            port: 28929
            service: ""
          timeoutSeconds: 5
          periodSeconds: 10
          failureThreshold: 6
        readinessProbe:
          grpc:
            port: 28929
            service: ready
          timeoutSeconds: 5
          periodSeconds: 10
          failureThreshold: 3
        terminationMessagePolicy: FallbackToLogsOnError
        securityContext:
          capabilities:
            add:
            - CHOWN
            - DAC_OVERRIDE
            drop:
            - ALL
          runAsUser: 0
          runAsNonRoot: false
          readOnlyRootFilesystem: true
          allowPrivilegeEscalation: false
          seccompProfile:
            type: RuntimeDefault
    - op: add
      path: /spec/template/spec/containers/-
      value:
        args:
        - flag=value=zonekeeper-placeholder
        name: zonekeeper-placeholder
replacements:
- sourceValue: /csi/zonekeeper.sock
  targets:
  - select: {kind: Deployment, name: csi-gce-pd-controller}
    fieldPaths:
    - spec.template.spec.containers.[name=^(csi-attacher|csi-provisioner|csi-resizer|csi-snapshotter)$].args.[=^--?csi-address=]
    options: {delimiter: =, index: 1}
- sourceValue: --worker-threads
  targets:
  - select: {kind: Deployment, name: csi-gce-pd-controller}
    fieldPaths:
    - spec.template.spec.containers.[name=^(csi-attacher|zonekeeper-placeholder)$].args.[=^--?worker-threads(=|$)|zonekeeper-placeholder]
    options: {delimiter: =, index: 0, create: true}
- sourceValue: "500"
  targets:
  - select: {kind: Deployment, name: csi-gce-pd-controller}
    fieldPaths:
    - spec.template.spec.containers.[name=^(csi-attacher|zonekeeper-placeholder)$].args.[=^--?worker-threads=([1-4]?\d?\d|500)$|zonekeeper-placeholder]
    options: {delimiter: =, index: 1}
- sourceValue: --kube-api-burst
  targets:
  - select: {kind: Deployment, name: csi-gce-pd-controller}
    fieldPaths:
    - spec.template.spec.containers.[name=^(csi-attacher|zonekeeper-placeholder)$].args.[=^--?kube-api-burst(=|$)|zonekeeper-placeholder]
    options: {delimiter: =, index: 0, create: true}
- sourceValue: "400"
  targets:
  - select: {kind: Deployment, name: csi-gce-pd-controller}
    fieldPaths:
    - spec.template.spec.containers.[name=^(csi-attacher|zonekeeper-placeholder)$].args.[=^--?kube-api-burst=([1-3]?\d?\d|400)$|zonekeeper-placeholder]
    options: {delimiter: =, index: 1}
- sourceValue: --kube-api-qps
  targets:
  - select: {kind: Deployment, name: csi-gce-pd-controller}
    fieldPaths:
    - spec.template.spec.containers.[name=^(csi-attacher|zonekeeper-placeholder)$].args.[=^--?kube-api-qps(=|$)|zonekeeper-placeholder]
    options: {delimiter: =, index: 0, create: true}
- sourceValue: "200"
  targets:
  - select: {kind: Deployment, name: csi-gce-pd-controller}
    fieldPaths:
    - spec.template.spec.containers.[name=^(csi-attacher|zonekeeper-placeholder)$].args.[=^--?kube-api-qps=(1?\d?\d(\x2e\d+)?|200)$|zonekeeper-placeholder]
    options: {delimiter: =, index: 1}
- sourceValue: --backoff-max-duration-ms
  targets:
  - select: {kind: Deployment, name: csi-gce-pd-controller}
    fieldPaths:
    - spec.template.spec.containers.[name=^(gce-pd-driver|zonekeeper-placeholder)$].args.[=^--?backoff-max-duration-ms(=|$)|zonekeeper-placeholder]
    options: {delimiter: =, index: 0, create: true}
- sourceValue: "5000"
  targets:
  - select: {kind: Deployment, name: csi-gce-pd-controller}
    fieldPaths:
    - spec.template.spec.containers.[name=^(gce-pd-driver|zonekeeper-placeholder)$].args.[=^--?backoff-max-duration-ms=([5-9]\d{3}|[1-9]\d{4,})$|zonekeeper-placeholder]
    options: {delimiter: =, index: 1}
transformers:
- |
  apiVersion: builtin
  kind: PatchTransformer
  metadata:
    name: csi-gce-pd-controller
  patch: |
    apiVersion: apps/v1
    kind: Deployment
    metadata:
      name: csi-gce-pd-controller
    spec:
      template:
        spec:
          containers:
          - $patch: delete
            name: zonekeeper-placeholder
  target:
    kind: Deployment
    name: csi-gce-pd-controller
# The build fails until your kustomization names the image:
#   images: [{name: csi-zonekeeper, newName: example.com/csi-zonekeeper, newTag: v1}]
components:
- ../require-image
