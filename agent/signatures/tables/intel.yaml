# xe and i915. `Row` in table.rs explains the fields. The first row that matches wins.

# First, because it begins with a process name, which no other row may get to read.
- name: i915-context-reset
  drivers: [i915]
  patterns: ['(?s:.*) context reset due to GPU hang$']
  action: watch
  explanation: A workload lost its context in a hang
  source: drivers/gpu/drm/i915/gt/intel_reset.c
  examples:
    - 'i915 0000:03:00.0: [drm] python3[812] context reset due to GPU hang'
    - 'i915 0000:03:00.0: python3[812] context reset due to GPU hang'

# These three blame the host, as the rows of host.yaml do.
- name: intel-firmware-file-unusable
  drivers: [xe, i915]
  patterns:
    - 'GuC firmware \S+: fetch failed'
    - 'GuC: Failed to fetch firmware'
    - 'Failed to (?:early )?initialize uC \(-(?:ENOENT|ENOEXEC)\)'
  action: watch
  role: {hostProblem: firmware}
  explanation: The host has no GuC firmware that the driver can use
  source: drivers/gpu/drm/xe/xe_uc_fw.c, xe_uc.c, i915/gt/uc/intel_uc_fw.c
  examples:
    - 'xe 0000:03:00.0: [drm] GuC firmware xe/lnl_guc_70.bin: fetch failed with error -2'
    - 'i915 0000:03:00.0: [drm] *ERROR* GT0: GuC firmware i915/mtl_guc_70.bin: fetch failed -ENOENT'
    - 'xe 0000:03:00.0: [drm] *ERROR* GT0: Failed to early initialize uC (-ENOEXEC)'

- name: intel-start-without-firmware
  drivers: [xe, i915]
  patterns: ['GuC (?:initialization failed|init failed with) -(?:2|8|ENOENT|ENOEXEC)\b']
  action: watch
  role: {hostFailure: firmware}
  explanation: The driver could not start the GPU, because the host has no GuC firmware that it can use
  source: drivers/gpu/drm/xe/xe_guc.c, i915/gt/uc/intel_uc.c
  examples:
    - 'xe 0000:03:00.0: [drm] *ERROR* GT0: GuC init failed with -ENOENT'
    - 'i915 0000:03:00.0: [drm] *ERROR* GuC initialization failed -8'

- name: intel-start-without-memory
  drivers: [xe, i915]
  patterns:
    - 'GuC (?:initialization failed|init failed with) -(?:12|ENOMEM)\b'
    - 'Failed to (?:early )?initialize uC \(-ENOMEM\)'
    - 'Device initialization failed \(-12\)'
  action: watch
  role: {hostFailure: memory}
  explanation: The driver could not start the GPU, because an allocation on the host failed
  source: drivers/gpu/drm/xe/xe_guc.c, i915/gt/uc/intel_uc.c, i915/i915_driver.c
  examples:
    - 'i915 0000:03:00.0: [drm] *ERROR* GT0: GuC initialization failed -ENOMEM'
    - 'i915 0000:03:00.0: Device initialization failed (-12)'

- name: xe-wedged
  drivers: [xe]
  patterns: ['CRITICAL: Xe has declared device \S+ as wedged']
  action: reset
  reason: gpu-wedged
  phase: recovery-ends
  explanation: The driver has given up on the GPU
  source: drivers/gpu/drm/xe/xe_device.c
  examples:
    - "xe 0000:03:00.0: [drm] *ERROR* CRITICAL: Xe has declared device 0000:03:00.0 as wedged.\nIOCTLs are blocked."

- name: xe-reset-failed
  drivers: [xe]
  patterns: ['reset failed \(-']
  action: reset
  reason: gpu-wedged
  phase: recovery-ends
  explanation: The driver could not reset a GT
  source: drivers/gpu/drm/xe/xe_gt.c
  examples:
    - 'xe 0000:03:00.0: [drm] *ERROR* GT0: reset failed (-ECANCELED)'
    - 'xe 0000:03:00.0: [drm] *ERROR* Tile1: GT2: reset failed (-EIO)'

- name: xe-reset-started
  drivers: [xe]
  patterns: ['reset started']
  action: watch
  phase: recovery-begins
  explanation: The driver is resetting a GT
  source: drivers/gpu/drm/xe/xe_gt.c
  examples: ['xe 0000:03:00.0: [drm] GT0: reset started']

