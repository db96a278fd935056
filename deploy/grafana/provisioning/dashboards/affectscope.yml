apiVersion: 1
providers:
  - name: affectscope
    type: file
    options:
      path: /etc/grafana/dashboards
