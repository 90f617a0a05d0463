# Policy is set by annotation here. The same keys work as parameters, but those cannot be edited,
# and most drivers refuse them once csi-zonekeeper is removed.

# The usual choice: the scheduler picks the node, and the disk is held to that node's zone.
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: gp3-pinned
  annotations:
    zonekeeper/placement: pin
provisioner: ebs.csi.aws.com
volumeBindingMode: WaitForFirstConsumer
parameters:
  type: gp3
---
# A class that has to bind Immediate: each PVC waits until a pod shows where it can run.
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: premium-immediate
  annotations:
    zonekeeper/placement: pin
    zonekeeper/immediate: wait
provisioner: disk.csi.azure.com
volumeBindingMode: Immediate
parameters:
  skuName: Premium_LRS
---
# A disk with copies in two zones: the pod's zone is made the first, and the driver picks the other.
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: regional-pinned
  annotations:
    zonekeeper/placement: pin
provisioner: pd.csi.storage.gke.io
volumeBindingMode: WaitForFirstConsumer
parameters:
  type: pd-balanced
  replication-type: regional-pd
---
# For a database whose operator has its own failover: csi-zonekeeper leaves these disks and their pods alone.
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: gp3-untouched
  annotations:
    zonekeeper/placement: "off"
    zonekeeper/failover: "off"
provisioner: ebs.csi.aws.com
volumeBindingMode: WaitForFirstConsumer
parameters:
  type: gp3