- name: xe-reset-done
  drivers: [xe]
  patterns: ['reset done']
  action: none
  phase: recovery-ends
  explanation: The driver has reset a GT
  source: drivers/gpu/drm/xe/xe_gt.c
  examples: ['xe 0000:03:00.0: [drm] Tile0: GT0: reset done']

- name: xe-reset-queued
  drivers: [xe]
  patterns:
    - 'reset queued'
    - 'trying reset'
  action: none
  explanation: The driver is about to reset a GT
  source: drivers/gpu/drm/xe/xe_gt.c
  examples:
    - 'xe 0000:03:00.0: [drm] GT1: reset queued'
    - 'xe 0000:03:00.0: [drm] GT1: trying reset from guc_exec_queue_timedout_job [xe]'

- name: xe-engine-reset
  drivers: [xe]
  patterns: ['Engine reset: (?:engine_class|guc_id)=']
  action: watch
  engineReset: true
  explanation: An engine hung, and the firmware reset it
  source: drivers/gpu/drm/xe/xe_guc_submit.c
  examples:
    - 'xe 0000:03:00.0: [drm] GT1: Engine reset: engine_class=bcs, logical_mask: 0x2, guc_id=17'
    - 'xe 0000:03:00.0: [drm] Engine reset: guc_id=4'

- name: xe-engine-reset-failed
  drivers: [xe]
  patterns: ['GuC engine reset request failed']
  action: watch
  engineReset: true
  explanation: The firmware could not reset an engine, so the driver resets the GT
  source: drivers/gpu/drm/xe/xe_guc_submit.c
  examples: ['xe 0000:03:00.0: [drm] *ERROR* GT1: GuC engine reset request failed on 3:1 because 0x00000002']

- name: xe-job-timeout
  drivers: [xe]
  patterns:
    - 'Timedout (?:signaled )?job: seqno='
    - 'Schedule disable failed to respond'
    - 'Kernel-submitted job timed out'
    - 'VM job timed out'
  action: watch
  explanation: A job ran for too long and was cancelled
  source: drivers/gpu/drm/xe/xe_guc_submit.c
  examples:
    - 'xe 0000:03:00.0: [drm] GT0: Timedout job: seqno=7, guc_id=2, flags=0x0 in python3 [91]'
    - 'xe 0000:03:00.0: [drm] GT0: Schedule disable failed to respond, guc_id=2'

- name: xe-page-fault
  drivers: [xe]
  patterns:
    - 'Engine memory CAT error'
    - 'Fault response: Unsuccessful'
  action: watch
  explanation: A workload used memory that it had not mapped
  source: drivers/gpu/drm/xe/xe_guc_submit.c, xe_pagefault.c
  examples:
    - 'xe 0000:03:00.0: [drm] GT0: Engine memory CAT error: engine_class=ccs, logical_mask: 0x1, guc_id=9'
    - 'xe 0000:03:00.0: [drm] Fault response: Unsuccessful -22'

- name: xe-survivability
  drivers: [xe]
  patterns:
    - 'In Survivability (?:Boot )?Mode'
    - 'Runtime Survivability mode enabled'
    - 'Firmware (?:flash|update) required, '
  action: reflash
  reason: survivability-mode
  explanation: The firmware is damaged, and the card accepts nothing but a flash
  source: drivers/gpu/drm/xe/xe_survivability_mode.c
  examples:
    - 'xe 0000:03:00.0: In Survivability Mode'
    - 'xe 0000:03:00.0: Firmware flash required, see the documentation'

# With older firmware the probe then fails, and this line is all there is to see.
- name: xe-boot-failure
  drivers: [xe]
  patterns: ['Survivability Boot Status ?: Critical Failure']
  action: reflash
  reason: survivability-mode
  explanation: The card's firmware failed to boot
  source: drivers/gpu/drm/xe/xe_survivability_mode.c
  examples: ['xe 0000:03:00.0: Survivability Boot Status : Critical Failure (4)']

- name: xe-pcode-timeout
  drivers: [xe]
  patterns: ['PCODE initialization timedout after']
  action: reset
  reason: gpu-wedged
  explanation: The card's power controller did not start
  source: drivers/gpu/drm/xe/xe_pcode.c
  examples: ['xe 0000:03:00.0: [drm] *ERROR* PCODE initialization timedout after: 3 min']

