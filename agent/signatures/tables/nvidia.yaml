# NVIDIA's driver, but for its Xids. `Row` in table.rs explains the fields. The first row that matches wins.

- name: nvidia-off-the-bus
  drivers: [nvidia]
  patterns:
    - 'GPU has fallen off the bus'
    - 'GPU at (?:PCI:)?(?<device>\S+) has fallen off the bus'
  action: reboot
  reason: gpu-lost
  explanation: The GPU no longer answers on the bus
  source: open-gpu-kernel-modules, osinit.c, nv-pci.c
  examples:
    - 'NVRM: GPU 0000:03:00.0: GPU has fallen off the bus.'
    - 'NVRM: GPU at 0000:03:00.0 has fallen off the bus.'

- name: nvidia-off-the-bus-at-start
  drivers: [nvidia]
  patterns:
    - '(?:The NVIDIA GPU (?<device>\S+)(?:\s+|NVRM:|\(PCI ID: \w+:\w+\)|installed in this system has)+)?fallen off the bus and is not responding'
  action: reboot
  reason: gpu-lost
  explanation: The GPU did not answer when the driver came to it
  source: open-gpu-kernel-modules, nv-pci.c
  examples:
    - "NVRM: The NVIDIA GPU 0000:03:00.0\nNVRM: (PCI ID: 10de:2330) installed in this system has\nNVRM: fallen off the bus and is not responding to commands."
    - 'NVRM: fallen off the bus and is not responding'

- name: nvidia-uvm-fatal
  drivers: [nvidia]
  patterns: ['(?:nvGpuOpsReportFatalError: )?uvm encountered global fatal error \w+, requiring os reboot']
  action: reboot
  explanation: Unified memory has failed for all GPUs; Xid 154 follows on each
  source: open-gpu-kernel-modules, nv_gpu_ops.c
  examples: ['NVRM: nvGpuOpsReportFatalError: uvm encountered global fatal error 0x60, requiring os reboot to recover.']

# Neither this row nor the next names a GPU. Both also follow any Xid that stops a GPU's firmware, hence `echo`.
- name: nvidia-link-discovery-failed
  drivers: [nvidia]
  patterns:
    - '(?:GPU\d+ )?\w+: Getting peer\d+''s postRxDetLinkMask failed'
    - '(?:GPU\d+ )?\w+: Failed to update Rx Detect Link mask'
  action: reboot
  echo: true
  explanation: The driver cannot read the state of a GPU's NVLinks, and jobs that use several GPUs hang
  source: open-gpu-kernel-modules, kernel_nvlink_gh100.c, kernel_nvlink.c
  examples:
    - "NVRM: GPU3 knvlinkDiscoverPostRxDetLinks_GH100: Getting peer0's postRxDetLinkMask failed!"
    - 'NVRM: GPU3 knvlinkUpdatePostRxDetectLinkMask_IMPL: Failed to update Rx Detect Link mask!'

# Status 0x62 is NV_ERR_RESET_REQUIRED.
- name: nvidia-reset-required
  drivers: [nvidia]
  patterns:
    - '(?:GPU\d+ )?(?:\w+: )?(?:Assertion|Check) failed: (?:Reset required \[NV_ERR_RESET_REQUIRED\]|0x00000062 returned|GPU marked for reset)'
    - '(?:GPU\d+ )?\w+: GspRm\w+ failed: (?:\w+=0x\w+; )*status=0x00000062'
  action: reset
  reason: gpu-wedged
  echo: true
  explanation: The driver refuses all work for a GPU until it is reset
  source: open-gpu-kernel-modules, kernel_gsp.c, nvassert.c, rpc.c
  examples:
    - 'NVRM: GPU1 nvCheckOkFailedNoLog: Check failed: Reset required [NV_ERR_RESET_REQUIRED] (0x00000062) returned from pRmApi->Control() @ gpu.c:100'
    - 'NVRM: nvAssertFailedNoLog: Assertion failed: GPU marked for reset @ kernel_gsp.c:2607'
    - 'NVRM: rpcRmApiFree_GSP: GspRmFree failed: hClient=0xc1d00001; hObject=0x5c000002; paramsStatus=0x00000000; status=0x00000062'

