apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: wakeq
  labels: { app.kubernetes.io/name: wakeq }
spec:
  maxUnavailable: 1
  selector:
    matchLabels: { app.kubernetes.io/name: wakeq }
