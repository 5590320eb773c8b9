# AMD Instinct. It approves nothing: each repair waits for `defib approve`.
apiVersion: defib.dev/v1alpha1
kind: GPURecoveryPlan
metadata:
  name: amd-instinct
spec:
  vendorId: "0x1002"
  # In an XGMI hive the agent starts with the driver's own reset of the whole hive, as flr; a GPU that is in no hive
  # gets a bus reset. slot is refused in a hive and in a virtual machine, and the agent then goes on to reboot.
  escalation: [slot, reboot]
  drain:
    # A hive is usually all of a node's GPUs.
    scope: node
    timeoutSeconds: 1800
  pause:
    # Under AMD's GPU Operator the exporter is a pod: docs/cluster.md says how to pause it, and what the driver must tolerate.
    services: [amd-metrics-exporter.service, gpuagent.service]
  health:
    # Run `defib scan` on a good host, and put the `expect` block that it prints here. Give the plan a nodeSelector then.
    # These are only watched by default. Each closes its node until a person has looked, or the part is well again.
    actions:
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
  timeouts:
    # A ring that hangs again is reported only when its job times out.
    settleSeconds: 30
  tests:
    # Each needs the vendor's OpenCL runtime on the host. Without it a card is released as "could not test".
    afterRepair: [quick]
    afterUpdate: [quick]
    firstStart: [long]
    # Once a day, on cards that no process is using.
    periodic: [quick]
