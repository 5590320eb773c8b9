# NVIDIA HGX: the GPUs and their NVSwitches. It approves nothing: each repair waits for `defib approve`.
apiVersion: defib.dev/v1alpha1
kind: GPURecoveryPlan
metadata:
  name: nvidia-hgx
spec:
  vendorId: "0x10de"
  # Through nvidia-smi, where it is installed.
  defaultResetType: flr
  escalation: [reboot]
  drain:
    # Jobs span the board, and the device plugin is paused for all of it.
    scope: node
    timeoutSeconds: 1800
  pause:
    # Not nvidia-fabricmanager: without it, an A100 can be reset only together with all the others.
    # A unit that a host does not have is passed over.
    services:
      - nvidia-dcgm-exporter.service
      - dcgm-exporter.service
      - nvidia-dcgm.service
      - nvsm.service
      - nvidia-imex.service
      - nvidia-persistenced.service
    # Each of the GPU Operator's DaemonSets runs where its label is "true". Those of the driver, the container toolkit
    # and the MIG manager must stay: after a reboot they set the GPUs up again.
    # NVIDIA's MIG manager and driver manager read these labels, and may write them back after defib has restored them.
    # This is the one value that both turn into "true"; "false" would stay for good.
    nodeLabels:
      # With the MPS control daemon.
      nvidia.com/gpu.deploy.device-plugin: paused-for-driver-upgrade
      nvidia.com/gpu.deploy.gpu-feature-discovery: paused-for-driver-upgrade
      nvidia.com/gpu.deploy.dcgm: paused-for-driver-upgrade
      nvidia.com/gpu.deploy.dcgm-exporter: paused-for-driver-upgrade
      nvidia.com/gpu.deploy.nvsm: paused-for-driver-upgrade
      nvidia.com/gpu.deploy.client: paused-for-driver-upgrade
      # The operator's DRA components. defib pauses the DRA driver last. Its IMEX daemons leave with their workloads.
      nvidia.com/gpu.deploy.dcgm-dra: paused-for-driver-upgrade
      nvidia.com/gpu.deploy.dcgm-exporter-dra: paused-for-driver-upgrade
      nvidia.com/gpu.deploy.dra-validator: paused-for-driver-upgrade
      nvidia.com/gpu.deploy.dra-driver: paused-for-driver-upgrade
  health:
    # Run `defib scan` on a good host, and put the `expect` block that it prints here. Give the plan a nodeSelector then.
    # These are only watched by default. Each closes its node until a person has looked, or the part is well again.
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
  timeouts:
    # The driver waits several seconds for a GPU's firmware before it reports a fault.
    settleSeconds: 30
  tests:
    # Each needs the vendor's OpenCL runtime on the host. Without it a card is released as "could not test".
    afterRepair: [quick]
    afterUpdate: [quick]
    firstStart: [long]
    # Once a day, on cards that no process is using.
    periodic: [quick]
