# Prometheus alert rules for logbroker. Give each cluster a job of its own. See docs/monitoring.md.
#
# Lag is taken with `max by`, so that an alert fires once, though every broker reports it.
groups:
  - name: logbroker-lag
    rules:
      - alert: LogbrokerLagOld
        # A passing state excuses nothing, or a reader that crashes and resumes by turns would set off neither alert.
        expr: |
          max by (job, group, topic) (logbroker_group_lag_age_seconds) > 300
          unless on (job, group, topic) (
            count_over_time(logbroker_group_state{state="draining"}[5m])
            > ignoring (state) count_over_time(logbroker_group_lag_age_seconds[5m]) / 2
          )
          unless on (job, group, topic) ALERTS{alertname="LogbrokerStalled", alertstate="firing"}
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.group }} is {{ $value | humanizeDuration }} behind in {{ $labels.topic }}, and is not catching up"
      - alert: LogbrokerStalled
        expr: max by (job, group, topic) (logbroker_group_state{state="stalled"}) == 1
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.group }} has stopped processing {{ $labels.topic }}"
      - alert: LogbrokerRecordsLost
        expr: |
          max by (job, group, topic) (logbroker_group_lost_records)
          > max by (job, group, topic) (max_over_time(logbroker_group_lost_records[1h] offset 15m))
        labels: {severity: critical}
        annotations:
          summary: "Records of {{ $labels.topic }} were removed before {{ $labels.group }} processed them"
      - alert: LogbrokerLagUnknown
        expr: count by (job) (logbroker_info) unless on (job) logbroker_lag_measured == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "No broker of {{ $labels.job }} reports lag, so the lag alerts are blind"
      - alert: LogbrokerDeadLetters
        expr: sum by (job, queue) (increase(logbroker_dead_letters_total[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "Jobs of queue {{ $labels.queue }} have become dead letters"

  - name: logbroker-load
    rules:
      - alert: LogbrokerRefusing
        expr: sum by (job, topic, why) (rate(logbroker_refused_batches_total{why!="closed"}[2m])) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Producers to {{ $labels.topic }} keep being refused: {{ $labels.why }}"
      - alert: LogbrokerDropping
        expr: sum by (job, topic) (increase(logbroker_dropped_records_total[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.topic }} is at its backlog limit, and drops its oldest records"
      - alert: LogbrokerOverloaded
        expr: avg_over_time((logbroker_pressure_level > bool 0)[5m:30s]) > 0.5
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is slowing or shedding its heaviest producers"
      - alert: LogbrokerSlowSyncs
        expr: histogram_quantile(0.99, rate(logbroker_sync_duration_seconds_bucket[5m])) > 0.5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The disk of {{ $labels.instance }} takes over half a second to sync"

  - name: logbroker-cluster
    rules:
      - alert: LogbrokerDown
        # This names no job, and so knows a broker by its having answered within a day.
        expr: up == 0 and on (job, instance) last_over_time(logbroker_info[1d])
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot be scraped"
      - alert: LogbrokerOffline
        expr: sum by (job) (logbroker_partitions_offline) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "Partitions of {{ $labels.job }} are offline; lb cluster status says why"
      - alert: LogbrokerUnderMinInSync
        expr: sum by (job) (logbroker_partitions_under_min_in_sync) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "Partitions of {{ $labels.job }} have too few replicas in sync to take writes"
      - alert: LogbrokerUnderReplicated
        expr: sum by (job) (logbroker_partitions_under_replicated) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Partitions of {{ $labels.job }} have replicas out of sync"
      - alert: LogbrokerStoreAway
        expr: logbroker_metadata_store_reachable == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot reach etcd, so nothing can be elected or created"
      - alert: LogbrokerDiskFilling
        expr: |
          logbroker_disk_free_bytes / logbroker_disk_size_bytes < 0.1
          or logbroker_disk_free_bytes / logbroker_disk_size_bytes < 0.4
          and predict_linear(logbroker_disk_free_bytes[1h], 4 * 3600) < 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The disk of {{ $labels.instance }} is nearly full, or will be within four hours"
      - alert: LogbrokerCertificateExpiring
        expr: logbroker_tls_expiry_time_seconds - time() < 14 * 86400
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The TLS certificate that {{ $labels.instance }} uses expires in {{ $value | humanizeDuration }}"
