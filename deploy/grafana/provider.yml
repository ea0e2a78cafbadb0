apiVersion: 1
providers:
  - name: streamminer
    type: file
    options:
      path: /etc/grafana/dashboards
