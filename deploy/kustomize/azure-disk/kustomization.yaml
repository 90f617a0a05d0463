# Written by kubectl zonekeeper inject -o kustomize. It needs kustomize 5.7 or kubectl 1.34.
# Containers and flags are found by name, and a limit that is high enough already stays as it is.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
- rbac.yaml
patches:
- target:
    kind: Deployment
    name: csi-azuredisk-controller
  patch: |
    - op: add
      path: /spec/template/spec/containers/-
      value:
        name: csi-zonekeeper
        image: csi-zonekeeper:devel
        args:
        - --csi-address=/csi/csi.sock
        - --listen-address=/csi/zonekeeper.sock
        - --health-endpoint=:29461
        - --http-endpoint=:29462
        - --leader-election
        ports:
        - name: zonekeeper-grpc
          containerPort: 29461
          protocol: TCP
        - name: zonekeeper-http
          containerPort: 29462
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
            port: 29461
            service: ""
          timeoutSeconds: 5
          periodSeconds: 10
          failureThreshold: 6
        readinessProbe:
          grpc:
            port: 29461
            service: ready
          timeoutSeconds: 5
          periodSeconds: 10
          failureThreshold: 3
        terminationMessagePolicy: FallbackToLogsOnError
        securityContext:
          capabilities:
            drop:
            - ALL
          runAsUser: 0
          runAsNonRoot: false
          readOnlyRootFilesystem: true
          allowPrivilegeEscalation: false
          seccompProfile:
            type: RuntimeDefault
replacements:
- sourceValue: /csi/zonekeeper.sock
  targets:
  - select: {kind: Deployment, name: csi-azuredisk-controller}
    fieldPaths:
    - spec.template.spec.containers.[name=^(csi-attacher|csi-provisioner|csi-resizer|csi-snapshotter)$].args.[=^--?csi-address=]
    options: {delimiter: =, index: 1}
# The build fails until your kustomization names the image:
#   images: [{name: csi-zonekeeper, newName: example.com/csi-zonekeeper, newTag: v1}]
components:
- ../require-image
