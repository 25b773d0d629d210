# Prometheus alert rules. docs/metrics.md explains them, and alerts_test.yaml tests them.
groups:
  - name: keyload
    rules:
      - alert: KeyloadNodeDown
        expr: up{job=~"keyload.*"} == 0
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.instance }} does not answer. Start it before another member fails."}
      - alert: KeyloadNodeNotReady
        expr: keyload_ready == 0
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.instance }} cannot serve. Its log says why."}
      - alert: KeyloadMemberUnreachable
        expr: min by (job, member) (keyload_member_reachable) == 0
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "The leader cannot reach {{ $labels.member }}."}
      - alert: KeyloadDiskFilling
        expr: predict_linear(keyload_disk_free_bytes[6h], 24 * 3600) < 256 * 1024 * 1024
        for: 1h
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} will refuse new data within a day."}
      - alert: KeyloadDiskLow
        expr: keyload_disk_low == 1
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.instance }} refuses new data. Purge, or add space."}
      - alert: KeyloadStoreCannotWrite
        expr: keyload_checkpoints_failing == 1
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.instance }} lacks the space or the descriptors to write its store."}
      - alert: KeyloadSnapshotRefused
        expr: keyload_snapshot_refused == 1
        for: 5m
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.instance }} cannot catch up. Make room on its disk."}
      - alert: KeyloadEraseUnfinished
        expr: keyload_unfinished_erase_seconds > 600
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "Erased data is still on the disk of {{ $labels.instance }}."}
      - alert: KeyloadCorruption
        # A series that is new has no increase yet.
        expr: |
          sum by (job, instance) (
            increase(keyload_requests_total{code="Corruption"}[1h]) > 0
            or (keyload_requests_total{code="Corruption"} unless keyload_requests_total{code="Corruption"} offset 1h)
          )
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.instance }} has damaged files. Replace its folder."}
      - alert: KeyloadReplicaDiverged
        expr: keyload_diverged_at > 0
        labels: {severity: critical}
        annotations: {summary: "The data of {{ $labels.instance }} differs from that of the others."}
      - alert: KeyloadUpgradeUnfinished
        expr: max by (job) (keyload_member_max_cluster_version) > max by (job) (keyload_cluster_version)
        for: 1h
        labels: {severity: warning}
        annotations: {summary: "Upgrade the remaining members."}
      - alert: KeyloadLeaderFlapping
        expr: max by (job) (increase(keyload_leader_changes_total[15m])) > 5
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "The leader keeps changing. Check the disks, the network and the clocks."}
      - alert: KeyloadRestorePaused
        expr: max by (job) (keyload_paused) == 1
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "The restored cluster serves only admin until cluster/resume."}
      - alert: KeyloadQueueDead
        expr: max by (job, tenant, database, queue) (keyload_queue_dead) > 0
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "The queue {{ $labels.queue }} has dead items. Redrive or discard them."}
      - alert: KeyloadQueueLagging
        expr: max by (job, tenant, database, queue) (keyload_queue_oldest_ready_seconds) > 600
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "Work of the queue {{ $labels.queue }} has been due for over ten minutes."}
      - alert: KeyloadGroupDead
        expr: max by (job, tenant, database, group) (keyload_group_dead) > 0
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "The group {{ $labels.group }} has dead items. Redrive or discard them."}
      - alert: KeyloadGroupLagging
        expr: max by (job, tenant, database, group) (keyload_group_oldest_ready_seconds) > 600
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "Work of the group {{ $labels.group }} has been due for over ten minutes."}
      - alert: KeyloadScheduleFailing
        expr: max by (job, tenant, database, schedule) (keyload_schedule_failing) > 0
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "The schedule {{ $labels.schedule }} cannot enqueue. schedules/get says why."}
      - alert: KeyloadSchedulesOverdue
        expr: min by (job) (keyload_schedules_overdue_seconds) > 60
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "Schedules are over a minute late."}
      - alert: KeyloadArchiveLagging
        expr: min by (job) (keyload_archive_lag_seconds) > 60
        for: 5m
        labels: {severity: critical}
        annotations: {summary: "The latest commits are not in the archive. cluster/status says why."}
      - alert: KeyloadArchiveFailing
        expr: max by (job) (keyload_archive_failing) == 1
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "The archive cannot be written or expired. cluster/status says why."}
      - alert: KeyloadArchiveGap
        expr: time() - max by (job) (keyload_archive_last_gap_timestamp_seconds > 0) < 24 * 3600
        labels: {severity: warning}
        annotations: {summary: "The archive has lost some history. `keyload backup list` shows which."}
