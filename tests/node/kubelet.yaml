apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
cgroupDriver: systemd
makeIPTablesUtilChains: false
resolvConf: ""
enableServer: false
runtimeRequestTimeout: 10m
imageGCHighThresholdPercent: 100
evictionHard: {memory.available: 50Mi}
authentication: {webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
