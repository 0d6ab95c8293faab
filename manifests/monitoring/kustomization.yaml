# Prometheus with Hearth's alerts, and an Alertmanager that sends them on. See docs/monitoring.md.
namespace: monitoring
resources: [workloads.yaml]
configMapGenerator:
  - name: prometheus
    files: [prometheus.yaml, rules.yaml]
