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
        - name: csi-provisioner   # the driver, despite its name
          image: example.com/disk-driver:v1.0.0
          args: ["--endpoint=unix://sockets/disk/csi.sock", "--metrics=:28471"]
          volumeMounts:
            - {name: sockets, mountPath: /sockets}

        - name: creates
          image: example.com/mirror/sig-storage-csi-provisioner:v6.3.0
          args:
            - "--csi-address=/plugin/disk/zonekeeper.sock"  # see env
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
            - {name: sockets, mountPath: /csi}
            # - {name: unused, mountPath: /unused}
        - name: csi-zonekeeper
          image: example.com/csi-zonekeeper:v0
          args:
            - --csi-address=/plugin/disk/csi.sock
            - --listen-address=/plugin/disk/zonekeeper.sock
            - --health-endpoint=:28472
            - --http-endpoint=:28473
            - --leader-election
            - --default-placement=pin
          ports:
            - name: zonekeeper-grpc
              containerPort: 28472
              protocol: TCP
            - name: zonekeeper-http
              containerPort: 28473
              protocol: TCP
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
            grpc:
              port: 28472
              service: ""
            timeoutSeconds: 5
            periodSeconds: 10
            failureThreshold: 6
          readinessProbe:
            grpc:
              port: 28472
              service: driver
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
---
# Pins new disks to their pod's zone and repairs PVs that have no node affinity.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: csi-zonekeeper-placement:storage:disk-controller
  labels:
    zonekeeper/injected: "true"
rules:
  - apiGroups: [""]
    resources: [namespaces, nodes, pods]
    verbs: [list, watch]
  # Records each claim's zone.
  - apiGroups: [""]
    resources: [persistentvolumeclaims]
    verbs: [get, list, watch, patch]
  # Adds node affinity.
  - apiGroups: [""]
    resources: [persistentvolumes]
    verbs: [list, watch, patch]
  - apiGroups: [storage.k8s.io]
    resources: [csinodes, volumeattachments]
    verbs: [list, watch]
  - apiGroups: [storage.k8s.io]
    resources: [storageclasses]
    verbs: [get, list, watch]
  # Finds the disk that a snapshot was taken from.
  - apiGroups: [snapshot.storage.k8s.io]
    resources: [volumesnapshots, volumesnapshotcontents]
    verbs: [get]
  - apiGroups: [""]
    resources: [events]
    verbs: [create, patch]
---
kind: ClusterRoleBinding
apiVersion: rbac.authorization.k8s.io/v1
metadata:
  name: csi-zonekeeper-placement:storage:disk-controller
  labels:
    zonekeeper/injected: "true"
subjects:
  - kind: ServiceAccount
    name: disk-controller
    namespace: storage
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: csi-zonekeeper-placement:storage:disk-controller
---
# Moves disks and pods off a node that has the out-of-service taint.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: csi-zonekeeper-failover:storage:disk-controller
  labels:
    zonekeeper/injected: "true"
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch, delete]
  - apiGroups: [""]
    resources: [persistentvolumeclaims, persistentvolumes]
    verbs: [list, watch]
  - apiGroups: [storage.k8s.io]
    resources: [csinodes, storageclasses]
    verbs: [list, watch]
  # A patch wakes the attacher from its backoff.
  - apiGroups: [storage.k8s.io]
    resources: [volumeattachments]
    verbs: [list, watch, patch, delete]
  # A node that renews its Lease is alive. Only those in kube-node-lease are read.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get]
  - apiGroups: [""]
    resources: [events]
    verbs: [create, patch]
---
kind: ClusterRoleBinding
apiVersion: rbac.authorization.k8s.io/v1
metadata:
  name: csi-zonekeeper-failover:storage:disk-controller
  labels:
    zonekeeper/injected: "true"
subjects:
  - kind: ServiceAccount
    name: disk-controller
    namespace: storage
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: csi-zonekeeper-failover:storage:disk-controller
---
# A Role, because cluster-wide it would also allow writing the nodes' Leases.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: csi-zonekeeper-leader-election:storage:disk-controller
  namespace: storage
  labels:
    zonekeeper/injected: "true"
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, create, update]
---
kind: RoleBinding
apiVersion: rbac.authorization.k8s.io/v1
metadata:
  name: csi-zonekeeper-leader-election:storage:disk-controller
  namespace: storage
  labels:
    zonekeeper/injected: "true"
subjects:
  - kind: ServiceAccount
    name: disk-controller
    namespace: storage
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: csi-zonekeeper-leader-election:storage:disk-controller
