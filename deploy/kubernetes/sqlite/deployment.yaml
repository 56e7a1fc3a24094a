apiVersion: apps/v1
kind: Deployment
metadata:
  name: wakeq
spec:
  replicas: 1
  # The volume attaches to one node at a time, so the old pod has to go first.
  strategy: { type: Recreate }
  template:
    spec:
      containers:
        - name: wakeq
          volumeMounts:
            - { name: data, mountPath: /data }
      volumes:
        - name: data
          persistentVolumeClaim: { claimName: wakeq-data }
