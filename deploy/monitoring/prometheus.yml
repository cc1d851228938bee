# Scrapes a group of three on this machine. The rules and the dashboard expect the job's name.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  - job_name: dlnode
    static_configs:
      - targets: ["127.0.0.1:8080", "127.0.0.1:8081", "127.0.0.1:8082"]
    # With aclEnable=true, and with TLS:
    # basic_auth: {username: operator, password_file: /etc/prometheus/dlnode-secret}
    # scheme: https
    # tls_config: {ca_file: /etc/prometheus/dlnode-ca.pem}
