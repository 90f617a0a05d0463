# Only for --fence-on=cloud-shutdown: adds and removes the out-of-service taint.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: csi-zonekeeper-fencing
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [patch]
