# Hearth's alerts, for Prometheus. Every server has all the metrics, so `max` makes one series of them.
groups:
  - name: hearth
    rules:
      - alert: HearthDown
        expr: max(up{job="hearth"}) == 0
        for: 2m
        labels: {severity: page}
        annotations: {summary: "No API server answers, so no other alert can fire."}

      - alert: HostDown
        expr: max by (name) (hearth_ready{kind="Host"}) == 0
        for: 2m
        labels: {severity: page}
        annotations: {summary: "The host {{ $labels.name }} is not ready."}

      - alert: NoReplicaReady
        expr: |
          max by (kind, namespace, name) (hearth_replicas_ready) == 0
          and max by (kind, namespace, name) (hearth_replicas_desired) > 0
        for: 2m
        labels: {severity: page}
        annotations: {summary: "The {{ $labels.kind }} {{ $labels.namespace }}/{{ $labels.name }} has no ready replica."}

      - alert: ReplicasMissing
        expr: |
          0 < max by (kind, namespace, name) (hearth_replicas_ready)
            < max by (kind, namespace, name) (hearth_replicas_desired)
        for: 15m
        labels: {severity: ticket}
        annotations: {summary: "The {{ $labels.kind }} {{ $labels.namespace }}/{{ $labels.name }} lacks replicas."}

      - alert: RolloutStalled
        expr: max by (kind, namespace, name) (hearth_stalled{kind=~"App|Deployment"}) == 1
        for: 5m
        labels: {severity: ticket}
        annotations: {summary: "The {{ $labels.kind }} {{ $labels.namespace }}/{{ $labels.name }} cannot go on by itself."}

      - alert: KeepsRestarting
        expr: max by (kind, namespace, name) (hearth_restarts - min_over_time(hearth_restarts[15m])) >= 3
        labels: {severity: page}
        annotations: {summary: "The {{ $labels.kind }} {{ $labels.namespace }}/{{ $labels.name }} keeps restarting."}

      - alert: KilledForMemory
        expr: time() - max by (kind, namespace, name) (max_over_time(hearth_memory_kill_timestamp_seconds[15m])) < 900
        labels: {severity: ticket}
        annotations: {summary: "A process in the {{ $labels.kind }} {{ $labels.namespace }}/{{ $labels.name }} was killed for memory."}

      - alert: RunFailed
        expr: max by (kind, namespace, name) (hearth_run_failed) == 1
        for: 1m
        labels: {severity: page}
        annotations: {summary: "The last run of the {{ $labels.kind }} {{ $labels.namespace }}/{{ $labels.name }} has failed."}

      - alert: RunLate
        expr: max by (kind, namespace, name) (hearth_run_due_timestamp_seconds) < time()
        for: 15m
        labels: {severity: page}
        annotations: {summary: "A run of the {{ $labels.kind }} {{ $labels.namespace }}/{{ $labels.name }} is due, and has not started."}

      - alert: BackupFailed
        expr: max by (namespace, name) (hearth_backup_failed) == 1
        labels: {severity: page}
        annotations: {summary: "The last backup of the Volume {{ $labels.namespace }}/{{ $labels.name }} has failed."}

      - alert: BackupLate
        expr: max by (namespace, name) (hearth_backup_due_timestamp_seconds) < time()
        for: 1h
        labels: {severity: page}
        annotations: {summary: "A backup of the Volume {{ $labels.namespace }}/{{ $labels.name }} is due, and has not been made."}

      - alert: GitSyncNotReady
        expr: max by (namespace, name) (hearth_ready{kind="GitSync"}) == 0
        for: 15m
        labels: {severity: ticket}
        annotations: {summary: "The GitSync {{ $labels.namespace }}/{{ $labels.name }} is not in step with its repository."}

      - alert: VolumeUnusable
        expr: max by (namespace, name) (hearth_stalled{kind="Volume"}) == 1
        for: 2m
        labels: {severity: page}
        annotations: {summary: "The Volume {{ $labels.namespace }}/{{ $labels.name }} cannot be used."}

      - alert: VolumeNearlyFull
        expr: max by (namespace, name) (hearth_volume_used_bytes / hearth_volume_size_bytes) > 0.8
        for: 5m
        labels: {severity: page}
        annotations: {summary: "The Volume {{ $labels.namespace }}/{{ $labels.name }} is {{ $value | humanizePercentage }} full."}

      - alert: CertificateEnding
        expr: max by (kind, namespace, name) (hearth_certificate_expiry_timestamp_seconds) - time() < 10 * 86400
        for: 15m
        labels: {severity: page}
        annotations: {summary: "The certificate {{ $labels.namespace }}/{{ $labels.name }} is missing, or ends within ten days."}

      - alert: RequestsFail
        expr: |
          max by (kind, namespace, name) (
            rate(hearth_served_failures_total[5m]) / rate(hearth_served_seconds_count[5m])
          ) > 0.05
        for: 5m
        labels: {severity: page}
        annotations: {summary: "The {{ $labels.kind }} {{ $labels.namespace }}/{{ $labels.name }} fails {{ $value | humanizePercentage }} of its requests."}

      - alert: RequestsSlow
        expr: max by (kind, namespace, name) (histogram_quantile(0.95, rate(hearth_served_seconds_bucket[5m]))) > 2
        for: 15m
        labels: {severity: ticket}
        annotations: {summary: "The {{ $labels.kind }} {{ $labels.namespace }}/{{ $labels.name }} takes over 2 s for one request in 20."}
