# Upgrades NVIDIA's OFED driver, one drained node at a time, whenever its DaemonSet's template changes.
apiVersion: defib.dev/v1alpha1
kind: DriverUpgrade
metadata:
  name: ofed
spec:
  daemonSet: {namespace: network, name: ofed-driver}
  modules: [{name: mlx5_core}, {name: mlx5_ib}]
  # Each node waits for `defib approve`.
  autoUpgrade: false
  # The first node that is approved must run for half an hour without a fault before any other begins.
  updateMethod: canary
  soakSeconds: 1800
  maxFailures: 0
  maxParallelUpgrades: 1
  drain: {deleteEmptyDir: true, timeoutSeconds: 600}
