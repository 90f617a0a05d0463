# Stops the build until your kustomization names csi-zonekeeper's image. The drivers' components include this one,
# because an image that cannot be pulled would stop the driver's controller.
#
# kustomize has no assertions, and it applies your "images" only after every component. But last of all it resolves
# references by name, and it fails on one that is ambiguous. So two objects that are never written out both once had
# the default image for their name, and one of them refers to that name in a field that "images" rewrites.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - objects.yaml
configurations:
  - references.yaml
patches:
  - target: {group: zonekeeper, kind: Cause}
    patch: |
      - {op: replace, path: /metadata/name, value: "csi-zonekeeper has no image"}
  - target: {group: zonekeeper, kind: Fix}
    patch: |
      - {op: replace, path: /metadata/name, value: "name it under images in your kustomization"}
