# Only for --fence-on=unresponsive: moves opted-in pods off a node that has stopped answering.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: csi-zonekeeper-unattended
rules:
  # Adds and removes the zonekeeper/unresponsive taint, and takes detached disks out of status.volumesInUse.
  - apiGroups: [""]
    resources: [nodes, nodes/status]
    verbs: [patch]
  # Only those in kube-node-lease are watched.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [list, watch]