- name: nvidia-start-failed
  drivers: [nvidia]
  patterns: ['RmInitAdapter failed!']
  action: reset
  role: startFailure
  explanation: The driver could not start the GPU
  source: open-gpu-kernel-modules, osinit.c
  examples:
    - 'NVRM: GPU 0000:03:00.0: RmInitAdapter failed! (0x62:0x65:1784)'
    - 'NVRM: RmInitAdapter failed! (0x26:0xffff:1113)'

- name: nvidia-open-failed
  drivers: [nvidia]
  patterns: ['rm_init_adapter failed']
  action: watch
  explanation: The GPU could not be opened; the line before it says why
  source: open-gpu-kernel-modules, nv.c
  examples: ['NVRM: GPU 0000:03:00.0: rm_init_adapter failed, device minor number 2']

- name: nvidia-removed-in-use
  drivers: [nvidia]
  patterns: ['Attempting to remove (?:minor )?device (?<device>\S+) with non-zero usage count']
  action: watch
  explanation: The GPU is being removed, which waits for its last user
  source: open-gpu-kernel-modules, nv-pci.c
  examples: ['NVRM: Attempting to remove device 0000:03:00.0 with non-zero usage count!']

- name: nvidia-identity
  drivers: [nvidia]
  patterns:
    - 'GPU at (?:PCI:)?\S+: GPU-'
    - 'GPU Board Serial Number: '
    - 'loading NVIDIA '
  action: none
  explanation: The driver names its version, or a GPU before its first Xid
  source: open-gpu-kernel-modules, kernel_rc.c, nv.c
  examples: ['NVRM: GPU Board Serial Number: 1650000000001']

# The driver logs no start for a single GPU. The PCI core logs this one when the GPU comes fresh from enumeration.
- name: nvidia-started
  drivers: [nvidia]
  patterns: ['enabling device \(']
  action: none
  phase: driver-started
  explanation: The driver is taking up the GPU
  source: drivers/pci/setup-res.c
  examples: ['nvidia 0000:03:00.0: enabling device (0140 -> 0142)']

- name: nvidia-sxid-fatal
  drivers: [nvidia-nvswitch]
  patterns: ['SXid \([^)]*\): \d+, Fatal\b']
  action: reboot
  explanation: An NVSwitch has failed, and only a reset of all GPUs and switches together restores it
  source: open-gpu-kernel-modules, common_nvswitch.h
  examples: ['nvidia-nvswitch1: SXid (PCI:0000:03:00.0): 24007, Fatal, Link 12 sourcetrack timeout error']

- name: nvidia-sxid
  drivers: [nvidia-nvswitch]
  patterns: ['SXid \([^)]*\): \d+']
  action: watch
  explanation: An NVSwitch error that is not fatal, or the details of one
  source: open-gpu-kernel-modules, common_nvswitch.h
  examples:
    - 'nvidia-nvswitch1: SXid (PCI:0000:03:00.0): 12028, Non-fatal, Link 3 egress non-posted PRIV error'
    - 'nvidia-nvswitch1: SXid (PCI:0000:03:00.0): 24007, Severity 1 Engine instance 12 Sub-engine instance 00'
    - 'nvidia-nvswitch1: SXid (PCI:0000:03:00.0): 24007, Data {0x10000000, 0x0}'

- name: nvidia-driver-complaint
  drivers: [nvidia]
  patterns:
    - '(?:GPU\d+ )?(?:\w+: )?(?:Assertion|Check) failed: GPU lost from the bus'
    - '(?:GPU\d+ )?\w+: \(the GPU (?:is likely|may be) in a bad state'
  action: watch
  role: deviceTrouble
  explanation: The driver has met a GPU that is lost or will not start; an Xid or a failed start says which
  source: src/nvidia/src/kernel/gpu/gsp/kernel_gsp.c
  examples: ['NVRM: nvCheckOkFailedNoLog: Check failed: GPU lost from the bus [NV_ERR_GPU_IS_LOST] (0x0000000F)']
