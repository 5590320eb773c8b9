# docs/runbook.md says what to do about each.
groups:
  - name: defib
    rules:
      # DefibTooManyFaults pages once for all the events that wait because of it.
      - alert: DefibNeedsPerson
        expr: max by (event, node, device, fault, reason) (defib_event_needs_person{reason!="TooManyFaults"}) > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.fault }} of {{ or $labels.device \"the host\" }} on {{ $labels.node }} needs a person: {{ $labels.reason }}"
          description: "Run: kubectl defib describe {{ $labels.event }}"
          runbook_url: "docs/runbook.md#{{ $labels.reason | toLower }}"
      - alert: DefibAgentSilent
        expr: max by (node) (defib_agent_silent) > 0
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "The agent on {{ $labels.node }} has stopped reporting, so its GPUs are not watched"}
      - alert: DefibAgentMissing
        expr: max by (node) (defib_agent_missing) > 0
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.node }} has GPUs and no agent"}
      - alert: DefibSlotStuck
        expr: max by (node) (defib_slot_stuck) > 0
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "A repair on {{ $labels.node }} cannot end, and keeps its place in the budget"}
      - alert: DefibLongDrain
        expr: sum without (state) (defib_open_events{state=~"waiting-approval|draining|failed"}) > 0 unless on (node) defib_event_needs_person
        for: 1d
        labels: {severity: warning}
        annotations: {summary: "A repair on {{ $labels.node }} has waited a day for pods to go"}
      - alert: DefibWebhookFailing
        expr: sum(increase(defib_webhook_notifications_total{result!="sent"}[30m])) > 0
        labels: {severity: warning}
        annotations: {summary: "The webhook has missed changes of events"}
      - alert: DefibRepairBlocked
        expr: sum without (state) (defib_open_events{state=~"blocked|missing-firmware"}) > 0 unless on (node) defib_event_needs_person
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
