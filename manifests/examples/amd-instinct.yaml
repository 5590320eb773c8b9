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
  timeouts:
    # A ring that hangs again is reported only when its job times out.
    settleSeconds: 30
