# db-0 is on a1, which is dead. web-0 cannot be scheduled. cache-0 runs, with no spare node.
apiVersion: v1
kind: List
items:
- kind: Node
  metadata: {name: a1, labels: {topology.kubernetes.io/zone: a}}
  spec: {taints: [{key: node.kubernetes.io/unreachable, effect: NoExecute, timeAdded: "2026-01-01T11:55:00Z"}]}
  status: {conditions: [{type: Ready, status: Unknown}]}
- kind: Node
  metadata: {name: a2, labels: {topology.kubernetes.io/zone: a}}
  status: {conditions: [{type: Ready, status: "True", lastHeartbeatTime: "2026-01-01T12:00:00Z"}]}
- kind: Node
  metadata: {name: b1, labels: {topology.kubernetes.io/zone: b}}
  spec: {unschedulable: true, taints: [{key: dedicated, value: db, effect: NoSchedule}]}
  status: {conditions: [{type: Ready, status: "True"}]}
- {kind: CSINode, metadata: {name: a2}, spec: {drivers: [{name: disk.example.com, topologyKeys: [topology.kubernetes.io/zone]}]}}
- {kind: CSINode, metadata: {name: b1}, spec: {drivers: [{name: disk.example.com, topologyKeys: [topology.kubernetes.io/zone]}]}}
- {kind: StorageClass, metadata: {name: zonal}, provisioner: disk.example.com, volumeBindingMode: WaitForFirstConsumer}
- kind: PersistentVolume
  metadata: {name: pv-db}
  spec:
    accessModes: [ReadWriteOnce]
    claimRef: {namespace: shop, name: db}
    csi: {driver: disk.example.com, volumeHandle: disk-db}
    nodeAffinity: {required: {nodeSelectorTerms: [{matchExpressions: [{key: topology.kubernetes.io/zone, operator: In, values: [a]}]}]}}
- kind: PersistentVolume
  metadata: {name: pv-cache}
  spec:
    accessModes: [ReadWriteOnce]
    claimRef: {namespace: edge, name: cache}
    csi: {driver: disk.example.com, volumeHandle: disk-cache}
    nodeAffinity: {required: {nodeSelectorTerms: [{matchExpressions: [{key: topology.kubernetes.io/zone, operator: In, values: [a]}]}]}}
- kind: PersistentVolume
  metadata: {name: pv-web}
  spec:
    accessModes: [ReadWriteOnce]
    claimRef: {namespace: shop, name: web}
    csi: {driver: disk.example.com, volumeHandle: disk-web}
    nodeAffinity: {required: {nodeSelectorTerms: [{matchExpressions: [{key: topology.kubernetes.io/zone, operator: In, values: [b]}]}]}}
- {kind: PersistentVolumeClaim, metadata: {namespace: shop, name: db}, spec: {volumeName: pv-db}, status: {phase: Bound}}
- {kind: PersistentVolumeClaim, metadata: {namespace: shop, name: web}, spec: {volumeName: pv-web}, status: {phase: Bound}}
- {kind: PersistentVolumeClaim, metadata: {namespace: edge, name: cache}, spec: {volumeName: pv-cache}, status: {phase: Bound}}
- kind: VolumeAttachment
  metadata: {name: va-db}
  spec: {attacher: disk.example.com, nodeName: a1, source: {persistentVolumeName: pv-db}}
  status: {attached: true}
- kind: Pod
  metadata:
    namespace: shop
    name: db-0
    deletionTimestamp: "2026-01-01T12:00:00Z"
    ownerReferences: [{apiVersion: apps/v1, kind: StatefulSet, name: db, controller: true}]
  spec: {nodeName: a1, volumes: [{name: data, persistentVolumeClaim: {claimName: db}}]}
  status: {phase: Running}
- kind: Pod
  metadata: {namespace: shop, name: web-0}
  spec: {volumes: [{name: data, persistentVolumeClaim: {claimName: web}}]}
  status: {phase: Pending}
- kind: Pod
  metadata: {namespace: edge, name: cache-0}
  spec: {nodeName: a2, volumes: [{name: data, persistentVolumeClaim: {claimName: cache}}]}
  status: {phase: Running}
- kind: StatefulSet
  metadata: {namespace: shop, name: db}
  spec: {volumeClaimTemplates: [{metadata: {name: data}}]}
