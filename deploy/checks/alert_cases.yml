# For `promtool test rules`.
rule_files: [../prometheus/alerts.yml]

tests:
  - name: a healthy, busy queue raises nothing
    interval: 1m
    input_series:
      - { series: 'up{job="wakeq",instance="a"}', values: 1x40 }
      - { series: 'wakeq_writable{job="wakeq",instance="a"}', values: 1x40 }
      - { series: 'wakeq_workers{job="wakeq",instance="a"}', values: 0x40 }
      - { series: 'wakeq_jobs{job="wakeq",instance="a",queue="q",state="ready"}', values: 50x40 }
      - { series: 'wakeq_jobs{job="wakeq",instance="a",queue="q",state="failed"}', values: 7x40 }
      - { series: 'wakeq_attempts_total{job="wakeq",queue="q",outcome="finished"}', values: 0+90x40 }
      - { series: 'wakeq_attempts_total{job="wakeq",queue="q",outcome="retried"}', values: 0+9x40 }
      # One worker died once.
      - { series: 'wakeq_attempts_total{job="wakeq",queue="q",outcome="lapsed"}', values: 0x20 8x20 }
    promql_expr_test:
      - { expr: 'count_over_time(ALERTS{alertstate="firing"}[40m])', eval_time: 40m }

  - name: a sick server raises each of its alerts
    interval: 1m
    input_series:
      - { series: 'up{job="wakeq",instance="a"}', values: 0x20 }
      - { series: 'wakeq_writable{job="wakeq",instance="b"}', values: 0x20 }
      - { series: 'wakeq_write_errors_total{job="wakeq",instance="b"}', values: 0+1x20 }
      - { series: 'wakeq_commit_seconds_bucket{job="wakeq",le="0.25"}', values: 0+90x20 }
      - { series: 'wakeq_commit_seconds_bucket{job="wakeq",le="1"}', values: 0+100x20 }
      - { series: 'wakeq_commit_seconds_bucket{job="wakeq",le="+Inf"}', values: 0+100x20 }
      - { series: 'wakeq_wal_bytes{job="wakeq",instance="b"}', values: 600000000x20 }
      - { series: 'wakeq_oldest_snapshot_age_seconds{job="wakeq",instance="b"}', values: 0+60x20 }
    promql_expr_test:
      - expr: &firing count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - { labels: '{alertname="WakeqDown"}', value: 1 }
          - { labels: '{alertname="WakeqCannotWrite"}', value: 1 }
          - { labels: '{alertname="WakeqWriteErrors"}', value: 1 }
          - { labels: '{alertname="WakeqSlowCommits"}', value: 1 }
          - { labels: '{alertname="WakeqWalGrowing"}', value: 1 }
          - { labels: '{alertname="WakeqOldSnapshot"}', value: 1 }

  - name: a neglected queue on two servers raises each alert once
    interval: 1m
    input_series:
      - { series: 'up{job="wakeq",instance="a"}', values: 1x30 }
      - { series: 'wakeq_workers{job="wakeq",instance="a"}', values: 0x30 }
      - { series: 'wakeq_workers{job="wakeq",instance="b"}', values: 0x30 }
      - { series: 'wakeq_jobs{job="wakeq",instance="a",queue="q",state="ready"}', values: 5x30 }
      - { series: 'wakeq_jobs{job="wakeq",instance="b",queue="q",state="ready"}', values: 5x30 }
      - { series: 'wakeq_oldest_ready_age_seconds{job="wakeq",instance="a",queue="q"}', values: 0+60x30 }
      - { series: 'wakeq_oldest_ready_age_seconds{job="wakeq",instance="b",queue="q"}', values: 0+60x30 }
    promql_expr_test:
      - expr: *firing
        eval_time: 30m
        exp_samples:
          - { labels: '{alertname="WakeqNoWorkers"}', value: 1 }
          - { labels: '{alertname="WakeqJobsWaiting"}', value: 1 }

  - name: failing handlers and dying workers are told apart
    interval: 1m
    input_series:
      - { series: 'up{job="wakeq",instance="a"}', values: 1x30 }
      - { series: 'wakeq_jobs{job="wakeq",instance="a",queue="q",state="failed"}', values: 0+1x30 }
      - { series: 'wakeq_attempts_total{job="wakeq",queue="q",outcome="finished"}', values: 0+5x30 }
      - { series: 'wakeq_attempts_total{job="wakeq",queue="q",outcome="retried"}', values: 0+5x30 }
      - { series: 'wakeq_attempts_total{job="wakeq",queue="r",outcome="lapsed"}', values: 0+1x30 }
    promql_expr_test:
      - expr: count by (alertname, queue) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples:
          - { labels: '{alertname="WakeqJobsFailed",queue="q"}', value: 1 }
          - { labels: '{alertname="WakeqManyAttemptsFail",queue="q"}', value: 1 }
          - { labels: '{alertname="WakeqLeasesLapsing",queue="r"}', value: 1 }

  - name: having no server to scrape is an alert
    promql_expr_test:
      - expr: *firing
        eval_time: 6m
        exp_samples:
          - { labels: '{alertname="WakeqMissing"}', value: 1 }
