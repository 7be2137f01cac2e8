global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [rules.yaml]

scrape_configs:
  - job_name: shadowserve
    authorization:
      credentials_file: /run/secrets/read_key
    static_configs:
      - targets: ["gateway:3000"]
