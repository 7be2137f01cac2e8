apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../base]

images:
  - {name: registry.example.com/shadowserve, newTag: 1-gpu}

patches:
  - patch: |
      apiVersion: apps/v1
      kind: StatefulSet
      metadata: {name: gateway, namespace: shadowserve}
      spec:
        template:
          spec:
            tolerations:
              - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
            containers:
              - name: gateway
                resources:
                  requests: {memory: 8Gi}
                  limits: {memory: 24Gi, nvidia.com/gpu: 1}
