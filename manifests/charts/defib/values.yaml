image:
  # No image is published. Build manifests/Containerfile, push it, and name it here.
  repository: defib
  # Empty means the chart's appVersion.
  tag: ""
  # Such as sha256:0123...; it takes the place of the tag.
  digest: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# Serve metrics and health checks on IPv6 too. Pods whose first address is IPv6 need it.
ipv6: false

# Each agent looks after a simulated 8-GPU host, and gets no access to its node. Fences and drains are real.
# The host's vendor is intel, nvidia or amd; true means intel.
simulate: false

agent:
  # Detect and decide, but fence, drain and reset nothing.
  dryRun: false
  # Scripts by name: pause, validate, resume, notify, node-effect, reboot. They run in the agent's container.
  hooks: {}
  # Rules that add or override fault signatures, such as {name: nvidia-xid-31, action: reset}.
  signatures: []
  # Secrets in defib's namespace that plans and rollouts may name: pull secrets, and logins for BMCs and AMCs.
  secrets: []
  # Private CAs, as PEM, for registries, web servers and BMCs.
  caBundle: ""
  # Variables by name, such as HTTPS_PROXY. NO_PROXY must then hold the API server's address.
  env: {}
  # An image with xpu-smi or mstflint, and with sh and cp. Its tools come before the host's.
  # It is copied to each node once for each name, so give a digest or a tag that does not move.
  toolImage: ""
  # Folders on the host that are the root of a vendor's tools, such as a driver container's. They come after toolImage
  # and before the host's own root. The GPU Operator's and GKE's usual folders are searched without being listed.
  toolRoots: []
  # A volume, such as {nfs: {server: files, path: /firmware}}, whose folders a volumeSource can name.
  # Empty means /var/lib/defib/firmware on the node.
  firmwareVolume: {}
  nodeSelector: {}
  affinity: {}
  # Added to the pods' own.
  podLabels: {}
  podAnnotations: {}
  # Added to the command, the pod and the container.
  extraArgs: []
  extraVolumes: []
  extraVolumeMounts: []
  # The agent must run on a node whatever its taints.
  tolerations:
    - operator: Exists
  priorityClassName: system-node-critical
  # No memory limit: a kill in mid-reset would leave the card down until the restart.
  resources:
    requests: {cpu: 10m, memory: 48Mi}

reconciler:
  # One leads; the others stand by.
  replicas: 1
  # Nodes under repair at once, over all plans and rollouts: a number, or a percentage of the nodes that have an agent.
  maxUnavailable: 10%
  # Quarantine a device by a DeviceTaintRule alone, and leave its node open, where that API is still alpha or beta.
  # Set it only if the feature gate DRADeviceTaints is on in the scheduler: otherwise the rules are accepted and ignored.
  trustDeviceTaints: false
  # The controller of each kind of rollout. One that is off has no rights, and one whose CRDs are absent does not run.
  firmwareUpdates: true
  driverUpgrades: true
  dpuSets: true
  # Secrets in defib's namespace that a DPUCluster may name as its kubeconfig.
  secrets: []
  # DPUClusters of the type kamaji, by name. The reconciler may create a control plane for each, and read its kubeconfig.
  kamajiClusters: []
  webhook:
    # A Secret in defib's namespace with the key url, and ca.crt for a private CA. Each change of an event is posted there.
    secret: ""
    # json or slack.
    format: json
  # Variables by name, such as HTTPS_PROXY for the webhook. NO_PROXY must then hold the API server's address.
  env: {}
  nodeSelector: {}
  affinity: {}
  # Added to the pods' own.
  podLabels: {}
  podAnnotations: {}
  # Added to the command, the pod and the container.
  extraArgs: []
  extraVolumes: []
  extraVolumeMounts: []
  # Besides those for defib's own fences.
  tolerations: []
  priorityClassName: system-cluster-critical
  resources:
    requests: {cpu: 10m, memory: 64Mi}

monitoring:
  # These two need the Prometheus Operator's CRDs.
  podMonitor: false
  alerts: false
  # Where your on-call can read docs/runbook.md. The alerts link into it.
  runbookUrl: docs/runbook.md
  # A ConfigMap that Grafana's sidecar picks up.
  dashboard: false
  # For the monitor, the alerts and the dashboard, so that your Prometheus selects them.
  labels: {}
