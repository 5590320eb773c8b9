# docs/runbook.md says what to do about each.
groups:
  - name: defib
    rules:
      - alert: DefibApprovalNeeded
        expr: defib_open_events{state="waiting-approval"} > 0
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "A repair on {{ $labels.node }} waits for approval"}
      - alert: DefibRepairFailed
        expr: defib_open_events{state="failed"} > 0
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "A repair on {{ $labels.node }} has failed"}
      - alert: DefibRepairBlocked
        expr: sum without (state) (defib_open_events{state=~"blocked|missing-firmware"}) > 0
        for: 1h
        labels: {severity: warning}
        annotations: {summary: "A repair on {{ $labels.node }} has been blocked for an hour"}
      - alert: DefibTooManyFaults
        expr: max by (plan) (defib_plan_max_faulty_exceeded) > 0
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "More nodes are faulty than plan {{ $labels.plan }} allows for"}
      - alert: DefibDeviceDegraded
        expr: defib_device_degraded > 0
        for: 30m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.device }} on {{ $labels.node }} is degraded: {{ $labels.cause }}"}
      - alert: DefibHostPartDegraded
        expr: defib_host_part_degraded > 0
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.part }} on {{ $labels.node }} is degraded: {{ $labels.cause }}"}
      - alert: DefibGpusUnwatched
        expr: defib_health_source_unwatched{source="nvidia-smi"} > 0 unless on (node) defib_open_events > 0
        for: 1h
        labels: {severity: warning}
        annotations: {summary: "nvidia-smi has not been read on {{ $labels.node }} for an hour"}
      - alert: DefibRolloutStopped
        expr: max by (kind, rollout) (defib_rollout_stopped) > 0
        for: 1m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.kind }} {{ $labels.rollout }} has stopped at a failure"}
      - alert: DefibAgentImpaired
        expr: defib_problems > 0
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "The agent on {{ $labels.node }} has a problem with its {{ $labels.area }}"}
      - alert: DefibNoReconciler
        expr: absent(defib_reconciler_leader == 1)
        for: 5m
        labels: {severity: critical}
        annotations: {summary: "No reconciler leads, so nothing is quarantined, repaired or released"}
      - alert: DefibReconcilerStopped
        expr: max(defib_reconciler_stopped) > 0
        for: 30m
        labels: {severity: critical}
        annotations: {summary: "An uninstall has not finished, so nothing is quarantined, repaired or released"}
      - alert: DefibUnreadableObject
        expr: max by (kind) (defib_unreadable_objects) > 0
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "The reconciler cannot read a {{ $labels.kind }}, and leaves it alone"}
