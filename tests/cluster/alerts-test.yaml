rule_files: [../../manifests/charts/defib/files/alerts.yaml]
tests:
  - name: a quiet cluster fires nothing
    interval: 1m
    input_series:
      - {series: 'defib_open_events{node="a",state="waiting-approval"}', values: "0 1 1 1 0x100"}
      - {series: 'defib_open_events{node="a",state="blocked"}', values: "1x30 0x80"}
      - {series: 'defib_open_events{node="a",state="draining"}', values: "1x110"}
      - {series: 'defib_open_events{node="b",state="failed"}', values: "1x110"}
      - {series: 'defib_webhook_notifications_total{result="sent"}', values: "0+1x110"}
      - {series: 'defib_reconciler_leader{pod="leads"}', values: "1x110"}
      - {series: 'defib_reconciler_stopped{pod="leads"}', values: "1x20 0x90"}
      - {series: 'defib_reconciler_leader{pod="waits"}', values: "0x110"}
    promql_expr_test:
      - {expr: 'count_over_time(ALERTS{alertstate="firing"}[100m])', eval_time: 100m, exp_samples: []}
  - name: each alert fires, and names where
    interval: 1m
    input_series:
      - {series: 'defib_open_events{node="a",state="waiting-approval"}', values: "1x70"}
      - {series: 'defib_open_events{node="b",state="failed"}', values: "1x1600"}
      - {series: 'defib_open_events{node="h",state="draining"}', values: "1x1600"}
      - {series: 'defib_event_needs_person{event="evt-b",node="b",device="0000:03:00.0",fault="gpu-lost",reason="ResetFailed",pod="leads"}', values: "1x1600"}
      - {series: 'defib_event_needs_person{event="evt-b",node="b",device="0000:03:00.0",fault="gpu-lost",reason="ResetFailed",pod="waits"}', values: "1x70"}
      - {series: 'defib_event_needs_person{event="evt-i",node="i",reason="TooManyFaults"}', values: "1x70"}
      - {series: 'defib_agent_silent{node="f"}', values: "1x70"}
      - {series: 'defib_agent_missing{node="g"}', values: "1x70"}
      - {series: 'defib_slot_stuck{node="f"}', values: "1x70"}
      - {series: 'defib_webhook_notifications_total{result="failed"}', values: "0x5 1x65"}
      - {series: 'defib_open_events{node="c",state="blocked"}', values: "1x30 0x40"}
      - {series: 'defib_open_events{node="c",state="missing-firmware"}', values: "0x30 1x40"}
      - {series: 'defib_plan_max_faulty_exceeded{plan="gpus",pod="p"}', values: "1x70"}
      - {series: 'defib_device_degraded{node="e",device="0000:03:00.0",cause="link-width"}', values: "1x70"}
      - {series: 'defib_host_part_degraded{node="e",part="port 0000:19:00.0/1",cause="port-flaps"}', values: "1x70"}
      - {series: 'defib_health_source_unwatched{node="e",source="nvidia-smi"}', values: "1x70"}
      - {series: 'defib_health_source_unwatched{node="e",source="bmc"}', values: "1x70"}
      - {series: 'defib_health_source_unwatched{node="a",source="nvidia-smi"}', values: "1x70"}
      - {series: 'defib_rollout_stopped{kind="DPUSet",rollout="rack",pod="p"}', values: "1x70"}
      - {series: 'defib_problems{node="d",area="journal"}', values: "1x70"}
      - {series: 'defib_reconciler_leader{pod="waits"}', values: "0x70"}
      - {series: 'defib_reconciler_stopped{pod="waits"}', values: "1x70"}
      - {series: 'defib_unreadable_objects{kind="NodeRecovery",pod="waits"}', values: "1x70"}
    alert_rule_test:
      - alertname: DefibNeedsPerson
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: critical, event: evt-b, node: b, device: "0000:03:00.0", fault: gpu-lost, reason: ResetFailed}
            exp_annotations:
              summary: "gpu-lost of 0000:03:00.0 on b needs a person: ResetFailed"
              description: "Run: kubectl defib describe evt-b"
              runbook_url: docs/runbook.md#resetfailed
      - alertname: DefibAgentSilent
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, node: f}
            exp_annotations: {summary: "The agent on f has stopped reporting, so its GPUs are not watched"}
      - alertname: DefibAgentMissing
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, node: g}
            exp_annotations: {summary: "g has GPUs and no agent"}
      - alertname: DefibSlotStuck
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, node: f}
            exp_annotations: {summary: "A repair on f cannot end, and keeps its place in the budget"}
      - alertname: DefibLongDrain
        eval_time: 25h
        exp_alerts:
          - exp_labels: {severity: warning, node: h}
            exp_annotations: {summary: "A repair on h has waited a day for pods to go"}
      - alertname: DefibWebhookFailing
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: "The webhook has missed changes of events"}
      - alertname: DefibRepairBlocked
        eval_time: 61m
        exp_alerts:
          - exp_labels: {severity: warning, node: c}
            exp_annotations: {summary: A repair on c has been blocked for an hour}
      - alertname: DefibTooManyFaults
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: critical, plan: gpus}
            exp_annotations: {summary: More nodes are faulty than plan gpus allows for}
      - alertname: DefibDeviceDegraded
        eval_time: 31m
        exp_alerts:
          - exp_labels: {severity: warning, node: e, device: "0000:03:00.0", cause: link-width}
            exp_annotations: {summary: "0000:03:00.0 on e is degraded: link-width"}
      - alertname: DefibHostPartDegraded
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning, node: e, part: "port 0000:19:00.0/1", cause: port-flaps}
            exp_annotations: {summary: "port 0000:19:00.0/1 on e is degraded: port-flaps"}
      - alertname: DefibGpusUnwatched
        eval_time: 61m
        exp_alerts:
          - exp_labels: {severity: warning, node: e, source: nvidia-smi}
            exp_annotations: {summary: nvidia-smi has not been read on e for an hour}
      - alertname: DefibRolloutStopped
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: warning, kind: DPUSet, rollout: rack}
            exp_annotations: {summary: DPUSet rack has stopped at a failure}
      - alertname: DefibAgentImpaired
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning, node: d, area: journal}
            exp_annotations: {summary: The agent on d has a problem with its journal}
      - alertname: DefibNoReconciler
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: "No reconciler leads, so nothing is quarantined, repaired or released"}
      - alertname: DefibReconcilerStopped
        eval_time: 31m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: "An uninstall has not finished, so nothing is quarantined, repaired or released"}
      - alertname: DefibUnreadableObject
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning, kind: NodeRecovery}
            exp_annotations: {summary: "The reconciler cannot read a NodeRecovery, and leaves it alone"}
