global:
  scrape_interval: 15s
  evaluation_interval: 10s

rule_files: [alerts.yml]

scrape_configs:
  - job_name: affectscope
    authorization:
      credentials_file: ../scrape/key # keys.sh writes it
    file_sd_configs:
      - files: [replicas.yml]
