# Three zones with a disk in each state. node-3 is dead, and csi-zonekeeper is installed as inject does it.
apiVersion: v1
kind: List
items:
- {kind: Node, metadata: {name: node-1, labels: {topology.kubernetes.io/zone: eu-west-1a}},
  status: {allocatable: {pods: 110}, conditions: [{type: Ready, status: 'True'}]}}
- {kind: CSINode, metadata: {name: node-1}, spec: {drivers: [{name: ebs.csi.aws.com, topologyKeys: [topology.kubernetes.io/zone]}]}}
- {kind: Node, metadata: {name: node-2, labels: {topology.kubernetes.io/zone: eu-west-1a}},
  status: {allocatable: {pods: 110}, conditions: [{type: Ready, status: 'True'}]}}
- {kind: CSINode, metadata: {name: node-2}, spec: {drivers: [{name: ebs.csi.aws.com, topologyKeys: [topology.kubernetes.io/zone]}]}}
- {kind: Node, metadata: {name: node-3, labels: {topology.kubernetes.io/zone: eu-west-1a}},
  status: {allocatable: {pods: 110}, conditions: [{type: Ready, status: 'Unknown'}]}}
- {kind: CSINode, metadata: {name: node-3}, spec: {drivers: [{name: ebs.csi.aws.com, topologyKeys: [topology.kubernetes.io/zone]}]}}
- {kind: Node, metadata: {name: node-4, labels: {topology.kubernetes.io/zone: eu-west-1b}},
  status: {allocatable: {pods: 110}, conditions: [{type: Ready, status: 'True'}]}}
- {kind: CSINode, metadata: {name: node-4}, spec: {drivers: [{name: ebs.csi.aws.com, topologyKeys: [topology.kubernetes.io/zone]}]}}
- {kind: Node, metadata: {name: node-5, labels: {topology.kubernetes.io/zone: eu-west-1b}},
  status: {allocatable: {pods: 110}, conditions: [{type: Ready, status: 'True'}]}}
- {kind: CSINode, metadata: {name: node-5}, spec: {drivers: [{name: ebs.csi.aws.com, topologyKeys: [topology.kubernetes.io/zone]}]}}
- {kind: Node, metadata: {name: node-6, labels: {topology.kubernetes.io/zone: eu-west-1c}},
  status: {allocatable: {pods: 110}, conditions: [{type: Ready, status: 'True'}]}}
- {kind: CSINode, metadata: {name: node-6}, spec: {drivers: [{name: ebs.csi.aws.com, topologyKeys: [topology.kubernetes.io/zone]}]}}
- {kind: PersistentVolume, metadata: {name: pv-data-db-0}, spec: {capacity: {storage: 100Gi}, accessModes: [ReadWriteOnce], storageClassName: gp3,
  claimRef: {namespace: shop, name: data-db-0}, csi: {driver: ebs.csi.aws.com, volumeHandle: vol-data-db-0},
  nodeAffinity: {required: {nodeSelectorTerms: [{matchExpressions: [{key: topology.kubernetes.io/zone, operator: In, values: [eu-west-1a]}]}]}}}}
- {kind: PersistentVolumeClaim, metadata: {name: data-db-0, namespace: shop}, spec: {volumeName: pv-data-db-0}}
- {kind: VolumeAttachment, metadata: {name: data-db-0}, spec: {attacher: ebs.csi.aws.com, nodeName: node-3, source: {persistentVolumeName: pv-data-db-0}}, status: {attached: true}}
- {kind: Pod, metadata: {name: db-0, namespace: shop, ownerReferences: [{apiVersion: apps/v1, kind: StatefulSet, name: db, controller: true}]},
  spec: {nodeName: node-3, volumes: [{name: data, persistentVolumeClaim: {claimName: data-db-0}}]}, status: {phase: Running}}
- {kind: PersistentVolume, metadata: {name: pv-data-db-1}, spec: {capacity: {storage: 100Gi}, accessModes: [ReadWriteOnce], storageClassName: gp3,
  claimRef: {namespace: shop, name: data-db-1}, csi: {driver: ebs.csi.aws.com, volumeHandle: vol-data-db-1},
  nodeAffinity: {required: {nodeSelectorTerms: [{matchExpressions: [{key: topology.kubernetes.io/zone, operator: In, values: [eu-west-1b]}]}]}}}}
