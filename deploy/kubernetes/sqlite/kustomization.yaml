# One server on SQLite. It needs the Secret wakeq-access.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../base, claim.yaml]
patches:
  - path: deployment.yaml
