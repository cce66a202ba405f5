# Prometheus alert rules for Shunter. docs/how-to/watching.md describes the metrics.
# Every gateway reports the same gauges, hence `max`. Each replica counts its own share, hence `sum`.
groups:
  - name: shunter
    rules:
      - alert: ShunterGatewayDown
        expr: absent(shunter_bus_up)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No gateway answers Prometheus.
          description: Without one, backlogs and replicas are not reported either.

      - alert: ShunterBusDown
        expr: max(shunter_bus_up) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: No gateway can reach NATS.
          description: No task moves until it is back. Check the NATS servers and their storage.

      - alert: ShunterBlocked
        expr: max(shunter_blocked) == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: No task can advance, as the log is full or NATS takes no writes.
          description: "The gateway's /readyz, or `shunter doctor`, has the cause and the fix."

      - alert: ShunterWorkerMissing
        # A worker that is scaled to zero is in order for as long as nothing waits for it.
        expr: >
          sum by (worker) (max by (worker, queue, state) (shunter_queue_messages)) > 0
          and max by (worker) (shunter_replicas) == 0
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: "The {{ $labels.worker }} worker has no replica, and a backlog of {{ $value }}."
          description: Start one, or read the log of the one that stopped.

      - alert: ShunterQueueBehind
        # Background calls are meant to wait.
        expr: >
          max by (worker, queue) (shunter_queue_oldest_seconds{queue!~".*-background.*"}) > 300
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "A message has waited {{ $value | humanizeDuration }} in the queue {{ $labels.queue }}."
          description: >-
            Add {{ $labels.worker }} replicas, or check what they need:
            PostgreSQL for the queue ailog, and the collector for ailog-traces.

      - alert: ShunterDeadLetters
        expr: sum by (queue) (increase(shunter_dead_letters_total[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "A message in the queue {{ $labels.queue }} kept failing, and was set aside."
          description: "`shunter dead-letter list` has the cause."

      - alert: ShunterTasksFailing
        expr: >
          sum(increase(shunter_tasks_total{event="failed"}[30m])) >= 3
          and sum(increase(shunter_tasks_total{event="failed"}[30m]))
          > sum(increase(shunter_tasks_total{event="completed"}[30m])) / 4
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: More than a fifth of the tasks fail.
          description: "`shunter task list --state failed` shows which."

      - alert: ShunterModelFailing
        expr: >
          sum by (model) (rate(shunter_model_attempts_total{outcome=~"request_failed|rate_limited"}[10m]))
          / sum by (model) (rate(shunter_model_attempts_total[10m])) > 0.5
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the requests to {{ $labels.model }} fail."
          description: "`shunter log list --status error` has the server's replies."

      - alert: ShunterGpuWaitsLong
        expr: >
          histogram_quantile(0.95,
          sum by (gpu, le) (rate(shunter_gpu_wait_seconds_bucket{priority="foreground"}[15m]))) > 120
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Foreground calls wait {{ $value | humanizeDuration }} for GPU {{ $labels.gpu }}."
          description: "`shunter gpu status` says why."

      - alert: ShunterGpuThrashing
        expr: sum by (gpu) (rate(shunter_gpu_swap_seconds_total[15m])) > 0.3
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "GPU {{ $labels.gpu }} spends {{ $value | humanizePercentage }} of its time on swaps."
          description: Give more tiers the same model, or lower contexts until the models fit together.

      - alert: ShunterSpendingFast
        # A fifth of the default monthly budget.
        expr: sum(increase(shunter_cost_usd_total[1h])) > 10
        labels: {severity: warning}
        annotations:
          summary: '{{ $value | printf "%.2f" }} dollars were spent in the last hour.'
          description: "`shunter cost` shows on what."

      - alert: ShunterLogFilling
        expr: max(shunter_log_bytes / shunter_log_limit_bytes) > 0.7
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The log is {{ $value | humanizePercentage }} full. At 80%, new tasks are refused."
          description: Raise log_max_gb, or check that the ailog worker archives and trims it.
