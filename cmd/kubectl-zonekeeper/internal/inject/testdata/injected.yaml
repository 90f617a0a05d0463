# A made-up driver, with each container naming the socket in its own way.
apiVersion: v1
kind: ServiceAccount
metadata: {name: disk-controller,   namespace: storage}
---
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: disk-controller
  namespace: storage
spec:
  replicas: 2
  selector:
    matchLabels: {app: disk-controller}
  template:
    metadata:
      labels: {app: disk-controller}
      annotations:
        zonekeeper/injected: '{"flags":{"creates":{"csi-address":{"from":"unix://$(SOCKET)","to":"/plugin/disk/zonekeeper.sock"}},"csi-attacher":{"csi-address":{"from":"/csi/csi.sock","to":"/csi/zonekeeper.sock"},"kube-api-burst":{"to":"400"},"kube-api-qps":{"from":"20","to":"200"}}}}'
    spec:
      serviceAccountName: disk-controller
      hostNetwork: true
      securityContext:
        runAsUser: 2000
      containers:
        - name: csi-provisioner # the driver, despite its name
          image: example.com/disk-driver:v1.0.0
          args: ["--endpoint=unix://sockets/disk/csi.sock", "--metrics=:28471"]
          volumeMounts:
            - {name: sockets, mountPath: /sockets}
        - name: creates
          image: example.com/mirror/sig-storage-csi-provisioner:v6.3.0
          args:
            - "--csi-address=/plugin/disk/zonekeeper.sock" # see env
            # - "--strict-topology"
            - "--leader-election"
          env:
            - {name: DIR, value: /plugin/}
            - {name: SOCKET, value: $(DIR)disk/csi.sock}
          volumeMounts:
            - {name: sockets, mountPath: /plugin/}
        - name: csi-attacher
          image: example.com/release@sha256:0a1b
          command:
            - /csi-attacher
            - -csi-address
            - /csi/zonekeeper.sock
            - --kube-api-burst=400
            - -kube-api-qps=200
            - -worker-threads=900
            - -leader-election
          volumeMounts:
            - {name: sockets, mountPath: /csi, subPath: disk}
        - name: liveness
          image: example.com/livenessprobe:v2.19.0
          args: [--csi-address=/csi/disk/csi.sock]
          volumeMounts:
            - {name: sockets, mountPath: /csi,}
            # - {name: unused, mountPath: /unused}
        - name: csi-zonekeeper
          image: example.com/csi-zonekeeper:v1
          args:
            - --csi-address=/plugin/disk/csi.sock
            - --listen-address=/plugin/disk/zonekeeper.sock
            - --health-endpoint=unix:/plugin/disk/zonekeeper-health.sock
            - --leader-election
            - --default-placement=pin
          resources:
            limits:
              memory: 512Mi
            requests:
              cpu: 10m
              memory: 64Mi
          volumeMounts:
            - name: sockets
              mountPath: /plugin
          livenessProbe:
            exec:
              command:
                - /csi-zonekeeper
                - probe
                - unix:/plugin/disk/zonekeeper-health.sock
                - ""
            timeoutSeconds: 5
            periodSeconds: 10
            failureThreshold: 6
          readinessProbe:
            exec:
              command:
                - /csi-zonekeeper
                - probe
                - unix:/plugin/disk/zonekeeper-health.sock
                - ready
            timeoutSeconds: 5
            periodSeconds: 10
            failureThreshold: 3
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            capabilities:
              drop:
                - ALL
            runAsUser: 2000
            runAsNonRoot: true
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            seccompProfile:
              type: RuntimeDefault
      # Shared by all.
      volumes:
        - name: sockets
          emptyDir:
