# amdgpu. `Row` in table.rs explains the fields. The first row that matches wins.

- name: amdgpu-ring-timeout
  drivers: [amdgpu]
  patterns: ['ring \S+ timeout']
  action: watch
  engineReset: true
  explanation: A ring hung, and the driver recovers it
  source: drivers/gpu/drm/amd/amdgpu/amdgpu_job.c
  examples:
    - 'amdgpu 0000:03:00.0: amdgpu: ring sdma0 timeout, signaled seq=11, emitted seq=13'
    - 'amdgpu 0000:03:00.0: ring gfx_0.0.0 timeout, but soft recovered'
    - '[drm:amdgpu_job_timedout [amdgpu]] *ERROR* ring gfx timeout, last signaled seq=5, last emitted seq=7'
    - '[drm:amdgpu_job_timedout] *ERROR* ring gfx timeout, signaled seq=5, emitted seq=7'

- name: amdgpu-ring-reset-failed
  drivers: [amdgpu]
  patterns: ['Ring \S+ reset fail']
  action: watch
  explanation: A ring could not be reset, so the driver resets the GPU
  source: drivers/gpu/drm/amd/amdgpu/amdgpu_job.c
  examples:
    - 'amdgpu 0000:03:00.0: amdgpu: Ring sdma1 reset failed'
    - 'amdgpu 0000:03:00.0: amdgpu: Ring comp_1.2.0 reset failure'

- name: amdgpu-reset-progress
  drivers: [amdgpu, drm]
  patterns:
    - 'Ring \S+ reset succe'
    - 'Starting \S+ ring reset'
    - 'GPU reset succeeded, trying to resume'
    - '(?:MODE[12]|BACO|GPU (?:smu |psp )?mode[12]) reset(?m:$)'
    - 'Dumping IP State'
    - 'Bailing on TDR'
    - 'recover vram bo from shadow (?:start|done)'
  action: none
  explanation: A step in the driver's own reset
  source: drivers/gpu/drm/amd/amdgpu/amdgpu_job.c, amdgpu_device.c
  examples:
    - 'amdgpu 0000:03:00.0: amdgpu: Ring sdma1 reset succeeded'
    - 'amdgpu 0000:03:00.0: Starting sdma1 ring reset'
    - 'amdgpu 0000:03:00.0: GPU reset succeeded, trying to resume'

# A whole XGMI hive is reset and started again before any of its GPUs reports the end.
- name: amdgpu-reset-begins
  drivers: [amdgpu]
  patterns: ['GPU reset begin!']
  action: watch
  phase: recovery-begins
  recoverySeconds: 600
  explanation: The driver is resetting the GPU
  source: drivers/gpu/drm/amd/amdgpu/amdgpu_device.c
  examples:
    - 'amdgpu 0000:03:00.0: amdgpu: GPU reset begin!'
    - 'amdgpu 0000:03:00.0: GPU reset begin!. Source:  3'

- name: amdgpu-reset-succeeded
  drivers: [amdgpu]
  patterns:
    - 'GPU reset\(\d+\) succe(?:eded|ssed)'
    - 'GPU reset end with ret = 0\b'
  action: none
  phase: recovery-ends
  explanation: The driver has reset the GPU
  source: drivers/gpu/drm/amd/amdgpu/amdgpu_device.c
  examples:
    - 'amdgpu 0000:03:00.0: amdgpu: GPU reset(4) succeeded!'
    - 'amdgpu 0000:03:00.0: GPU reset(1) successed!'
    - 'amdgpu 0000:03:00.0: GPU reset end with ret = 0'

- name: amdgpu-reset-failed
  drivers: [amdgpu]
  patterns:
    - 'GPU reset(?:\(\d+\))? failed'
    - 'GPU reset end with ret = -?[1-9]'
    - 'ASIC reset failed with err'
    - 'GPU Recovery Failed: '
  action: reset
  reason: gpu-wedged
  phase: recovery-ends
  explanation: The driver could not reset the GPU
  source: drivers/gpu/drm/amd/amdgpu/amdgpu_device.c, amdgpu_job.c
  examples:
    - 'amdgpu 0000:03:00.0: amdgpu: GPU reset(2) failed'
    - 'amdgpu 0000:03:00.0: GPU reset(2) failed with error -62'
    - 'amdgpu 0000:03:00.0: GPU reset end with ret = -22'
    - 'amdgpu 0000:03:00.0: amdgpu: ASIC reset failed with error, -62 for drm dev, 0000:03:00.0'
    - '[drm:amdgpu_job_timedout [amdgpu]] *ERROR* GPU Recovery Failed: -62'

- name: amdgpu-lost
  drivers: [amdgpu]
  patterns: ['device lost from bus!']
  action: reset
  reason: gpu-lost
  need: power-cycle
  explanation: The GPU no longer answers on the bus
  source: drivers/gpu/drm/amd/amdgpu/amdgpu_device.c
  examples: ['amdgpu 0000:03:00.0: amdgpu: device lost from bus!']

- name: amdgpu-start-failed
  drivers: [amdgpu]
  patterns: ['Fatal error during GPU init']
  action: reset
  role: startFailureInProbe
  explanation: The driver could not start the GPU
  source: drivers/gpu/drm/amd/amdgpu/amdgpu_kms.c
  examples: ['amdgpu 0000:03:00.0: amdgpu: Fatal error during GPU init']

- name: amdgpu-bad-page-limit
  drivers: [amdgpu]
  patterns:
    - 'Saved bad pages[ (]\d+\)? reaches threshold value'
    - 'RAS records: ?\d+ exceed (?:error )?threshold'
    - 'This GPU is in BAD status'
    - 'Exceeding the bad_page_threshold parameter'
  action: replace
  reason: memory-error
  explanation: The card has retired more memory than its limit allows, and no reset clears the count
  source: drivers/gpu/drm/amd/amdgpu/amdgpu_ras_eeprom.c
  examples:
    - 'amdgpu 0000:03:00.0: amdgpu: Saved bad pages 130 reaches threshold value 128'
    - 'amdgpu 0000:03:00.0: amdgpu: Saved bad pages(130) reaches threshold value(128).'
    - 'amdgpu 0000:03:00.0: RAS records:130 exceed threshold:128'
    - 'amdgpu 0000:03:00.0: This GPU is in BAD status.'

- name: amdgpu-bad-page-warning
  drivers: [amdgpu]
  patterns: ['RAS records: ?\d+ exceeds 90% of threshold']
  action: watch
  reason: memory-error
  explanation: The card is nearing its limit of retired memory
  source: drivers/gpu/drm/amd/amdgpu/amdgpu_ras_eeprom.c
  examples: ['amdgpu 0000:03:00.0: amdgpu: RAS records:120 exceeds 90% of threshold:128']

- name: amdgpu-ras-no-errors
  drivers: [amdgpu]
  patterns: ['0 (?:new )?(?:(?:un)?correctable|deferred) hardware errors']
  action: none
  explanation: A count of hardware errors that is zero
  source: drivers/gpu/drm/amd/amdgpu/amdgpu_ras.c
  examples: ['amdgpu 0000:03:00.0: amdgpu: 0 uncorrectable hardware errors detected in gfx block']

- name: amdgpu-ras-uncorrectable
  drivers: [amdgpu, drm]
  patterns:
    - 'Total [1-9]\d* uncorrectable hardware errors'
    - 'uncorrectable hardware error ?\('
    - '(?:socket: \d+, die: \d+,? )?\d+ (?:new )?(?:uncorrectable|deferred) hardware errors'
    - '(?:RAS p|P)oison (?:is created|consumption|is consumed)'
  action: watch
  reason: memory-error
  explanation: An uncorrectable hardware error; the driver contains it or resets the GPU
  source: drivers/gpu/drm/amd/amdgpu/amdgpu_ras.c
  examples:
    - 'amdgpu 0000:03:00.0: amdgpu: Total 3 uncorrectable hardware errors detected in umc block'
    - 'amdgpu 0000:03:00.0: {7}uncorrectable hardware error(ERREVENT_ATHUB_INTERRUPT) detected!'
    - 'amdgpu 0000:03:00.0: amdgpu: 2 uncorrectable hardware errors detected in umc block'
    - 'amdgpu 0000:03:00.0: amdgpu: {3}socket: 1, die: 0, 1 new uncorrectable hardware errors detected in gfx block'
    - 'amdgpu 0000:03:00.0: amdgpu: Poison is created'

