# NVIDIA's Xid catalog, by its immediate actions. `Row` in table.rs explains the fields. The first row that matches wins.

# By number, because drivers differ in what they call each value.
- name: nvidia-xid-{}-reset
  patterns: ['GPU recovery action changed from \w+ \([^)]*\) to 0x[14] ']
  action: reset
  xids: [154]
  explanation: The driver asks for a reset of the GPU
  examples:
    - 'NVRM: Xid (PCI:0000:03:00): {}, GPU recovery action changed from 0x0 (None) to 0x1 (PF FLR)'
    - 'NVRM: Xid (PCI:0000:03:00): {}, GPU recovery action changed from 0x0 (None) to 0x4 (Drain and Reset)'
    - 'NVRM: Xid (PCI:0000:03:00): {}, pid=41, name=python3, GPU recovery action changed from 0x2 (Node Reboot Required) to 0x1 (GPU Reset Required)'

- name: nvidia-xid-{}-reboot
  patterns: ['GPU recovery action changed from \w+ \([^)]*\) to 0x2 ']
  action: reboot
  xids: [154]
  echo: true
  explanation: The driver asks for a reboot, as it does on every GPU once one has failed
  examples:
    - 'NVRM: Xid (PCI:0000:03:00): {}, GPU recovery action changed from 0x3 (Drain P2P) to 0x2 (Node Reboot Required)'

- name: nvidia-xid-{}-none
  patterns: ['GPU recovery action changed from \w+ \([^)]*\) to 0x0 ']
  action: none
  xids: [154]
  explanation: The driver no longer asks for a recovery
  examples:
    - 'NVRM: Xid (PCI:0000:03:00): {}, GPU recovery action changed from 0x1 (GPU Reset Required) to 0x0 (None)'
    - 'NVRM: Xid (PCI:0000:03:00): {}, pid=41, name=python3, GPU recovery action changed from 0x2 (Node Reboot Required) to 0x0 (None)'

- name: nvidia-xid-{}-no-spares
  patterns:
    - 'Row Remapper Error: (?:\(\w+\) - )?(?:All reserved rows for bank are remapped|Row Remapping table is full)'
    - 'DRAM Retirement failed due to (?:no spare for retirement|HW limit reached|full inforom object)'
  action: replace
  reason: memory-error
  xids: [64]
  explanation: Failing memory cannot be retired, because the card has no spare rows left
  source: open-gpu-kernel-modules, the RAS events
  examples:
    - 'NVRM: Xid (PCI:0000:03:00): {}, pid=41, name=python3, Row Remapper Error: (0x0000000012345600) - All reserved rows for bank are remapped'
    - 'NVRM: Xid (PCI:0000:03:00): {}, Row Remapper Error: (0x0000000012345600) - Row Remapping table is full'
    - 'NVRM: Xid (PCI:0000:03:00): {}, DRAM Retirement failed due to no spare for retirement at 0x0000000012345600'

# For a link that went down, bits 25 to 20 of the first word in brackets are a subcode that says why. They are the low
# two bits of the word's second hex digit, and all of its third. The subcodes without a row get the general one below.
- name: nvidia-xid-{}-software
  patterns: ['NETIR_LINK_(?:EVT|DOWN) +Fatal [^(]*\(0x[0-9a-f][26ae][68]']
  action: watch
  xids: [149]
  explanation: An NVLink went down because of software or the host (subcodes 0x26 and 0x28), and no reset is called for
  examples:
    - 'NVRM: Xid (PCI:0000:03:00): {}, NETIR_LINK_EVT  Fatal   XC0 i0 Link 02 (0x026045c6 0x00000000)'
    - 'NVRM: Xid (PCI:0000:03:00): {}, pid=41, name=python3, NETIR_LINK_DOWN Fatal XC1 i0 Link 02 (0x06800111 0x00000000)'

