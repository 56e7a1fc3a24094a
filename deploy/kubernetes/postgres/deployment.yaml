apiVersion: apps/v1
kind: Deployment
metadata:
  name: wakeq
spec:
  replicas: 2
  strategy:
    rollingUpdate: { maxUnavailable: 0, maxSurge: 1 }
  template:
    spec:
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: { app.kubernetes.io/name: wakeq }
      containers:
        - name: wakeq
          env:
            - name: WAKEQ_DB
              valueFrom:
                secretKeyRef: { name: wakeq-database, key: dsn }
