# Autoscaled replicas on one shared volume. Needs a ReadWriteMany storage class and metrics-server.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../base
  - autoscaler.yaml
patches:
  - target: {kind: PersistentVolumeClaim}
    patch: |-
      - {op: replace, path: /spec/accessModes, value: [ReadWriteMany]}
      - {op: add, path: /spec/storageClassName, value: nfs}  # Name your storage class here.
  - target: {kind: Deployment}
    patch: |-
      - op: replace
        path: /spec/strategy
        value: {type: RollingUpdate, rollingUpdate: {maxUnavailable: 0, maxSurge: 1}}
