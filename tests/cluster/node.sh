#!/bin/sh
# Starts a control plane with one real node, as process 1 of new namespaces, in cgroups that cgroups.sh has made.
set -eu
[ $$ = 1 ] || { echo "not in a private process namespace" >&2; exit 1; }
here=$(dirname "$0")
hostname node1

# The node can read this machine's devices and kernel settings, and can change neither.
hierarchies=$(awk '$3 == "cgroup" { print $2, $4 }' /proc/self/mounts)
mount -t sysfs -o ro sysfs /sys
if [ -n "$hierarchies" ]; then
    mount -t tmpfs tmpfs /sys/fs/cgroup
    echo "$hierarchies" | while read -r folder options; do
        mkdir "$folder"
        mount -t cgroup -o "$options" cgroup "$folder"
    done
else
    mount -t cgroup2 cgroup2 /sys/fs/cgroup
    # A cgroup that hands controllers down can hold no process itself.
    mkdir /sys/fs/cgroup/init
    processes=$(cat /sys/fs/cgroup/cgroup.procs)
    for process in $processes; do
        echo "$process" >/sys/fs/cgroup/init/cgroup.procs || true
    done
    sed 's/[^ ]*/+&/g' /sys/fs/cgroup/cgroup.controllers >/sys/fs/cgroup/cgroup.subtree_control
fi
# The kubelet insists on these values, so it is shown files that hold them.
for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
    kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
    file=$(mktemp -p "$PWD")
    echo "${setting#*=}" >"$file"
    [ ! -e "/proc/sys/${setting%=*}" ] || mount --bind -o ro "$file" "/proc/sys/${setting%=*}"
done
mkdir lib log cni
mount --bind lib /var/lib
mount --bind log /var/log
mount -t tmpfs tmpfs /run
mount --make-rshared /

"$here/control-plane.sh" &
until [ -e ready ]; do sleep 0.3; done
# A bridge with no address of its own takes its lowest port's. Each new pod could then cut the others off for a minute.
ip link add cni0 address 02:00:00:00:00:01 type bridge
ip address add 10.244.0.1/24 dev cni0
ip link set cni0 up
cat >cni/bridge.conflist <<'END'
{"cniVersion": "1.0.0", "name": "test", "plugins": [{"type": "bridge", "bridge": "cni0", "isGateway": true,
  "ipam": {"type": "host-local", "subnet": "10.244.0.0/24", "routes": [{"dst": "10.96.0.0/24"}]}}]}
END
cat >containerd.toml <<END
version = 2
disabled_plugins = ["io.containerd.internal.v1.opt"]
[plugins."io.containerd.grpc.v1.cri"]
  sandbox_image = "localhost/base:test"
  restrict_oom_score_adj = true
  disable_apparmor = true
  cni = { bin_dir = "$CNI_PLUGINS", conf_dir = "$PWD/cni" }
END
cat >kubelet.yaml <<END
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
cgroupDriver: cgroupfs
protectKernelDefaults: true
makeIPTablesUtilChains: false
failSwapOn: false
oomScoreAdj: 0
resolvConf: ""
volumePluginDir: $PWD/flex
imageGCHighThresholdPercent: 100
evictionHard: {memory.available: 50Mi}
authentication: {anonymous: {enabled: true}, webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
END
containerd --config containerd.toml >containerd.log 2>&1 &
until ctr version >/dev/null 2>&1; do sleep 0.3; done
for image in images/*.tar; do
    ctr -n k8s.io images import "$image" >/dev/null
done
kubelet --config kubelet.yaml --kubeconfig kubelet.kubeconfig --node-ip 10.244.0.1 >kubelet.log 2>&1 &
touch node-started
wait
