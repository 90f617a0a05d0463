# The roles and their bindings. Each driver's component fills in the service account.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../../rbac
  - bindings.yaml
