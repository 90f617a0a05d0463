# Adds csi-zonekeeper to the upstream manifests of the Azure Disk driver.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - ../rbac
patches:
  - target: {kind: Deployment, name: csi-azuredisk-controller}
    path: sidecar.yaml
  - target: {kind: "(Cluster)?RoleBinding", name: csi-zonekeeper-.*}
    patch: |
      - op: add
        path: /subjects
        value: [{kind: ServiceAccount, name: csi-azuredisk-controller-sa, namespace: kube-system}]
  - target: {kind: "Role(Binding)?", name: csi-zonekeeper-.*}
    patch: |
      - {op: add, path: /metadata/namespace, value: kube-system}
# Flags are found by name, so the driver's other flags and the order of its containers may change.
replacements:
  - sourceValue: /csi/zonekeeper.sock
    targets:
      - select: {kind: Deployment, name: csi-azuredisk-controller}
        fieldPaths:
          - spec.template.spec.containers.[name=^csi-(provisioner|attacher|resizer|snapshotter)$].args.[=-csi-address=]
        options: {delimiter: "=", index: 1}
