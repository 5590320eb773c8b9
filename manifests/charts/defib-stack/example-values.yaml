# Every component at once. Take what you need.
defib:
  image: {repository: registry.example.com/defib}
pullSecret: {name: registry}
tolerations: [{key: gpu, operator: Exists}]

resourceRegistration: dp
dp: {allowIDs: ["0xe211"]}
useNFDLabeling: true
resourceMonitoring: true
prometheusIntegration: true
health: {coreTemperatureThreshold: 95}
plan: {escalation: [slot]}
kernelModule:
  kernelMappings: [{regexp: '^6\.8\.', containerImage: "registry.example.com/xe:${KERNEL_FULL_VERSION}"}]

enableKueue: true
kueue:
  totals: {gpu.intel.com/xe: 65, cpu: 512, memory: 4096Gi}
  equalResources:
    - {name: research, localQueues: [{name: research, namespace: default}]}
    - {name: serving}

ofedDriver:
  repository: nvcr.io/nvidia/mellanox
  image: doca-driver
  version: 24.10-0.7.0.0-0
  systems: [{id: ubuntu, version: "24.04"}]
  pluginsWait: true
  upgradePolicy: {autoUpgrade: true, drain: {deleteEmptyDir: true}}
rdmaSharedDevicePlugin:
  repository: ghcr.io/mellanox
  image: k8s-rdma-shared-dev-plugin
  version: v1.5.2
  config:
    configList: [{resourceName: rdma, rdmaHcaMax: 63, selectors: {vendors: [15b3]}}]
sriovDevicePlugin:
  repository: ghcr.io/k8snetworkplumbingwg
  image: sriov-network-device-plugin
  version: v3.9.0
  config:
    resourceList: [{resourcePrefix: nvidia.com, resourceName: hostdev, selectors: {vendors: [15b3], isRdma: true}}]

hostDeviceNetworks:
  direct: {resourceName: hostdev, ipam: {type: whereabouts, range: 192.0.2.0/24}}
macvlanNetworks:
  shared: {master: ens2f0, mode: bridge, mtu: 9000, metaPlugins: [{type: tuning}]}
ipoibNetworks:
  fabric: {master: ibs3f1}
