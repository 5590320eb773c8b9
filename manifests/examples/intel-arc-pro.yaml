# Intel Arc Pro B60. It approves nothing: each repair waits for `defib approve`.
apiVersion: defib.dev/v1alpha1
kind: GPURecoveryPlan
metadata:
  name: intel-arc-pro
spec:
  vendorId: "0x8086"
  # The B50 is 0xe212. Give each model its own plan, so that each can name its own firmware.
  deviceId: "0xe211"
  # The agent starts with a bus reset. If that does not cure the card, cut its power.
  escalation: [slot, amc]
  drain:
    scope: device
    timeoutSeconds: 900
  pause:
    # XPU Manager 1.x. Version 2 ships no unit: if you have written one for xpumd, add it. For its pod, see docs/cluster.md.
    services: [xpum.service]
  tests:
    # Each needs the vendor's OpenCL runtime on the host. Without it a card is released as "could not test".
    afterRepair: [quick]
    afterUpdate: [quick]
    firstStart: [long]
    # Once a day, on cards that no process is using.
    periodic: [quick]