- name: amdgpu-ras-correctable
  drivers: [amdgpu]
  patterns: ['(?:socket: \d+, die: \d+,? )?\d+ (?:new )?correctable hardware errors']
  action: watch
  reason: memory-error
  explanation: The hardware corrected an error
  source: drivers/gpu/drm/amd/amdgpu/amdgpu_ras.c
  examples:
    - 'amdgpu 0000:03:00.0: amdgpu: 3 correctable hardware errors detected in umc block, no user action is needed.'

- name: amdgpu-machine-check
  drivers: [amdgpu]
  patterns: ['\[Hardware Error\]: ']
  action: watch
  explanation: The GPU has logged a machine check record
  source: drivers/gpu/drm/amd/amdgpu/amdgpu_aca.c
  examples: ['amdgpu 0000:03:00.0: amdgpu: {4}[Hardware Error]: aca entry[00].STATUS=0x1']

- name: amdgpu-page-fault
  drivers: [amdgpu]
  patterns:
    - 'Illegal (?:opcode|register access|instruction) in command stream'
    - '\[(?:gfx|mm)hub\d*\] (?:(?:no-)?retry |VMC )?page fault'
    - 'GPU fault detected: \d+'
    - 'VM fault \('
  action: watch
  explanation: A workload used memory that it had not mapped
  source: drivers/gpu/drm/amd/amdgpu/gmc_v9_0.c, gmc_v8_0.c
  examples:
    - 'amdgpu 0000:03:00.0: amdgpu: [gfxhub0] no-retry page fault (src_id:0 ring:24 vmid:3 pasid:9, for process python3 pid 5 thread python3 pid 5)'
    - 'amdgpu 0000:03:00.0: [mmhub] VMC page fault (src_id:0 ring:8 vmid:1 pasid:2)'
    - 'amdgpu 0000:03:00.0: GPU fault detected: 146 0x0000480c'

- name: amdgpu-firmware-trouble
  drivers: [amdgpu, drm]
  patterns:
    - 'Failed to send message '
    - '(?:hw_init|resume) of IP block \S+ failed'
    - 'atombios stuck '
    - 'MES(?:\(\d+\))? (?:failed to respon|might be in unrecoverable state)'
    - 'failed to remove hardware queue from MES'
    - 'qcm fence wait loop timeout expired'
    - 'The cp might be in an unrecoverable state'
    - '(?:HIQ|Queue) preemption (?:time out|failed)'
    - "SMU: I'm not done with your previous command"
    - 'SMU: (?:No response|response:0xFFFFFFFF)'
    - '(?:ring \S+ test|IB test) failed'
    - 'resume of IP block \S+ failed'
    - 'PSP resume failed'
    - 'GPU mode1 reset failed'
    - 'GPU recovery disabled'
    - 'VRAM is lost due to GPU reset'
  action: watch
  role: deviceTrouble
  explanation: The GPU's firmware or a queue did not answer; the driver resets the GPU if it must
  source: drivers/gpu/drm/amd/amdgpu/mes_v11_0.c, amdkfd/, pm/swsmu/
  examples:
    - 'amdgpu 0000:03:00.0: amdgpu: Failed to send message 0x9, response 0xfe'
    - 'amdgpu 0000:03:00.0: amdgpu: hw_init of IP block <smu> failed -62'
    - 'amdgpu 0000:03:00.0: amdgpu: MES failed to respond to msg=REMOVE_QUEUE'
    - 'amdgpu: qcm fence wait loop timeout expired'
    - 'amdgpu 0000:03:00.0: [drm:amdgpu_ring_test_helper [amdgpu]] *ERROR* ring kiq_0.2.1.0 test failed (-110)'
    - '[drm] VRAM is lost due to GPU reset!'

- name: amdgpu-overheated
  drivers: [amdgpu]
  patterns:
    - 'ERROR: GPU (?:over temperature range|HW Critical Temperature Fault)'
    - 'WARN: GPU (?:thermal throttling|is throttled)'
  action: watch
  explanation: The GPU is throttled or is shutting the host down because of heat
  source: drivers/gpu/drm/amd/pm/swsmu/
  examples: ['amdgpu 0000:03:00.0: amdgpu: ERROR: GPU over temperature range(SW CTF) detected!']
