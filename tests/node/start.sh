#!/bin/sh
# Makes the guest the node `node1`, from the disk at /srv. Pods share the guest's network with the API server, which
# is at the kubernetes Service's address, so nothing needs routing.
set -eu
for module in /srv/bridge-modules/*.ko; do
    insmod "$module"
done
busybox brctl addbr cni0
# Without an address of its own, the bridge would take that of a pod's port, and change it as pods come and go.
busybox ip link set cni0 address 02:00:00:00:00:01
busybox brctl addif cni0 eth0
busybox ip address add 10.96.0.15/24 dev cni0
busybox ip link set eth0 up
busybox ip link set cni0 up
systemd-run --quiet --unit cri -p Type=notify -p Delegate=yes -p KillMode=process -p TimeoutStartSec=10min \
    containerd --config /srv/containerd.toml
systemd-run --quiet --unit kubelet /srv/kubelet --config /srv/kubelet.yaml --kubeconfig /etc/kubelet.kubeconfig \
    --hostname-override node1 --node-ip 10.96.0.15 --housekeeping-interval 1m
