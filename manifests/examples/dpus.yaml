# Erases and installs the BlueField cards of the labelled nodes, once you run `defib rollout resume dpus`.
apiVersion: defib.dev/v1alpha1
kind: BFB
metadata:
  name: doca
spec:
  url: https://example.com/bf-bundle.bfb
---
apiVersion: defib.dev/v1alpha1
kind: DPUFlavor
metadata:
  name: standard
spec:
  bfcfgParameters: [WITH_NIC_FW_UPDATE=yes]
  grub:
    kernelParameters: [console=hvc0, console=ttyAMA0, net.ifnames=0, iommu.passthrough=1]
  nvconfig:
    - parameters: [SRIOV_EN=1, NUM_OF_VFS=16]
---
apiVersion: defib.dev/v1alpha1
kind: DPUSet
metadata:
  name: dpus
spec:
  suspend: true
  # One node first. The others wait for its soak, and then for `defib rollout promote dpus`.
  updateMethod: canary
  soakSeconds: 1800
  holdAfterCanary: true
  maxFailures: 0
  nodeSelector:
    matchLabels: {example.com/dpu: "true"}
  dpuTemplate:
    spec:
      bfb: {name: doca}
      dpuFlavor: standard
      cluster: {join: false}
