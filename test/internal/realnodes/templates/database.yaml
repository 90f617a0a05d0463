---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: {{.Spec.Name}}, namespace: {{.Spec.Namespace}}}
spec:
  selector: {matchLabels: {app: {{.Spec.Name}}}}
  template:
    metadata: {labels: {app: {{.Spec.Name}}}}
    spec:
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchExpressions: [{key: kubernetes.io/hostname, operator: In, values: [{{range .Spec.Nodes}}{{.}}, {{end}}]}]
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              preference: {matchExpressions: [{key: kubernetes.io/hostname, operator: In, values: [{{index .Spec.Nodes 0}}]}]}
      containers:
        - name: database
          image: {{call .Image "guest" false}}
          args: [--role=database, --name={{.Spec.Name}}, --period={{.Spec.Period}}]
          env: [{name: NODE, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}]
          volumeMounts: [{name: data, mountPath: /data}, {name: journal, mountPath: /journal}]
      volumes: [{name: journal, hostPath: {path: /run/journal}}]
  volumeClaimTemplates:
    - metadata: {name: data}
      spec: {storageClassName: {{.Spec.Class}}, accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}
