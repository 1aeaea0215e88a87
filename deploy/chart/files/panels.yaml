# The panels of the Grafana dashboard, three to a row. Each query is listed under its legend.
- title: Chips
  unit: short
  queries:
    healthy: max(sirdar_scheduler_healthy_chips)
    free: max(sirdar_scheduler_free_chips)
    fragmented: max(sirdar_scheduler_fragmented_chips)
- title: Waiting
  unit: short
  queries:
    gangs: max(sirdar_scheduler_waiting_groups)
    pods: max(sirdar_scheduler_waiting_pods)
- title: Wait in the queue
  unit: s
  queries:
    median: histogram_quantile(0.5, sum by (le) (rate(sirdar_scheduler_queue_wait_seconds_bucket[30m])))
    p95: histogram_quantile(0.95, sum by (le) (rate(sirdar_scheduler_queue_wait_seconds_bucket[30m])))
- title: AI core use
  unit: percent
  queries:
    "{{node}}": avg by (node) (npu_chip_info_utilization)
- title: Hottest chip
  unit: celsius
  queries:
    "{{node}}": max by (node) (npu_chip_info_temperature)
- title: Chips with a fault
  unit: short
  queries:
    "{{level}}": count by (level) (sirdar_chip_fault_level{level!="NormalNPU"})
- title: Job restarts in the last hour
  unit: short
  queries:
    "{{cause}}": sum by (cause) (increase(sirdar_job_restarts_total[1h]))
- title: From a fault to running again
  unit: s
  queries:
    p95: histogram_quantile(0.95, sum by (le) (rate(sirdar_recovery_seconds_bucket[6h])))
- title: Chip-hours lost in the last day
  unit: short
  queries:
    lost: sum(increase(sirdar_chip_hours_lost_total[1d]))
