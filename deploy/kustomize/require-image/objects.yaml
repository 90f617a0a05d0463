apiVersion: zonekeeper/v1
kind: Cause
metadata:
  name: csi-zonekeeper:devel
  annotations: {config.kubernetes.io/local-config: "true"}
containers:
  - image: csi-zonekeeper:devel
---
apiVersion: zonekeeper/v1
kind: Fix
metadata:
  name: csi-zonekeeper:devel
  annotations: {config.kubernetes.io/local-config: "true"}
addToYourKustomization:
  images:
    - {name: csi-zonekeeper, newName: registry.example.com/csi-zonekeeper, newTag: v1.0.0}
