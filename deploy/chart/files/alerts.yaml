groups:
  - name: sirdar
    rules:
      - alert: SirdarIsNotWorking
        expr: absent(sirdar_part_active == 1)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No replica of sirdar-control is working. Run `sirdar doctor`.
      - alert: SirdarBreakerOpen
        expr: max(sirdar_recovery_breaker_open) == 1
        labels: {severity: critical}
        annotations:
          summary: So many nodes turned faulty at once that jobs are no longer moved off them.
      - alert: SirdarBindingsFail
        expr: sum(rate(sirdar_scheduler_failed_bindings_total[10m])) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The API server keeps refusing Bindings. See the FailedBinding Events.
      - alert: SirdarDriverHung
        expr: min by (node) (sirdar_chip_health_known) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The Ascend driver on {{ $labels.node }} does not answer.
      - alert: SirdarChipNeedsOperator
        expr: max by (node, id) (sirdar_chip_reset_state{state="manual"}) == 1
        labels: {severity: warning}
        annotations:
          summary: No reset cured chip {{ $labels.id }} of {{ $labels.node }}. See `sirdar get chips`.
      - alert: SirdarChipUnavailable
        expr: min by (node, id) (sirdar_chip_available) == 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: Chip {{ $labels.id }} of {{ $labels.node }} has taken no pods for an hour.
