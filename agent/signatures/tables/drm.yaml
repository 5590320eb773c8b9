# The graphics core, for any driver. `Row` in table.rs explains the fields. The first row that matches wins.

# The uevent that comes with it says what the driver needs; this line covers for a uevent that was missed.
- name: drm-wedged
  patterns: ['device wedged, needs recovery']
  action: reset
  reason: gpu-wedged
  need: rebind
  phase: recovery-ends
  explanation: The driver has given up on the GPU
  source: drivers/gpu/drm/drm_drv.c
  examples: ['i915 0000:03:00.0: [drm] device wedged, needs recovery']

- name: drm-recovered
  patterns: ['device wedged, but ']
  action: watch
  phase: recovery-ends
  explanation: The GPU hung, and the driver says that it has recovered
  source: drivers/gpu/drm/drm_drv.c
  examples: ['amdgpu 0000:03:00.0: [drm] device wedged, but no recovery needed']

- name: drm-started
  drivers: [drm, xe, i915, amdgpu, nvidia, nouveau]
  patterns: ['Initialized \S+ \d+\.\d+\.\d+ (?:\d+ )?for (?<device>\S+) on minor \d+']
  action: none
  phase: driver-started
  explanation: The driver has started the GPU
  source: drivers/gpu/drm/drm_drv.c
  examples:
    - '[drm] Initialized xe 1.1.0 for 0000:03:00.0 on minor 0'
    - '[drm] Initialized nvidia-drm 0.0.0 20160202 for 0000:03:00.0 on minor 1'
