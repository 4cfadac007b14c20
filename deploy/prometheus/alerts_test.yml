# promtool test rules alerts_test.yml.
rule_files: [alerts.yml]

tests:
  - name: a healthy proxy, with retained segments and a short pause, fires nothing
    interval: 1m
    input_series:
      - {series: 'up{job="chproxy-wal"}', values: 1x30}
      - {series: chproxy_wal_ready, values: 1x30}
      - {series: chproxy_wal_disk_used_bytes, values: 95x30}
      - {series: chproxy_wal_disk_retained_bytes, values: 90x30}
      - {series: chproxy_wal_disk_max_bytes, values: 100x30}
      - {series: chproxy_wal_disk_free_bytes, values: 1000x30}
      - {series: 'chproxy_wal_endpoint_up{endpoint="a"}', values: 1x25 0 0 1 1 1}
      - {series: 'chproxy_wal_oldest_pending_seconds{table="db.t"}', values: 0+60x30}
      - {series: 'chproxy_wal_paused{table="db.t"}', values: 1x30}
      - {series: 'chproxy_wal_quarantined_rows{table="db.t"}', values: 0x30}
      - {series: 'chproxy_wal_damaged_bytes{table="db.t"}', values: 0x30}
      - {series: 'chproxy_wal_possible_duplicates_total{table="db.t"}', values: 0x30}
      - {series: 'chproxy_wal_refused_requests_total{reason="bad_data"}', values: 0x25 1x4}
      - {series: 'chproxy_wal_fsync_seconds_bucket{le="0.01"}', values: 0+100x30}
      - {series: 'chproxy_wal_fsync_seconds_bucket{le="+Inf"}', values: 0+100x30}
    promql_expr_test:
      - {expr: 'ALERTS{alertstate="firing"}', eval_time: 28m, exp_samples: []}

  - name: a long outage fills the filesystem before the quota
    interval: 1m
    input_series:
      - {series: 'chproxy_wal_endpoint_up{endpoint="a"}', values: 0x30}
      - {series: 'chproxy_wal_oldest_pending_seconds{table="db.t"}', values: 0+60x30}
      - {series: 'chproxy_wal_paused{table="db.t"}', values: 0x30}
      - {series: chproxy_wal_disk_used_bytes, values: 90x30}
      - {series: chproxy_wal_disk_retained_bytes, values: 0x30}
      - {series: chproxy_wal_disk_max_bytes, values: 1000x30}
      - {series: chproxy_wal_disk_free_bytes, values: 10x30}
      - {series: chproxy_wal_ready, values: 1x20 0x9}
    alert_rule_test:
      - alertname: ChproxyWalEndpointDown
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, endpoint: a}
            exp_annotations: {summary: "ClickHouse at a does not answer."}
      - alertname: ChproxyWalBacklogOld
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, table: db.t}
            exp_annotations: {summary: "Rows for db.t have waited 15m 0s."}
      - alertname: ChproxyWalDiskFilling
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: "The log fills 90% of its quota or of the room on its filesystem."}
      - {alertname: ChproxyWalRefusingInserts, eval_time: 20m, exp_alerts: []}
      - alertname: ChproxyWalRefusingInserts
        eval_time: 23m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: "The log is full or its disk fails, so producers are refused."}

  - name: each other fault fires its own alert
    interval: 1m
    input_series:
      - {series: 'up{job="chproxy-wal"}', values: 0x90}
      - {series: 'chproxy_wal_refused_requests_total{reason="full"}', values: 0+1x90}
      - {series: 'chproxy_wal_refused_requests_total{reason="bad_data"}', values: 0+1x90}
      - {series: 'chproxy_wal_oldest_pending_seconds{table="db.forgotten"}', values: 0+60x90}
      - {series: 'chproxy_wal_paused{table="db.forgotten"}', values: 1x90}
      - {series: 'chproxy_wal_quarantined_rows{table="db.t"}', values: 3x90}
      - {series: 'chproxy_wal_damaged_bytes{table="db.t"}', values: 100x90}
      - {series: 'chproxy_wal_possible_duplicates_total{table="db.rose"}', values: 0x70 1x19}
      - {series: 'chproxy_wal_possible_duplicates_total{table="db.restarted"}', values: _x70 1x20}
      - {series: 'chproxy_wal_possible_duplicates_total{table="db.long_ago"}', values: 1x90}
      - {series: 'chproxy_wal_fsync_seconds_bucket{le="0.5"}', values: 0+90x90}
      - {series: 'chproxy_wal_fsync_seconds_bucket{le="2"}', values: 0+100x90}
      - {series: 'chproxy_wal_fsync_seconds_bucket{le="+Inf"}', values: 0+100x90}
    promql_expr_test:
      - expr: 'count by (alertname, table, reason) (ALERTS{alertstate="firing"})'
        eval_time: 80m
        exp_samples:
          - {labels: '{alertname="ChproxyWalDown"}', value: 1}
          - {labels: '{alertname="ChproxyWalRefusingInserts"}', value: 1}
          - {labels: '{alertname="ChproxyWalBadRequests", reason="bad_data"}', value: 1}
          - {labels: '{alertname="ChproxyWalBacklogOld", table="db.forgotten"}', value: 1}
          - {labels: '{alertname="ChproxyWalQuarantine", table="db.t"}', value: 1}
          - {labels: '{alertname="ChproxyWalDamage", table="db.t"}', value: 1}
          - {labels: '{alertname="ChproxyWalPossibleDuplicates", table="db.rose"}', value: 1}
          - {labels: '{alertname="ChproxyWalPossibleDuplicates", table="db.restarted"}', value: 1}
          - {labels: '{alertname="ChproxyWalSlowDisk"}', value: 1}
