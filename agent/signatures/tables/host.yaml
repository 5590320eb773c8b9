# What a host can lack, so that a driver cannot start a working card. No repair of the card helps, and one bad image
# would have a whole fleet rebooted. `Row` in table.rs explains the fields. The first row that matches wins.
#
# Error -2 is ENOENT, -8 is ENOEXEC and -12 is ENOMEM. Intel's own wordings are in intel.yaml.

# Intel's drivers go on without their other files, and NVIDIA's without gsp_log_*.bin.
- name: firmware-file-missing
  drivers: [amdgpu, nvidia, xe, i915, drm, kernel]
  patterns:
    - 'Direct firmware load for (?:amdgpu/\S+|nvidia/[\d.]+/gsp(?:_[a-z]+\d+x)?\.bin|(?:xe|i915)/\w*guc\S*) failed'
    - 'firmware: failed to load (?:amdgpu/\S+|nvidia/[\d.]+/gsp(?:_[a-z]+\d+x)?\.bin|(?:xe|i915)/\w*guc\S*) \(-'
  action: watch
  role: {hostProblem: firmware}
  explanation: The host does not have a firmware file that the driver asks for
  source: drivers/base/firmware_loader/main.c; the second wording is Debian's
  examples:
    - 'amdgpu 0000:03:00.0: Direct firmware load for amdgpu/psp_13_0_6_sos.bin failed with error -2'
    - 'nvidia 0000:03:00.0: Direct firmware load for nvidia/550.90.07/gsp_tu10x.bin failed with error -2'
    - 'Direct firmware load for nvidia/515.65.01/gsp.bin failed with error -2'
    - 'i915 0000:03:00.0: firmware: failed to load i915/dg2_guc_70.bin (-2)'

# "Failed to load gfx firmware!" is left out: the driver also says that when the GPU does not take the firmware.
- name: amdgpu-firmware-file-unusable
  drivers: [amdgpu, drm]
  patterns:
    - '(?:\w+: )?(?:Failed to (?:load|validate)(?: gpu_info)?|[Cc]an''t (?:load|validate)) firmware "'
    - '(?:(?:early|sw|hw)_init of IP block \S+ failed|DMUB firmware loading failed:) -2\b'
    - 'early_init of IP block \S+ failed -19\b'
  action: watch
  role: {hostProblem: firmware}
  explanation: The host does not have a firmware file that the driver can use
  source: drivers/gpu/drm/amd/amdgpu/amdgpu_device.c, amdgpu_ucode.c
  examples:
    - 'amdgpu 0000:03:00.0: amdgpu: Failed to load gpu_info firmware "amdgpu/vega10_gpu_info.bin"'
    - 'amdgpu 0000:03:00.0: amdgpu: amdgpu_uvd: Can''t validate firmware "amdgpu/vega20_uvd.bin"'
    - '[drm:amdgpu_device_init [amdgpu]] *ERROR* early_init of IP block <psp> failed -19'
    - '[drm:amdgpu_device_init.cold [amdgpu]] *ERROR* sw_init of IP block <smu> failed -2'

- name: amdgpu-allocation-failed
  drivers: [amdgpu]
  patterns: ['(?:early|sw|hw)_init (?:of IP block \S+|\d+) failed -12\b']
  action: watch
  role: {hostProblem: memory}
  explanation: An allocation on the host failed while the driver was starting
  source: drivers/gpu/drm/amd/amdgpu/amdgpu_device.c
  examples: ['[drm:amdgpu_device_init [amdgpu]] *ERROR* sw_init of IP block <gmc_v9_0> failed -12']

- name: nvidia-firmware-file-unusable
  drivers: [nvidia]
  patterns:
    - '(?:GPU\d+ )?\w+:? No firmware image found'
    - '(?:GPU\d+ )?\w+: GSP firmware \w+ version (?:mismatch|unknown)'
  action: watch
  role: {hostProblem: firmware}
  explanation: The host has no GSP firmware of the driver's version
  source: open-gpu-kernel-modules, osinit.c, kernel_gsp.c
  examples:
    - 'NVRM: RmFetchGspRmImages: No firmware image found'
    - 'NVRM: GPU2 _kgspFwContainerVerifyVersion: GSP firmware image version mismatch: got version 570.86.15, expected version 570.124.06'

