# The alerts that take over a day to fire, in longer steps.
rule_files:
  - alerts.yml
evaluation_interval: 10m

tests:
  - name: StreambirdBackfillOverdue fires
    interval: 10m
    input_series:
      - {series: 'streambird_backfill_last_success_timestamp_seconds{job_name="web"}', values: 0x170}
    alert_rule_test:
      - alertname: StreambirdBackfillOverdue
        eval_time: 27h
        exp_alerts:
          - exp_labels: {severity: ticket, job_name: web}
            exp_annotations: {summary: "No backfill of web has succeeded for 26 hours"}

  - name: StreambirdBackfillOverdue stays quiet
    interval: 10m
    input_series:
      - {series: 'streambird_backfill_last_success_timestamp_seconds{job_name="web"}', values: 0x144 86400x26}
    alert_rule_test:
      - alertname: StreambirdBackfillOverdue
        eval_time: 27h
        exp_alerts: []

  - name: StreambirdHeldBack fires
    interval: 10m
    input_series:
      - {series: 'streambird_backfill_held_back_batches{job_name="web"}', values: 1x60 stale 1x110}
    alert_rule_test:
      - alertname: StreambirdHeldBack
        eval_time: 27h
        exp_alerts:
          - exp_labels: {severity: ticket, job_name: web}
            exp_annotations: {summary: "Backfills of web have held batches back for two nights"}

  - name: StreambirdHeldBack stays quiet
    interval: 10m
    input_series:
      - {series: 'streambird_backfill_held_back_batches{job_name="web"}', values: 1x144 0x26}
    alert_rule_test:
      - alertname: StreambirdHeldBack
        eval_time: 27h
        exp_alerts: []

  - name: StreambirdEventsMissing fires
    interval: 10m
    input_series:
      - {series: 'streambird_surplus_events{job_name="web",source="views"}', values: 3x170}
    alert_rule_test:
      - alertname: StreambirdEventsMissing
        eval_time: 27h
        exp_alerts:
          - exp_labels: {severity: ticket, job_name: web, source: views}
            exp_annotations: {summary: "Answers of web lack events of views that no backfill has brought"}

  - name: StreambirdEventsMissing stays quiet
    interval: 10m
    input_series:
      - {series: 'streambird_surplus_events{job_name="web",source="views"}', values: 3x144 0x26}
    alert_rule_test:
      - alertname: StreambirdEventsMissing
        eval_time: 27h
        exp_alerts: []
