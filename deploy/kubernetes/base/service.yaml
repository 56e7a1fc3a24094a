apiVersion: v1
kind: Service
metadata:
  name: wakeq
  labels: { app.kubernetes.io/name: wakeq }
spec:
  selector: { app.kubernetes.io/name: wakeq }
  ports:
    - { name: https, port: 7717, targetPort: https }
