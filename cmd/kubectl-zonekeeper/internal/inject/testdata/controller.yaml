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
            - "--csi-address=unix://$(SOCKET)"  # see env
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
          - /csi/csi.sock
          - -kube-api-qps=20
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

      # Shared by all.
      volumes:
        - name: sockets
          emptyDir:
