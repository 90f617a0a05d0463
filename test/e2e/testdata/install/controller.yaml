# The simulated driver's controller, as its vendor might ship it. It meets the restricted Pod Security Standard.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: disk-controller
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: disk-controller
spec:
  replicas: 0
  selector:
    matchLabels: {app: disk-controller}
  template:
    metadata:
      labels: {app: disk-controller}
    spec:
      serviceAccountName: disk-controller
      securityContext:
        runAsNonRoot: true
        runAsUser: 2000
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: driver
          image: example.com/disk-driver:v1.0.0
          args: [--endpoint=unix://sockets/socket]
          volumeMounts: [{name: sockets, mountPath: /sockets}]
          securityContext: &restricted
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
        - name: csi-provisioner
          image: example.com/csi-provisioner:v6.3.0
          args:
            - --csi-address=$(ADDRESS)
          env:
            - {name: ADDRESS, value: "unix:///plugin/socket"}
          volumeMounts: [{name: sockets, mountPath: /plugin}]
          securityContext: *restricted
        - name: csi-attacher # dials the default address
          image: example.com/csi-attacher:v4.13.1
          volumeMounts: [{name: sockets, mountPath: /run/csi}]
          securityContext: *restricted
      volumes:
        - name: sockets
          emptyDir: {}
