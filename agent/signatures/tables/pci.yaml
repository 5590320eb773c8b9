# The PCI core, for any device or port. `Row` in table.rs explains the fields. The first row that matches wins.

# After a fatal error the kernel still resets the link itself, and must be left to finish. After a non-fatal one it
# prints this row and the next in the same words, and correlation.rs makes them `watch`.
- name: aer-cannot-recover
  patterns: ['[Cc]an''t recover \(no ']
  action: reset
  reason: pci-error
  phase: recovery-begins
  role: unrecoveredPciError
  explanation: The device had an uncorrectable error, and its driver cannot recover from one
  source: drivers/pci/pcie/err.c
  examples:
    - "xe 0000:03:00.0: AER: can't recover (no error_detected callback)"
    - "nvidia 0000:03:00.0: AER: Can't recover (no error_detected callback)"

- name: aer-recovery-failed
  patterns: ['(?:DPC: )?[Dd]evice recovery failed']
  action: reset
  reason: pci-error
  phase: recovery-ends
  below: true
  role: unrecoveredPciError
  explanation: The kernel could not recover the devices below a port
  source: drivers/pci/pcie/err.c
  examples:
    - 'pcieport 0000:03:00.0: AER: device recovery failed'
    - 'pcieport 0000:03:00.0: Device recovery failed'

- name: aer-recovered
  patterns: ['(?:DPC: )?[Dd]evice recovery successful']
  action: none
  reason: pci-error
  phase: recovery-ends
  below: true
  explanation: The kernel has recovered the devices below a port
  source: drivers/pci/pcie/err.c
  examples: ['pcieport 0000:03:00.0: AER: device recovery successful']

- name: aer-correctable
  patterns:
    - 'PCIe Bus Error: severity=Correct'
    - '(?:Multiple )?Correct(?:ed|able) error (?:message )?received'
  action: watch
  reason: pci-error
  below: true
  explanation: The link corrected an error
  source: drivers/pci/pcie/aer.c
  examples:
    - 'xe 0000:03:00.0: PCIe Bus Error: severity=Corrected, type=Physical Layer, (Receiver ID)'
    - 'pcieport 0000:03:00.0: AER: Multiple Correctable error message received from 0000:04:00.0'
    - 'pcieport 0000:03:00.0: AER: Corrected error received: id=0400'

- name: aer-non-fatal
  patterns:
    - 'PCIe Bus Error: severity=Uncorrect(?:ed|able) \(Non-Fatal\)'
    - '(?:Multiple )?Uncorrect(?:ed|able) \(Non-Fatal\) error (?:message )?received'
  action: watch
  reason: pci-error
  below: true
  role: nonFatalPciError
  explanation: One transaction failed, and the link goes on working
  source: drivers/pci/pcie/aer.c
  examples:
    - 'pcieport 0000:03:00.0: AER: Uncorrected (Non-Fatal) error received: 0000:04:00.0'
    - 'xe 0000:03:00.0: PCIe Bus Error: severity=Uncorrectable (Non-Fatal), type=Transaction Layer, (Requester ID)'

- name: aer-driver-told
  patterns: ['PCI error: detected callback']
  action: watch
  reason: pci-error
  below: true
  explanation: The kernel has told the driver of an uncorrectable error
  source: drivers/gpu/drm/amd/amdgpu/amdgpu_device.c
  examples: ['amdgpu 0000:03:00.0: amdgpu: PCI error: detected callback!!']

- name: aer-uncorrectable
  patterns:
    - 'PCIe Bus Error: severity='
    - '(?:Multiple )?Uncorrect(?:ed|able) \(Fatal\) error (?:message )?received'
    - '(?:subordinate device|link) reset failed'
  action: watch
  reason: pci-error
  below: true
  role: fatalPciError
  explanation: A fatal link error; the kernel's recovery follows
  source: drivers/pci/pcie/aer.c
  examples:
    - 'xe 0000:03:00.0: AER: PCIe Bus Error: severity=Uncorrectable (Fatal), type=Inaccessible'
    - 'pcieport 0000:03:00.0: AER: Uncorrected (Fatal) error received: 0000:04:00.0'
    - 'pcieport 0000:03:00.0: AER: subordinate device reset failed'

- name: aer-from-firmware
  patterns: ['aer_status: 0x']
  action: watch
  reason: pci-error
  below: true
  explanation: A link error that the platform's firmware has passed on
  source: drivers/pci/pcie/aer.c
  examples: ['nvidia 0000:03:00.0: AER: aer_status: 0x00000001, aer_mask: 0x00000000']

- name: probe-failed
  patterns: ['probe (?:with driver|of) \S+ failed with error']
  action: watch
  role: probeFailure
  explanation: A driver could not take up the device
  source: drivers/base/dd.c
  examples:
    - 'xe 0000:03:00.0: probe with driver xe failed with error -71'
    - 'nvidia: probe of 0000:03:00.0 failed with error -1'
    - 'amdgpu: probe of 0000:03:00.0 failed with error -22'