- {kind: PersistentVolumeClaim, metadata: {name: data-db-1, namespace: shop}, spec: {volumeName: pv-data-db-1}}
- {kind: VolumeAttachment, metadata: {name: data-db-1}, spec: {attacher: ebs.csi.aws.com, nodeName: node-4, source: {persistentVolumeName: pv-data-db-1}}, status: {attached: true}}
- {kind: Pod, metadata: {name: db-1, namespace: shop, ownerReferences: [{apiVersion: apps/v1, kind: StatefulSet, name: db, controller: true}]},
  spec: {nodeName: node-4, volumes: [{name: data, persistentVolumeClaim: {claimName: data-db-1}}]}, status: {phase: Running}}
- {kind: PersistentVolume, metadata: {name: pv-data-db-2}, spec: {capacity: {storage: 100Gi}, accessModes: [ReadWriteOnce], storageClassName: gp3,
  claimRef: {namespace: shop, name: data-db-2}, csi: {driver: ebs.csi.aws.com, volumeHandle: vol-data-db-2},
  nodeAffinity: {required: {nodeSelectorTerms: [{matchExpressions: [{key: topology.kubernetes.io/zone, operator: In, values: [eu-west-1c]}]}]}}}}
- {kind: PersistentVolumeClaim, metadata: {name: data-db-2, namespace: shop}, spec: {volumeName: pv-data-db-2}}
- {kind: VolumeAttachment, metadata: {name: data-db-2}, spec: {attacher: ebs.csi.aws.com, nodeName: node-6, source: {persistentVolumeName: pv-data-db-2}}, status: {attached: true}}
- {kind: Pod, metadata: {name: db-2, namespace: shop, ownerReferences: [{apiVersion: apps/v1, kind: StatefulSet, name: db, controller: true}]},
  spec: {nodeName: node-6, volumes: [{name: data, persistentVolumeClaim: {claimName: data-db-2}}]}, status: {phase: Running}}
- {kind: PersistentVolume, metadata: {name: pv-web}, spec: {capacity: {storage: 10Gi}, accessModes: [ReadWriteOnce], storageClassName: gp3,
  claimRef: {namespace: shop, name: web}, csi: {driver: ebs.csi.aws.com, volumeHandle: vol-web},
  nodeAffinity: {required: {nodeSelectorTerms: [{matchExpressions: [{key: topology.kubernetes.io/zone, operator: In, values: [eu-west-1a]}]}]}}}}
- {kind: PersistentVolumeClaim, metadata: {name: web, namespace: shop}, spec: {volumeName: pv-web}}
- {kind: VolumeAttachment, metadata: {name: web}, spec: {attacher: ebs.csi.aws.com, nodeName: node-1, source: {persistentVolumeName: pv-web}}, status: {attached: true}}
- {kind: Pod, metadata: {name: web-5d8f-x7k2p, namespace: shop, labels: {pod-template-hash: 5d8f}, ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: web-5d8f, controller: true}]},
  spec: {nodeName: node-1, volumes: [{name: data, persistentVolumeClaim: {claimName: web}}]}, status: {phase: Running}}
- {kind: PersistentVolume, metadata: {name: pv-data-queue-0}, spec: {capacity: {storage: 50Gi}, accessModes: [ReadWriteOnce], storageClassName: gp3,
  claimRef: {namespace: shop, name: data-queue-0}, csi: {driver: ebs.csi.aws.com, volumeHandle: vol-data-queue-0},
  nodeAffinity: {required: {nodeSelectorTerms: [{matchExpressions: [{key: topology.kubernetes.io/zone, operator: In, values: [eu-west-1a]}]}]}}}}
- {kind: PersistentVolumeClaim, metadata: {name: data-queue-0, namespace: shop}, spec: {volumeName: pv-data-queue-0}}
- {kind: VolumeAttachment, metadata: {name: data-queue-0}, spec: {attacher: ebs.csi.aws.com, nodeName: node-1, source: {persistentVolumeName: pv-data-queue-0}}, status: {attached: true}}
- {kind: Pod, metadata: {name: queue-0, namespace: shop, ownerReferences: [{apiVersion: apps/v1, kind: StatefulSet, name: queue, controller: true}]},
  spec: {nodeName: node-1, volumes: [{name: data, persistentVolumeClaim: {claimName: data-queue-0}}]}, status: {phase: Running}}
- {kind: PersistentVolume, metadata: {name: pv-data-queue-1}, spec: {capacity: {storage: 50Gi}, accessModes: [ReadWriteOnce], storageClassName: gp3,
  claimRef: {namespace: shop, name: data-queue-1}, csi: {driver: ebs.csi.aws.com, volumeHandle: vol-data-queue-1},
  nodeAffinity: {required: {nodeSelectorTerms: [{matchExpressions: [{key: topology.kubernetes.io/zone, operator: In, values: [eu-west-1b]}]}]}}}}