- name: nvidia-xid-{}-signal
  patterns: ['NETIR_LINK_(?:EVT|DOWN) +Fatal [^(]*\(0x[0-9a-f](?:[048c][24a]|[26ae][ab])']
  action: reset
  xids: [149]
  echo: true
  explanation: An NVLink went down for poor signal (subcodes 0x02, 0x04, 0x0a, 0x2a and 0x2b); have its cables or cartridge checked
  examples:
    - 'NVRM: Xid (PCI:0000:03:00): {}, NETIR_LINK_EVT  Fatal   XC0 i0 Link 02 (0x004045c6 0x00000000)'
    - 'NVRM: Xid (PCI:0000:03:00): {}, NETIR_LINK_EVT  Fatal   XC0 i0 Link 02 (0x02b045c6 0x00000000)'

- name: nvidia-xid-{}-peer
  patterns: ['NETIR_LINK_(?:EVT|DOWN) +Fatal [^(]*\(0x[0-9a-f](?:[159d]5|[26ae][0-5])']
  action: reset
  xids: [149]
  echo: true
  explanation: An NVLink was taken down by its other end (subcodes 0x15 and 0x20 to 0x25); look at that switch or GPU too
  examples:
    - 'NVRM: Xid (PCI:0000:03:00): {}, NETIR_LINK_EVT  Fatal   XC0 i0 Link 02 (0x015045c6 0x00000000)'
    - 'NVRM: Xid (PCI:0000:03:00): {}, NETIR_LINK_EVT  Fatal   XC0 i0 Link 02 (0x025045c6 0x00000000)'

- name: nvidia-xid-{}-fatal
  patterns: ['(?:[\w/]+ +){1,3}Fatal\b']
  action: reset
  xids: [144, 145, 146, 147, 148, 149, 150]
  echo: true
  explanation: A fatal NVLink error, which the GPU at the other end may report too
  examples:
    - 'NVRM: Xid (PCI:0000:03:00): {}, TLW_RX Fatal   XC1 i0 Link 04 (0x00000001 0x00000002)'
    - 'NVRM: Xid (PCI:0000:03:00): {}, pid=41, name=python3, SAW_MVB Fatal XC0 i0 Link 01 (0x00000021 0x00000002)'

# Without a pattern, the code alone decides. The tests make these rows' examples.
- {name: 'nvidia-xid-{}', xids: [8], action: watch, engineReset: true,
   explanation: 'A channel stopped making progress, and the driver reset it'}
- {name: 'nvidia-xid-{}', xids: [11, 25, 32], action: watch,
   explanation: 'A workload sent a malformed command stream'}
- {name: 'nvidia-xid-{}', xids: [13], action: watch,
   explanation: 'A workload caused an exception, such as an illegal instruction or address'}
- {name: 'nvidia-xid-{}', xids: [31], action: watch,
   explanation: 'A workload used memory that it had not mapped'}
- {name: 'nvidia-xid-{}', xids: [37, 38], action: watch,
   explanation: 'The context-switch firmware met an error'}
- {name: 'nvidia-xid-{}', action: watch, explanation: 'A copy engine failed a workload',
   xids: [39, 40, 41, 70, 71, 72, 75, 76, 77, 85, 126, 127, 128, 129, 130, 131, 132, 133, 134, 135]}
- {name: 'nvidia-xid-{}', xids: [43], action: watch,
   explanation: 'A workload was stopped after a fault of its own'}
- {name: 'nvidia-xid-{}', xids: [44], action: watch,
   explanation: 'The graphics engine faulted in a context switch'}
- {name: 'nvidia-xid-{}', xids: [45], action: watch,
   explanation: 'A workload was torn down, after a kill or because of another Xid'}
- {name: 'nvidia-xid-{}', xids: [46], action: reset, reason: gpu-wedged,
   explanation: 'The GPU timed out and stopped working'}
- {name: 'nvidia-xid-{}', xids: [48], action: reset, reason: memory-error,
   explanation: 'A double-bit memory error'}
- {name: 'nvidia-xid-{}', xids: [54], action: watch,
   explanation: 'The card lacks auxiliary power; check its cables'}
- {name: 'nvidia-xid-{}', xids: [60], action: watch,
   explanation: 'The SEC2 engine failed a workload'}
- {name: 'nvidia-xid-{}', xids: [62], action: reset, reason: gpu-wedged,
   explanation: 'The power management controller has halted'}
