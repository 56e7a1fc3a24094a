# Two servers on a PostgreSQL of yours. It needs the Secrets wakeq-access and wakeq-database.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../base, disruption-budget.yaml]
patches:
  - path: deployment.yaml
