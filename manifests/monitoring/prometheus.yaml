global:
  scrape_interval: 30s
  evaluation_interval: 30s
rule_files: [rules.yaml]
alerting:
  alertmanagers:
    - static_configs: [{targets: ["alertmanager:9093"]}]
scrape_configs:
  - job_name: hearth
    scheme: https
    static_configs: [{targets: ["kubernetes.default.svc"]}]
    authorization: {credentials_file: /var/run/secrets/kubernetes.io/serviceaccount/token}
    tls_config: {ca_file: /var/run/secrets/kubernetes.io/serviceaccount/ca.crt}
