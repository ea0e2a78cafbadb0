# The settings that the compose file gives Prometheus.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [rules.yml]

scrape_configs:
  - job_name: streamminer
    authorization:
      credentials_file: /tmp/streamminer-token
    dns_sd_configs:
      - names: [streamminer]
        type: A
        port: 8080
