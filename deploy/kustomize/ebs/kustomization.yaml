# Adds csi-zonekeeper to the upstream manifests of the AWS EBS driver.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - ../rbac
patches:
  - target: {kind: Deployment, name: ebs-csi-controller}
    path: sidecar.yaml
  - target: {kind: "(Cluster)?RoleBinding", name: csi-zonekeeper-.*}
    patch: |
      - op: add
        path: /subjects
        value: [{kind: ServiceAccount, name: ebs-csi-controller-sa, namespace: kube-system}]
  - target: {kind: "Role(Binding)?", name: csi-zonekeeper-.*}
    patch: |
      - {op: add, path: /metadata/namespace, value: kube-system}
# Flags are found by name, so the driver's other flags and the order of its containers may change.
replacements:
  - sourceValue: /var/lib/csi/sockets/pluginproxy/zonekeeper.sock
    targets:
      - select: {kind: Deployment, name: ebs-csi-controller}
        fieldPaths:
          - spec.template.spec.containers.[name=^csi-(provisioner|attacher|resizer|snapshotter)$].args.[=-csi-address=]
        options: {delimiter: "=", index: 1}
  - sourceValue: "200"
    targets:
      - select: {kind: Deployment, name: ebs-csi-controller}
        fieldPaths:
          - spec.template.spec.containers.[name=csi-attacher].args.[=--kube-api-qps=]
        options: {delimiter: "=", index: 1, create: true}
  - sourceValue: "400"
    targets:
      - select: {kind: Deployment, name: ebs-csi-controller}
        fieldPaths:
          - spec.template.spec.containers.[name=csi-attacher].args.[=--kube-api-burst=]
        options: {delimiter: "=", index: 1, create: true}
  - sourceValue: "500"
    targets:
      - select: {kind: Deployment, name: ebs-csi-controller}
        fieldPaths:
          - spec.template.spec.containers.[name=csi-attacher].args.[=--worker-threads=]
        options: {delimiter: "=", index: 1, create: true}
