# Helm 4 takes post-renderers only as plugins. This one passes a driver's chart through inject.
apiVersion: v1
type: postrenderer/v1
name: zonekeeper
version: 0.1.0
runtime: subprocess
runtimeConfig:
  platformCommand:
    - command: kubectl-zonekeeper
      args: [inject, --helm-plugin, -f, "-"]
