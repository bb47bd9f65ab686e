# For docker-compose.yml. Elsewhere, change the targets but keep the job names, which the alerts use.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  - job_name: streambird-stream
    static_configs:
      - targets: ["stream:9464"]

  - job_name: streambird-archive
    static_configs:
      - targets: ["archive:9464"]

  - job_name: streambird-serve
    authorization:
      credentials_file: /secrets/token
    static_configs:
      - targets: ["serve:8000"]
