# Merge this into your Prometheus configuration. The alerts expect the job's name to start with
# `wakeq`, and one job for each database.
rule_files: [alerts.yml]

scrape_configs:
  - job_name: wakeq
    scrape_interval: 15s
    scheme: https
    authorization:
      credentials_file: ../secrets/read.token
    tls_config:
      ca_file: ../secrets/ca.crt
      server_name: wakeq
    # Name every server, not a load balancer: each counts only its own work.
    static_configs:
      - targets: ["localhost:7717"]