- {name: 'nvidia-xid-{}', xids: [63], action: watch, reason: memory-error,
   explanation: 'A memory row or page is marked for retirement at the next reset'}
- {name: 'nvidia-xid-{}', xids: [64], action: reset, reason: memory-error,
   explanation: 'A memory row or page could not be retired; replace the card if this returns'}
- {name: 'nvidia-xid-{}', xids: [66, 67], action: watch,
   explanation: 'The context-switch firmware refused an access by the driver'}
- {name: 'nvidia-xid-{}', action: watch, explanation: 'A video decoder failed a workload',
   xids: [68, 83, 84, 88, 89, 96, 97, 98]}
- {name: 'nvidia-xid-{}', xids: [69], action: watch,
   explanation: 'A workload sent the graphics engine an invalid command'}
- {name: 'nvidia-xid-{}', xids: [74], action: reset, echo: true,
   explanation: 'An NVLink has failed, which the GPU at the other end may report too'}
- {name: 'nvidia-xid-{}', xids: [78], action: watch,
   explanation: 'A vGPU could not start; the host and guest drivers may not match'}
- {name: 'nvidia-xid-{}', xids: [79], action: reboot, reason: gpu-lost,
   explanation: 'The GPU no longer answers on the bus'}
- {name: 'nvidia-xid-{}', xids: [80], action: watch,
   explanation: 'Commands reached the GPU with a wrong checksum'}
- {name: 'nvidia-xid-{}', action: watch, explanation: 'A JPEG decoder failed a workload',
   xids: [82, 99, 100, 101, 102, 103, 104, 105]}
- {name: 'nvidia-xid-{}', xids: [86, 139], action: watch,
   explanation: 'An optical flow engine failed a workload'}
- {name: 'nvidia-xid-{}', xids: [92], action: watch, reason: memory-error,
   explanation: 'Single-bit memory errors are frequent'}
- {name: 'nvidia-xid-{}', xids: [93], action: watch,
   explanation: 'The InfoROM has been written more often than planned'}
- {name: 'nvidia-xid-{}', xids: [94], action: watch, reason: memory-error,
   explanation: 'A memory error was confined to the workload that met it'}
- {name: 'nvidia-xid-{}', xids: [95], action: reset, reason: memory-error,
   explanation: 'A memory error could not be confined to one workload'}
- {name: 'nvidia-xid-{}', xids: [106, 107], action: watch,
   explanation: 'A test message from the management bus'}
- {name: 'nvidia-xid-{}', xids: [109], action: reset, reason: gpu-wedged,
   explanation: 'A context switch timed out'}
- {name: 'nvidia-xid-{}', xids: [110], action: reset,
   explanation: 'The GPU has locked itself after a security fault'}
- {name: 'nvidia-xid-{}', xids: [119], action: reset, reason: gpu-wedged,
   explanation: 'The GSP firmware does not answer'}
- {name: 'nvidia-xid-{}', xids: [120], action: reset, reason: gpu-wedged,
   explanation: 'The GSP firmware has crashed'}
- {name: 'nvidia-xid-{}', xids: [121], action: watch,
   explanation: 'The link to the CPU corrected an error'}
- {name: 'nvidia-xid-{}', xids: [136], action: reset,
   explanation: 'An NVLink failed to train'}
- {name: 'nvidia-xid-{}', xids: [137], action: watch,
   explanation: "A peer refused an access over NVLink, usually a workload's mistake"}
- {name: 'nvidia-xid-{}', xids: [140], action: reset, reason: memory-error,
   explanation: 'A memory error that the driver could not handle'}
- {name: 'nvidia-xid-{}', xids: [141], action: watch,
   explanation: "An error on CUDA's fast path"}
- {name: 'nvidia-xid-{}', action: watch, explanation: 'A video encoder met an error',
   xids: [47, 65, 73, 142]}
- {name: 'nvidia-xid-{}', xids: [143], action: reset,
   explanation: 'The GPU failed to initialise'}
- {name: 'nvidia-xid-{}', action: watch, explanation: 'An NVLink error that is not fatal',
   xids: [144, 145, 146, 147, 148, 149, 150]}