# The first number is the step that failed: 0x60 is the choice of firmware, and 0x61 its fetch.
- name: nvidia-start-without-firmware
  drivers: [nvidia]
  patterns: ['RmInitAdapter failed! \(0x6[01]:']
  action: watch
  role: {hostFailure: firmware}
  explanation: The driver could not start the GPU, because the host has no GSP firmware for it
  source: open-gpu-kernel-modules, osinit.c
  examples: ['NVRM: GPU 0000:03:00.0: RmInitAdapter failed! (0x61:0x0:1610)']

# The second number is the status: 0x51 is NV_ERR_NO_MEMORY.
- name: nvidia-start-without-memory
  drivers: [nvidia]
  patterns:
    - 'RmInitAdapter failed! \(0x\w+:0x51:'
    - 'This PCI I/O region assigned to your NVIDIA device is invalid:\s+NVRM: BAR\d is \w+ @ \w+ \(PCI:(?<device>[^\s)]+)\)'
  action: watch
  role: {hostFailure: memory}
  explanation: The driver could not start the GPU, because the host gave it no memory or no address space
  source: open-gpu-kernel-modules, osinit.c, nvstatuscodes.h, nv-pci.c
  examples:
    - 'NVRM: GPU 0000:03:00.0: RmInitAdapter failed! (0x62:0x51:1860)'
    - "NVRM: This PCI I/O region assigned to your NVIDIA device is invalid:\nNVRM: BAR1 is 0M @ 0x0 (PCI:0000:03:00.0)"

- name: nvidia-unsupported-gpu
  drivers: [nvidia]
  patterns:
    - '(?:The NVIDIA v?GPU (?<device>\S+) \(PCI ID: \w+:\w+\)\s+(?:NVRM: )?)?installed in this system (?:requires use of|is not supported by)'
  action: watch
  role: {hostFailure: driver}
  explanation: The driver does not support this GPU
  source: open-gpu-kernel-modules, osapi.c; the closed driver's logs
  examples:
    - "NVRM: The NVIDIA GPU 0000:03:00.0 (PCI ID: 10de:2901)\nNVRM: installed in this system requires use of the NVIDIA open kernel modules."
    - "NVRM: The NVIDIA GPU 0000:03:00.0 (PCI ID: 10de:1db4)\nNVRM: installed in this system is not supported by open\nNVRM: nvidia.ko"

# Workloads cause these on healthy hosts, so they count only if a start fails just after.
- name: nvidia-allocation-failed
  drivers: [nvidia]
  patterns:
    - '(?:GPU\d+ )?(?:\w+: )?(?:Assertion|Check) failed: Out of memory \[NV_ERR_NO_MEMORY\]'
    - '[Ff]ailed to allocate (?:memory|page table|alloc info|vmap|DMA mapping|page array|nv_dma_map_t)'
    - 'Failed to create a DMA mapping'
  action: none
  role: {hostProblem: memory}
  explanation: The driver could not allocate or map memory
  source: open-gpu-kernel-modules, nvassert.c, nv.c, nv-dma.c
  examples:
    - 'NVRM: nvCheckOkFailedNoLog: Check failed: Out of memory [NV_ERR_NO_MEMORY] (0x00000051) returned from _memdescAllocInternal(pMemDesc) @ mem_desc.c:1353'
    - 'NVRM: failed to allocate page table'

- name: kernel-allocation-failed
  drivers: [kernel]
  patterns:
    - '[^\n]{1,15}: (?:page allocation failure: order:|vmalloc(?: error: size |: allocation failure))'
    - 'vmap allocation for size \d+ failed'
  action: none
  role: {hostProblem: memory}
  explanation: The kernel could not allocate memory
  source: mm/page_alloc.c, mm/vmalloc.c
  examples: ['nvidia-smi: page allocation failure: order:4, mode:0x40cc0(GFP_KERNEL)']

- name: probe-without-firmware
  drivers: [amdgpu, xe, i915]
  patterns: ['probe (?:with driver|of) \S+ failed with error -(?:2|8)\b']
  action: watch
  role: {hostFailure: firmware}
  explanation: The driver could not take up the device, because the host lacks a firmware file that it can use
  source: drivers/base/dd.c
  examples:
    - 'xe 0000:03:00.0: probe with driver xe failed with error -2'
    - 'amdgpu: probe of 0000:03:00.0 failed with error -2'

- name: probe-without-memory
  patterns: ['probe (?:with driver|of) \S+ failed with error -12\b']
  action: watch
  role: {hostFailure: memory}
  explanation: The driver could not take up the device, because the host gave it no memory or no address space
  source: drivers/base/dd.c
  examples:
    - 'amdgpu 0000:03:00.0: probe with driver amdgpu failed with error -12'
    - 'mlx5_core: probe of 0000:03:00.0 failed with error -12'
