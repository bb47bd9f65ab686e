apiVersion: 1
providers:
  - name: streambird
    type: file
    options:
      path: /etc/grafana/dashboards