- {name: 'nvidia-xid-{}', xids: [151], action: reboot,
   explanation: 'Key rotation failed in a confidential VM, which must be restarted'}
- {name: 'nvidia-xid-{}', xids: [152, 153], action: watch,
   explanation: 'The deep learning accelerator faulted or timed out'}
- {name: 'nvidia-xid-{}', xids: [154], action: watch,
   explanation: 'The driver asks for something short of a reset, such as draining peer traffic'}
- {name: 'nvidia-xid-{}', xids: [155], action: reset,
   explanation: 'An NVLink was taken down by software'}
- {name: 'nvidia-xid-{}', xids: [156], action: reset,
   explanation: 'A failing part of the GPU is marked for retirement, which takes a reset'}
- {name: 'nvidia-xid-{}', xids: [157], action: watch,
   explanation: 'A failing part of the GPU could not be retired'}
- {name: 'nvidia-xid-{}', xids: [158], action: reset, reason: gpu-wedged,
   explanation: 'A fatal timeout inside the GPU'}
- {name: 'nvidia-xid-{}', xids: [159], action: watch,
   explanation: 'An error on the coherent link to the CPU'}
- {name: 'nvidia-xid-{}', xids: [160], action: watch, reason: memory-error,
   explanation: 'A memory channel is marked for retirement'}
- {name: 'nvidia-xid-{}', xids: [161], action: watch, reason: memory-error,
   explanation: 'A memory channel could not be retired'}
- {name: 'nvidia-xid-{}', xids: [162, 163], action: watch,
   explanation: 'Power smoothing was switched on or off'}
- {name: 'nvidia-xid-{}', xids: [164, 165], action: watch,
   explanation: 'The power smoothing circuit is nearly or wholly worn out'}
- {name: 'nvidia-xid-{}', xids: [166, 170], action: watch,
   explanation: 'An error on an encrypted NVLink'}
- {name: 'nvidia-xid-{}', xids: [167], action: watch,
   explanation: 'A fatal PCIe timeout; the catalog names no action, so Xid 154 decides'}
- {name: 'nvidia-xid-{}', xids: [168], action: watch, reason: memory-error,
   explanation: 'Errors in a protected region have reduced the usable memory'}
- {name: 'nvidia-xid-{}', xids: [169], action: watch,
   explanation: 'The SEC2 controller has halted; the catalog names no action, so Xid 154 decides'}
- {name: 'nvidia-xid-{}', xids: [171, 172], action: watch, reason: memory-error,
   explanation: 'Says whether the Xid 48 beside it was in DRAM (171) or SRAM (172)'}
- {name: 'nvidia-xid-{}', xids: [173], action: watch, source: 'open-gpu-kernel-modules, nverror.h',
   explanation: 'The link to the CPU has failed; the catalog names no action, so Xid 154 decides'}
- {name: 'nvidia-xid-{}', xids: [174], action: watch, source: 'open-gpu-kernel-modules, nverror.h',
   explanation: "A workload's channel was reset, and its process ended"}
- {name: 'nvidia-xid-{}', xids: [175], action: reset, reason: gpu-wedged, source: 'open-gpu-kernel-modules, kernel_gsp.c',
   explanation: 'The memory subsystem has hung, and the driver has marked the GPU for a reset'}
- {name: 'nvidia-xid-{}', xids: [176], action: watch, source: 'open-gpu-kernel-modules, nverror.h',
   explanation: 'The PCIe link has had correctable errors'}
- {name: 'nvidia-xid-{}', action: watch, explanation: 'A code that the catalog lists as unused on current GPUs',
   xids: [1, 2, 3, 4, 5, 6, 7, 9, 10, 12, 14, 15, 16, 17, 18, 19, 20, 21, 22, 23, 24, 26, 27, 28, 29, 30, 33, 34, 35,
          36, 42, 49, 50, 51, 52, 53, 55, 56, 57, 58, 59, 61, 81, 87, 90, 91, 108, 111, 112, 113, 114, 115, 116, 117,
          118, 122, 123, 124, 125, 138]}
