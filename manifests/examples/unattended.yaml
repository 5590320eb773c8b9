# Repairs GPUs of any vendor with nobody asked, evicts no job that ends within a day, and ends in a new node.
# docs/unattended.md explains it. Approve real faults by hand for a while before you apply it.
# Plans never merge, so if you have a plan already, copy these fields into it.
apiVersion: defib.dev/v1alpha1
kind: GPURecoveryPlan
metadata:
  name: unattended
spec:
  # A step that a host cannot do is passed over.
  escalation: [slot, reboot, replace-node]
  # The folder replace-node has the condition for each controller that replaces nodes.
  replaceCondition: {type: NeedsReplacement, status: "True"}
  approvals:
    - {id: resets, selector: {}, persistent: true, escalateTo: replace-node}
    - {id: reboots, selector: {recoveryType: reboot}, persistent: true, escalateTo: replace-node}
  maxUnavailable: 10%
  topologyBudgets:
    - {label: topology.kubernetes.io/zone, maxUnavailable: 2}
  maxFaulty: 20%
  drain:
    when: idle
    # A job on a hung GPU may never end.
    idleTimeoutSeconds: 86400
    scope: accelerators
    timeoutSeconds: 900
  pause:
    # A unit that a host does not have is passed over. Under NVIDIA's GPU Operator, add nvidia-hgx.yaml's nodeLabels.
    services:
      - nvidia-dcgm-exporter.service
      - dcgm-exporter.service
      - nvidia-dcgm.service
      - nvsm.service
      - nvidia-imex.service
      - nvidia-persistenced.service
      - amd-metrics-exporter.service
      - gpuagent.service
      - xpum.service
  health:
    # These point to a worn or loose part, which a reset would at best hide. Each closes its node, and pages.
    actions:
      link-width: quarantine
      memory-errors: quarantine
      core-temperature: quarantine
      memory-temperature: quarantine
      port-down: quarantine
      port-flaps: quarantine
      port-rate: quarantine
      port-gid: quarantine
      disk: quarantine
      host-memory: quarantine
      machine-check: quarantine
      fan: quarantine
      power-supply: quarantine
      board: quarantine
      battery: quarantine
  timeouts:
    settleSeconds: 30
  tests:
    afterRepair: [quick]
