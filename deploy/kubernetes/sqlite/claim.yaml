apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: wakeq-data
  labels: { app.kubernetes.io/name: wakeq }
spec:
  # The storage class must give a block device or a local disk. SQLite is not safe on NFS, EFS,
  # CephFS or any other shared file system.
  accessModes: [ReadWriteOnce]
  resources:
    requests: { storage: 20Gi }
