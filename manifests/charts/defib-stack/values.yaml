# The names are those of Intel's ClusterPolicy and NVIDIA's NicClusterPolicy. docs/stack.md explains what differs.

# False if the chart `defib` is installed by itself.
installDefib: true
# That chart's values.
defib: {}

# For every component.
tolerations: []
# For every component that has none of its own.
affinity: {}
# As {name: my-secret}.
pullSecret: {}

# dp, dra or none.
resourceRegistration: none
resourceMonitoring: false
prometheusIntegration: false
useNFDLabeling: false
# For Intel's components.
nodeSelector: {}
logLevel: 0
dp:
  plugin: docker.io/intel/intel-gpu-plugin:0.36.0
  logLevel: 1
dra:
  image: ghcr.io/intel/intel-resource-drivers-for-kubernetes/intel-gpu-resource-driver:v0.11.0
  logLevel: 2
  podHealthCheck: true
  manageBinding: false
  # With `health`, a GPU is tainted for warnings too, such as heat, and not only for critical faults.
  deviceTaints: false
xpu:
  image: ghcr.io/intel/xpumanager/xpumd:v2.0.0
  logLevel: 2
  monitoringResource: monitoring
  restartOnDeviceRecovery: OnRecoveredDevice
# More fields for the GPURecoveryPlan of Intel's GPUs, which resourceMonitoring brings.
plan: {}

enableKueue: false
kueue:
  equalResources: []
  # What the queues share, as {gpu.intel.com/xe: 64, cpu: 512, memory: 4096Gi}.
  totals: {}

# By name, each with the spec of NVIDIA's resource.
hostDeviceNetworks: {}
macvlanNetworks: {}
ipoibNetworks: {}

# These are off until they are given. values.schema.json lists their fields.
#   health, kernelModule, ofedDriver, rdmaSharedDevicePlugin, sriovDevicePlugin, nodeAffinity
