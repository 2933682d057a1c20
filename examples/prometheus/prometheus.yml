# Make the key with `bahi keys issue prometheus reader`, and save its secret as bahi.key.

global:
  scrape_interval: 15s

rule_files: [alerts.yml]

scrape_configs:
  - job_name: bahi  # The alert BahiServerDown depends on this name.
    authorization:
      credentials_file: bahi.key
    static_configs:
      - targets: ["api.example:8470", "worker.example:8470"]  # List each server, not a load balancer.
