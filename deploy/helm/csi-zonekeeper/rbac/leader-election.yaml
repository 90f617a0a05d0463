# A Role, because cluster-wide it would also allow writing the nodes' Leases.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: csi-zonekeeper-leader-election
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, create, update]
