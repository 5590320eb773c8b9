# ConnectX adapters. `Row` in table.rs explains the fields. The first row that matches wins.

- name: mlx5-recovery-failed
  drivers: [mlx5_core]
  patterns:
    - 'health recovery (?:failed|flow aborted)'
    - 'Driver is in error state. Unloading'
  action: reset
  phase: recovery-ends
  explanation: The driver could not recover the adapter
  source: drivers/net/ethernet/mellanox/mlx5/core/health.c
  examples:
    - 'mlx5_core 0000:03:00.0: mlx5_health_try_recover:310:(pid 52): health recovery failed'
    - 'mlx5_core 0000:03:00.0: health recovery flow aborted since the nic state is invalid'
    - 'mlx5_core 0000:03:00.0: mlx5_fw_fatal_reporter_err_work:310:(pid 52): Driver is in error state. Unloading'

# Sensor 1 is a read of the firmware's version that gives all ones. Older kernels print the values that they have read.
# The driver then waits for the adapter, and says whether it came back.
- name: mlx5-lost
  drivers: [mlx5_core]
  patterns:
    - 'Fatal error 1 detected'
    - 'PCI slot is unavailable'
    - '(?:hw_id|raw fw_ver) 0xffffffff'
    - '(?:fw_ver|firmware version:) 65535\.65535\.65535'
  action: reset
  reason: gpu-lost
  need: power-cycle
  phase: recovery-begins
  explanation: The adapter reads all ones, or has left its slot
  source: drivers/net/ethernet/mellanox/mlx5/core/health.c
  examples:
    - 'mlx5_core 0000:03:00.0: poll_health:310:(pid 52): Fatal error 1 detected'
    - 'mlx5_core 0000:03:00.0: print_health_info:310:(pid 52): PCI slot is unavailable'
    - 'mlx5_core 0000:03:00.0: print_health_info:310:(pid 52): raw fw_ver 0xffffffff'
    - 'mlx5_core 0000:03:00.0: firmware version: 65535.65535.65535'

# No phase, because older kernels log nothing when it succeeds.
- name: mlx5-recovery-begins
  drivers: [mlx5_core]
  patterns: ['starting health recovery flow']
  action: watch
  engineReset: true
  explanation: The driver is restarting the adapter
  source: drivers/net/ethernet/mellanox/mlx5/core/health.c
  examples: ['mlx5_core 0000:03:00.0: mlx5_health_try_recover:310:(pid 52): starting health recovery flow']

- name: mlx5-recovered
  drivers: [mlx5_core]
  patterns: ['health re[cv]overy succee?ded']
  action: none
  phase: recovery-ends
  explanation: The driver has recovered the adapter
  source: drivers/net/ethernet/mellanox/mlx5/core/health.c
  examples:
    - 'mlx5_core 0000:03:00.0: health recovery succeeded'
    - 'mlx5_core 0000:03:00.0: health revovery succeded'

- name: mlx5-start-failed
  drivers: [mlx5_core]
  patterns: ['Firmware over \d+ MS in (?:pre-)?initializing state, aborting']
  action: reset
  explanation: The adapter's firmware did not start
  source: drivers/net/ethernet/mellanox/mlx5/core/main.c
  examples:
    - 'mlx5_core 0000:03:00.0: mlx5_function_setup:310:(pid 52): Firmware over 120000 MS in pre-initializing state, aborting'

- name: mlx5-health
  drivers: [mlx5_core]
  patterns:
    - 'NIC IFC still \d'
    - 'TX timeout detected'
    - "device's health compromised"
    - 'Fatal error \d+ detected'
    - 'Health issue observed'
    - 'synd 0x'
    - 'handling bad device here'
    - 'PCI channel offline, stop waiting'
  action: watch
  explanation: The firmware reports an error or has stalled; the driver recovers it if it must
  source: drivers/net/ethernet/mellanox/mlx5/core/health.c
  examples:
    - 'mlx5_core 0000:03:00.0 eth0: TX timeout detected'
    - "mlx5_core 0000:03:00.0: poll_health:310:(pid 52): device's health compromised - reached miss count"
    - 'mlx5_core 0000:03:00.0: poll_health:310:(pid 52): Fatal error 3 detected'
    - 'mlx5_core 0000:03:00.0: print_health_info:310:(pid 52): synd 0x8: unrecoverable hardware error'

- name: mlx5-command-timeout
  drivers: [mlx5_core]
  patterns: ['(?:cmd\[\d+\]: )?[A-Z][A-Z0-9_]+\(0x[0-9a-f]+\) (?:timeout|No done completion|Async, timeout)']
  action: watch
  explanation: The firmware did not answer a command in time
  source: drivers/net/ethernet/mellanox/mlx5/core/cmd.c
  examples:
    - 'mlx5_core 0000:03:00.0: wait_func:310:(pid 52): QUERY_NIC_VPORT_CONTEXT(0x754) timeout. Will cause a leak of a command resource'
    - 'mlx5_core 0000:03:00.0: wait_func_handle_exec_timeout:310:(pid 52): cmd[3]: ACCESS_REG(0x805) No done completion'

- name: mlx5-environment
  drivers: [mlx5_core]
  patterns:
    - 'Detected insufficient power on the PCIe slot'
    - 'High temperature on sensors'
    - 'Port module event\[error\]'
  action: watch
  explanation: The adapter is short of power, is hot, or has a bad cable or module
  source: drivers/net/ethernet/mellanox/mlx5/core/events.c
  examples:
    - 'mlx5_core 0000:03:00.0: mlx5_pcie_event:310:(pid 52): Detected insufficient power on the PCIe slot (25W).'
    - 'mlx5_core 0000:03:00.0: Port module event[error]: module 0, Cable error, High Temperature'

- name: mlx5-started
  drivers: [mlx5_core]
  patterns: ['firmware version: \d']
  action: none
  phase: driver-started
  explanation: The driver is starting the adapter
  source: drivers/net/ethernet/mellanox/mlx5/core/main.c
  examples: ['mlx5_core 0000:03:00.0: firmware version: 28.41.1000']
