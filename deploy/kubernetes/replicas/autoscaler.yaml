apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: batchwell
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: batchwell}
  minReplicas: 2
  maxReplicas: 16
  metrics:
    - type: Resource
      resource:
        name: cpu  # Decoding images for decode="server" is bound by CPU.
        target: {type: Utilization, averageUtilization: 70}