- {kind: PersistentVolumeClaim, metadata: {name: data-queue-1, namespace: shop}, spec: {volumeName: pv-data-queue-1}}
- {kind: VolumeAttachment, metadata: {name: data-queue-1}, spec: {attacher: ebs.csi.aws.com, nodeName: node-5, source: {persistentVolumeName: pv-data-queue-1}}, status: {attached: true}}
- {kind: Pod, metadata: {name: queue-1, namespace: shop, ownerReferences: [{apiVersion: apps/v1, kind: StatefulSet, name: queue, controller: true}]},
  spec: {nodeName: node-5, volumes: [{name: data, persistentVolumeClaim: {claimName: data-queue-1}}]}, status: {phase: Running}}
- {kind: PersistentVolume, metadata: {name: pv-exports}, spec: {capacity: {storage: 500Gi}, accessModes: [ReadWriteOnce], storageClassName: gp3,
  claimRef: {namespace: shop, name: exports}, csi: {driver: ebs.csi.aws.com, volumeHandle: vol-exports},
  nodeAffinity: {required: {nodeSelectorTerms: [{matchExpressions: [{key: topology.kubernetes.io/zone, operator: In, values: [eu-west-1b]}]}]}}}}
- {kind: PersistentVolumeClaim, metadata: {name: exports, namespace: shop}, spec: {volumeName: pv-exports}}
- {kind: PersistentVolume, metadata: {name: pv-data-search-0}, spec: {capacity: {storage: 200Gi}, accessModes: [ReadWriteOnce], storageClassName: gp3,
  claimRef: {namespace: shop, name: data-search-0}, csi: {driver: ebs.csi.aws.com, volumeHandle: vol-data-search-0},
  nodeAffinity: {required: {nodeSelectorTerms: [{matchExpressions: [{key: topology.kubernetes.io/zone, operator: In, values: [eu-west-1c]}]}]}}}}
- {kind: PersistentVolumeClaim, metadata: {name: data-search-0, namespace: shop}, spec: {volumeName: pv-data-search-0}}
- {kind: Pod, metadata: {name: search-0, namespace: shop, ownerReferences: [{apiVersion: apps/v1, kind: StatefulSet, name: search, controller: true}]},
  spec: {nodeSelector: {topology.kubernetes.io/zone: eu-west-1b}, volumes: [{name: data, persistentVolumeClaim: {claimName: data-search-0}}]}, status: {phase: Pending}}
- {kind: CSIDriver, metadata: {name: ebs.csi.aws.com}}
- {kind: StorageClass, metadata: {name: gp3, annotations: {zonekeeper/placement: pin}}, provisioner: ebs.csi.aws.com, volumeBindingMode: WaitForFirstConsumer}
- {kind: Pod, metadata: {name: ebs-csi-controller-7c9b-a1x2z, namespace: kube-system, labels: {pod-template-hash: 7c9b},
    ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: ebs-csi-controller-7c9b, controller: true}]},
  spec: {nodeName: node-1, serviceAccountName: ebs-csi-controller-sa, containers: &containers [
    {name: ebs-plugin, image: example.com/ebs-driver:v1, args: ['--endpoint=unix:///csi/csi.sock'], volumeMounts: &mounts [{name: sockets, mountPath: /csi}]},
    {name: csi-provisioner, image: example.com/csi-provisioner:v5, args: [--csi-address=/csi/zonekeeper.sock], volumeMounts: *mounts},
    {name: csi-attacher, image: example.com/csi-attacher:v4, args: [--csi-address=/csi/zonekeeper.sock], volumeMounts: *mounts},
    {name: csi-zonekeeper, image: 'example.com:5000/csi-zonekeeper:v0.2.0', volumeMounts: *mounts,
      args: [--csi-address=/csi/csi.sock, --listen-address=/csi/zonekeeper.sock, --leader-election]}]}, status: {phase: Running}}
- {kind: Pod, metadata: {name: ebs-csi-controller-7c9b-b1x2z, namespace: kube-system, labels: {pod-template-hash: 7c9b},
    ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: ebs-csi-controller-7c9b, controller: true}]},
  spec: {nodeName: node-4, serviceAccountName: ebs-csi-controller-sa, containers: *containers}, status: {phase: Running}}
- {kind: Lease, metadata: {name: csi-zonekeeper-ebs-csi-aws-com, namespace: kube-system},
  spec: {holderIdentity: ebs-csi-controller-7c9b-a1x2z_1, renewTime: '2026-01-01T10:00:00.000000Z'}}
- {kind: Lease, metadata: {name: node-3, namespace: kube-node-lease}, spec: {renewTime: '2026-01-01T09:59:00.000000Z'}}
