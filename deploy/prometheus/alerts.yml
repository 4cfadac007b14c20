# docs/runbook.md has a section for each alert. Scrape the proxies as the job chproxy-wal.
groups:
  - name: chproxy-wal
    rules:
      - alert: ChproxyWalDown
        expr: up{job="chproxy-wal"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "The proxy does not answer, and its pending rows are not shipping."

      - alert: ChproxyWalRefusingInserts
        # A table's own quota refuses inserts while the proxy as a whole is ready.
        expr: >-
          chproxy_wal_ready == 0
          or sum without (reason) (rate(chproxy_wal_refused_requests_total{reason=~"full|disk_fault"}[2m])) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The log is full or its disk fails, so producers are refused."

      - alert: ChproxyWalDiskFilling
        # Retained segments give way, so they count as room.
        expr: >-
          (chproxy_wal_disk_used_bytes - chproxy_wal_disk_retained_bytes)
          / ((chproxy_wal_disk_max_bytes < chproxy_wal_disk_used_bytes + chproxy_wal_disk_free_bytes)
             or (chproxy_wal_disk_used_bytes + chproxy_wal_disk_free_bytes)) > 0.8
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "The log fills {{ $value | humanizePercentage }} of its quota or of the room on its filesystem."

      - alert: ChproxyWalEndpointDown
        expr: chproxy_wal_endpoint_up == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "ClickHouse at {{ $labels.endpoint }} does not answer."

      - alert: ChproxyWalBacklogOld
        # A pause gets an hour before it counts as forgotten.
        expr: >-
          (chproxy_wal_oldest_pending_seconds > 600 unless chproxy_wal_paused == 1)
          or chproxy_wal_oldest_pending_seconds > 3600
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "Rows for {{ $labels.table }} have waited {{ $value | humanizeDuration }}."

      - alert: ChproxyWalQuarantine
        expr: chproxy_wal_quarantined_rows > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} acknowledged rows for {{ $labels.table }} are in quarantine."

      - alert: ChproxyWalDamage
        expr: chproxy_wal_damaged_bytes > 0
        labels: {severity: critical}
        annotations:
          summary: "Stored rows for {{ $labels.table }} failed their checksum."

      - alert: ChproxyWalPossibleDuplicates
        # Doubt often comes with a restart, and increase() misses a counter that starts above zero.
        expr: >-
          increase(chproxy_wal_possible_duplicates_total[1h]) > 0
          or (chproxy_wal_possible_duplicates_total > 0 unless chproxy_wal_possible_duplicates_total offset 1h)
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.table }} may have stored a shipment twice."

      - alert: ChproxyWalBadRequests
        expr: rate(chproxy_wal_refused_requests_total{reason!~"full|disk_fault"}[5m]) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Requests keep being refused as {{ $labels.reason }}."

      - alert: ChproxyWalSlowDisk
        expr: histogram_quantile(0.99, rate(chproxy_wal_fsync_seconds_bucket[5m])) > 0.5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "One fsync in a hundred takes over half a second, and acks wait for it."
