rule_files: [alerts.yaml]
tests:
  - name: Timers for tomorrow, a rolling upgrade and a brief failure raise no alert
    interval: 1m
    input_series:
      - {series: 'up{job="keyload",instance="db1"}', values: 1x120}
      - {series: 'keyload_ready{job="keyload",instance="db1"}', values: 1x60 0 1x59}
      - {series: 'keyload_member_reachable{job="keyload",instance="db1",member="db3"}', values: 1x120}
      - {series: 'keyload_disk_free_bytes{job="keyload",instance="db1"}', values: 100000000000-1000000x120}
      - {series: 'keyload_disk_low{job="keyload",instance="db1"}', values: 0x120}
      - {series: 'keyload_checkpoints_failing{job="keyload",instance="db1"}', values: 0x120}
      - {series: 'keyload_snapshot_refused{job="keyload",instance="db1"}', values: 0x120}
      - {series: 'keyload_unfinished_erase_seconds{job="keyload",instance="db1"}', values: 90x120}
      - {series: 'keyload_requests_total{job="keyload",instance="db1",code="Corruption"}', values: 1x120}
      - {series: 'keyload_diverged_at{job="keyload",instance="db1"}', values: 0x120}
      - {series: 'keyload_cluster_version{job="keyload",instance="db1"}', values: 1x100 2x20}
      - {series: 'keyload_member_max_cluster_version{job="keyload",instance="db1",member="db1"}', values: 1x80 2x40}
      - {series: 'keyload_leader_changes_total{job="keyload",instance="db1"}', values: 1x110 4x10}
      - {series: 'keyload_paused{job="keyload",instance="db1"}', values: 0x120}
      - {series: 'keyload_queue_lag{job="keyload",instance="db1",tenant="t",database="d",queue="q"}', values: 1+5x120}
      - {series: 'keyload_queue_dead{job="keyload",instance="db1",tenant="t",database="d",queue="q"}', values: 0x120}
      - {series: 'keyload_queue_oldest_ready_seconds{job="keyload",instance="db1",tenant="t",database="d",queue="q"}', values: 0x120}
      - {series: 'keyload_group_dead{job="keyload",instance="db1",tenant="t",database="d",group="g"}', values: 0x120}
      - {series: 'keyload_group_oldest_ready_seconds{job="keyload",instance="db1",tenant="t",database="d",group="g"}', values: 30x120}
      - {series: 'keyload_schedule_failing{job="keyload",instance="db1",tenant="t",database="d",schedule="s"}', values: _x60 1 1 stale}
      - {series: 'keyload_schedules_overdue_seconds{job="keyload",instance="db1"}', values: 0x120}
      - {series: 'keyload_archive_lag_seconds{job="keyload",instance="db1"}', values: 0.5x80 90 150 0.5x38}
      - {series: 'keyload_archive_failing{job="keyload",instance="db1"}', values: 0x80 1 1 0x38}
      - {series: 'keyload_archive_last_gap_timestamp_seconds{job="keyload",instance="db1"}', values: 0x120}
    promql_expr_test:
      # The first hour is left out, since the damage that was met before it counts as new.
      - expr: count by (alertname) (count_over_time(ALERTS{alertstate="firing"}[59m]))
        eval_time: 2h
        exp_samples: []

  - name: Each fault raises its alert
    interval: 1m
    input_series:
      - {series: 'up{job="keyload",instance="db1"}', values: 0x120}
      - {series: 'keyload_ready{job="keyload",instance="db1"}', values: 0x120}
      - {series: 'keyload_member_reachable{job="keyload",instance="db1",member="db3"}', values: 0x120}
      - {series: 'keyload_disk_free_bytes{job="keyload",instance="db1"}', values: 10000000000-10000000x120}
      - {series: 'keyload_disk_low{job="keyload",instance="db1"}', values: 1x120}
      - {series: 'keyload_checkpoints_failing{job="keyload",instance="db1"}', values: 1x120}
      - {series: 'keyload_snapshot_refused{job="keyload",instance="db1"}', values: 1x120}
      - {series: 'keyload_unfinished_erase_seconds{job="keyload",instance="db1"}', values: 0+60x120}
      - {series: 'keyload_requests_total{job="keyload",instance="db1",code="Corruption"}', values: _x100 1x20}
      - {series: 'keyload_diverged_at{job="keyload",instance="db1"}', values: 57x120}
      - {series: 'keyload_cluster_version{job="keyload",instance="db1"}', values: 1x120}
      - {series: 'keyload_member_max_cluster_version{job="keyload",instance="db1",member="db1"}', values: 2x120}
      - {series: 'keyload_leader_changes_total{job="keyload",instance="db1"}', values: 0+1x120}
      - {series: 'keyload_paused{job="keyload",instance="db1"}', values: 1x120}
      - {series: 'keyload_queue_dead{job="keyload",instance="db1",tenant="t",database="d",queue="q"}', values: 1x120}
      - {series: 'keyload_queue_oldest_ready_seconds{job="keyload",instance="db1",tenant="t",database="d",queue="q"}', values: 0+60x120}
      - {series: 'keyload_group_dead{job="keyload",instance="db1",tenant="t",database="d",group="g"}', values: 1x120}
      - {series: 'keyload_group_oldest_ready_seconds{job="keyload",instance="db1",tenant="t",database="d",group="g"}', values: 0+60x120}
      - {series: 'keyload_schedule_failing{job="keyload",instance="db1",tenant="t",database="d",schedule="s"}', values: 1x120}
      - {series: 'keyload_schedules_overdue_seconds{job="keyload",instance="db1"}', values: 0+60x120}
      - {series: 'keyload_archive_lag_seconds{job="keyload",instance="db1"}', values: 0+60x120}
      - {series: 'keyload_archive_failing{job="keyload",instance="db1"}', values: 1x120}
      - {series: 'keyload_archive_last_gap_timestamp_seconds{job="keyload",instance="db1"}', values: 0x60 3600x60}
      - {series: 'keyload_queue_oldest_ready_seconds{job="keyload",instance="db2",tenant="t",database="d",queue="q"}', values: 0+60x120}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 2h
        exp_samples:
          - {labels: '{alertname="KeyloadNodeDown"}', value: 1}
          - {labels: '{alertname="KeyloadNodeNotReady"}', value: 1}
          - {labels: '{alertname="KeyloadMemberUnreachable"}', value: 1}
          - {labels: '{alertname="KeyloadDiskFilling"}', value: 1}
          - {labels: '{alertname="KeyloadDiskLow"}', value: 1}
          - {labels: '{alertname="KeyloadStoreCannotWrite"}', value: 1}
          - {labels: '{alertname="KeyloadSnapshotRefused"}', value: 1}
          - {labels: '{alertname="KeyloadEraseUnfinished"}', value: 1}
          - {labels: '{alertname="KeyloadCorruption"}', value: 1}
          - {labels: '{alertname="KeyloadReplicaDiverged"}', value: 1}
          - {labels: '{alertname="KeyloadUpgradeUnfinished"}', value: 1}
          - {labels: '{alertname="KeyloadLeaderFlapping"}', value: 1}
          - {labels: '{alertname="KeyloadRestorePaused"}', value: 1}
          - {labels: '{alertname="KeyloadQueueDead"}', value: 1}
          - {labels: '{alertname="KeyloadQueueLagging"}', value: 1}
          - {labels: '{alertname="KeyloadGroupDead"}', value: 1}
          - {labels: '{alertname="KeyloadGroupLagging"}', value: 1}
          - {labels: '{alertname="KeyloadScheduleFailing"}', value: 1}
          - {labels: '{alertname="KeyloadSchedulesOverdue"}', value: 1}
          - {labels: '{alertname="KeyloadArchiveLagging"}', value: 1}
          - {labels: '{alertname="KeyloadArchiveFailing"}', value: 1}
          - {labels: '{alertname="KeyloadArchiveGap"}', value: 1}