- name: xe-hardware-error
  drivers: [xe]
  patterns: ['\[Hardware Error\]: ']
  action: watch
  explanation: The card reported a hardware error; if it is grave, the driver or the port says so next
  source: drivers/gpu/drm/xe/xe_hw_error.c
  examples: ['xe 0000:03:00.0: [drm] *ERROR* [Hardware Error]: Tile1 reported CORRECTABLE error 0x1']

- name: intel-firmware-trouble
  drivers: [xe, i915]
  patterns:
    - 'GuC init failed with '
    - '\w+: timed out waiting for forcewake ack'
    - '[Ff]ailed to clear GRDOM_'
    - '(?:GUC: )?load failed: '
    - '(?:GuC|GUC:) (?:initialization|mmio request .*) failed'
    - 'GuC mmio request'
    - 'Failed to reset GuC'
    - '(?:GUC: )?TLB invalidation (?:fence timeout|response timed out)'
    - 'Timed out wait for G2H'
    - '(?:GUC: )?CT: (?:No response for request|Communication stalled)'
    - 'Force wake domain \d+ failed to ack'
  action: watch
  role: deviceTrouble
  explanation: The GPU's firmware did not load or answer; if that lasts, the driver declares a wedge
  source: drivers/gpu/drm/xe/xe_guc.c, xe_guc_ct.c, i915/gt/uc/
  examples:
    - 'xe 0000:03:00.0: [drm] *ERROR* GT0: GuC init failed with -EIO'
    - 'xe 0000:03:00.0: [drm] *ERROR* GT0: load failed: status = 0x400000A0, time = 9ms'
    - 'xe 0000:03:00.0: [drm] *ERROR* GT0: TLB invalidation fence timeout, seqno=81 recv=80'
    - 'i915 0000:03:00.0: [drm] *ERROR* GT0: Failed to reset GuC, ret = -110'

- name: i915-reset-failed
  drivers: [i915, drm]
  patterns:
    - 'Failed to reset chip'
    - 'Failed to initialise HW following reset'
    - 'GPU recovery timed out'
    - 'intel_gt_reset_global timed out'
  action: reset
  reason: gpu-wedged
  explanation: The driver could not reset the GPU
  source: drivers/gpu/drm/i915/gt/intel_reset.c
  examples:
    - 'i915 0000:03:00.0: [drm] *ERROR* GT0: Failed to reset chip'
    - '[drm:i915_reset [i915]] *ERROR* Failed to reset chip: -110'
    - 'i915 0000:03:00.0: GPU recovery timed out, cancelling all in-flight rendering.'

# i915 goes on loading for the display's sake.
- name: i915-wedged-at-start
  drivers: [i915, drm]
  patterns: ['Failed to (?:re-)?initialize GPU, declaring it wedged']
  action: reset
  reason: gpu-wedged
  phase: driver-starting
  role: startFailure
  explanation: The driver could not start the GPU
  source: drivers/gpu/drm/i915/i915_gem.c
  examples: ['i915 0000:03:00.0: [drm] *ERROR* Failed to initialize GPU, declaring it wedged!']

- name: i915-hang
  drivers: [i915, drm]
  patterns: ['GPU HANG: ecode ']
  action: watch
  engineReset: true
  explanation: An engine hung, and the driver resets it
  source: drivers/gpu/drm/i915/i915_gpu_error.c
  examples:
    - 'i915 0000:03:00.0: [drm] GPU HANG: ecode 9:1:85dffffb, in python3 [77]'
    - '[drm] GPU HANG: ecode 9:0:0x85dffffb, in python3 [77], reason: Hang on rcs0, action: reset'

- name: i915-resetting
  drivers: [i915, drm]
  patterns:
    - 'Resetting \S+ (?:for|after) '
    - '(?:GUC: |GuC )[Ee]ngine reset (?:request )?failed'
    - '(?:[rbc]cs|vcs|vecs)\S* reset request timed out'
  action: watch
  explanation: The driver is resetting an engine or the chip
  source: drivers/gpu/drm/i915/gt/intel_reset.c
  examples:
    - 'i915 0000:03:00.0: [drm] GT0: Resetting chip for stopped heartbeat on rcs0'
    - 'i915 0000:03:00.0: Resetting rcs0 after gpu hang'
    - 'i915 0000:03:00.0: [drm] *ERROR* GT1: GUC: Engine reset failed on 1:0 (vcs0) because 0x00000001'
    - 'i915 0000:03:00.0: [drm] *ERROR* rcs0 reset request timed out: {request: 00000001}'