# The kernel resets a link only after a fatal error.
- name: aer-link-reset
  patterns: ['(?:Root|Downstream) Port link has been reset']
  action: none
  role: fatalPciError
  explanation: The kernel has reset a link in its recovery
  source: drivers/pci/pcie/aer.c
  examples: ['pcieport 0000:03:00.0: AER: Downstream Port link has been reset (0)']

- name: aer-detail
  patterns:
    - 'device \[\w+:\w+\] error status/mask='
    - '\[ ?\d+\] [A-Z]'
    - 'TLP Header'
    - 'Error of this Agent'
  action: none
  explanation: The registers behind an error
  source: drivers/pci/pcie/aer.c
  examples:
    - 'pcieport 0000:03:00.0:   device [8086:347a] error status/mask=00000001/00002000'
    - 'pcieport 0000:03:00.0: AER:    [ 0] RxErr                  (First)'

- name: dpc-containment
  patterns:
    - 'DPC:? containment event'
    - 'DPC:? (?:unmasked uncorrectable error|ERR_(?:NON)?FATAL) (?:detected|received)'
    - 'EDR: EDR event received'
  action: watch
  reason: pci-error
  below: true
  role: fatalPciError
  explanation: A port has cut its link to contain an error; the kernel's recovery follows
  source: drivers/pci/pcie/dpc.c
  examples:
    - 'pcieport 0000:03:00.0: DPC: containment event, status:0x0009 source:0x0400'
    - 'dpc 0000:03:00.0:pcie010: DPC containment event, status:0x1f11 source:0x0000'
    - 'pcieport 0000:03:00.0: DPC: ERR_FATAL detected'

- name: pciehp-link-up
  patterns: ['(?:pciehp: )?Slot\([^)]*\): (?:Link Up|Card present|Link Down/Up ignored)']
  action: none
  explanation: A slot has a card or a link, or its link blinked in a reset
  source: drivers/pci/hotplug/pciehp_ctrl.c
  examples:
    - 'pcieport 0000:03:00.0: pciehp: Slot(4): Card present'
    - 'pcieport 0000:03:00.0: pciehp: Slot(4): Link Down/Up ignored (recovered by DPC)'

- name: pciehp-link-down
  patterns:
    - '(?:pciehp: )?[Ss]lot\([^)]*\): (?:Link Down|Card not present|No link|No device found|Power fault|Cannot train link)'
  action: watch
  reason: gpu-lost
  below: true
  explanation: A slot has lost its card, link or power; a look at the device decides
  source: drivers/pci/hotplug/pciehp_ctrl.c
  examples:
    - 'pcieport 0000:03:00.0: pciehp: Slot(4): Link Down'
    - 'pciehp 0000:03:00.0:pcie004: Slot(0-2): Power fault'

- name: pci-unreachable
  patterns:
    - 'not ready \d+ms after .*; giving up'
    - '(?:Unable to|[Cc]an''t) change power state from \S+ to [^ ,]+(?:, device| \(config space) inaccessible'
    - '[Rr]efused to change power state'
    - 'Data Link Layer Link Active not set in'
  action: watch
  reason: gpu-lost
  below: true
  explanation: A device did not come back from a reset or from sleep; a look at it decides
  source: drivers/pci/pci.c
  examples:
    - 'xe 0000:03:00.0: Unable to change power state from D3cold to D0, device inaccessible'
    - "amdgpu 0000:03:00.0: can't change power state from D3hot to D0 (config space inaccessible)"
    - 'vfio-pci 0000:03:00.0: not ready 65535ms after FLR; giving up'

# A firmware-first (GHES or BERT) record is a run of lines, of which only this one names the device.
- name: firmware-pcie-error
  drivers: [kernel]
  patterns: ['\[Hardware Error\]: +device_id: (?<device>[0-9a-f]{4,8}:[0-9a-f]{2}:[0-9a-f]{2}\.[0-7])']
  action: watch
  reason: pci-error
  below: true
  explanation: The platform's firmware reports a PCIe error of this device
  source: drivers/firmware/efi/cper.c
  examples: ['{2}[Hardware Error]:   device_id: 0000:03:00.0']

# The kernel recovers from a PCIe error by the severity of its section, which may be graver than that of the record.
- name: firmware-error-fatal
  drivers: [kernel]
  patterns: ['\[Hardware Error\]: +Error \d+, type: fatal']
  action: none
  role: fatalPciError
  explanation: A section of the firmware's record is fatal
  source: drivers/acpi/apei/ghes.c
  examples: ['{2}[Hardware Error]:  Error 0, type: fatal']

- name: firmware-error-recoverable
  drivers: [kernel]
  patterns: ['\[Hardware Error\]: +Error \d+, type: recoverable']
  action: none
  role: nonFatalPciError
  explanation: A section of the firmware's record is not fatal
  source: drivers/acpi/apei/ghes.c
  examples: ['{2}[Hardware Error]:  Error 1, type: recoverable']

- name: firmware-hardware-error
  drivers: [kernel]
  patterns: ['\[Hardware Error\]: +(?:event severity: |Hardware error from APEI)']
  action: watch
  explanation: The platform's firmware reports a hardware error
  source: drivers/firmware/efi/cper.c
  examples: ['{2}[Hardware Error]: event severity: corrected']
