#!/bin/sh
# build-disk.sh BINARIES OUTPUT: a disk with all that makes a guest a Kubernetes node, and with these images imported:
#   localhost/defib:test    the Containerfile's last stage, on Debian, with the programs under test
#   localhost/busybox:test  the sandbox and the workloads
# The guest's own containerd imports them here, at this machine's speed: under emulation that takes minutes.
# It must run as process 1 of new mount, process and network namespaces.
set -eu
[ $$ = 1 ] || { echo "not in a private process namespace" >&2; exit 1; }
binaries=$1 output=$2
here=$(cd "$(dirname "$0")" && pwd)
base=$binaries/../vm/base
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
disk=$work/disk
mkdir -p "$disk" "$work/empty" "$work/busybox/bin" "$work/built/added/usr/local/bin"
buildah() { command buildah --root "$work/store" --runroot "$work/run" --storage-driver vfs "$@"; }

# import NAME FILES [OPTION...]
import() {
    container=$(buildah from scratch) name=$1
    buildah add --quiet "$container" "$2" /
    shift 2
    buildah config "$@" "$container"
    buildah commit --quiet --rm "$container" "localhost/$name:test" >/dev/null
}
cp "$base/busybox" "$work/busybox/bin/"
ln -s busybox "$work/busybox/bin/sh"
import busybox "$work/busybox" --env PATH=/bin --entrypoint '[]' --cmd "sh -c 'trap exit TERM; sleep 9999 & wait'"
import slim "$base/slim.tar" --cmd bash
install -s -t "$work/built/added/usr/local/bin" "$binaries/defib" "$binaries/defib-agent" "$binaries/defib-reconciler"
buildah bud --quiet --isolation chroot --network host --pull-never -f "$here/../../manifests/Containerfile" \
    -t localhost/defib:test --build-arg BASE=localhost/slim:test --build-arg BUILDER=localhost/busybox:test \
    --build-context "build=$work/built" "$work/empty" >/dev/null

cp -r "$here/start.sh" "$here/containerd.toml" "$here/kubelet.yaml" "$here/cni" "$base/bridge-modules" \
    "$binaries/../cluster/conda/bin/kubelet" "$disk/"
guest=$base/builder
mount --bind "$disk" "$guest/srv"
mount -t proc proc "$guest/proc"
mount -t tmpfs tmpfs "$guest/run"
mount -t tmpfs tmpfs "$guest/tmp"
echo 'version = 2
root = "/srv/containerd"
disabled_plugins = ["io.containerd.grpc.v1.cri", "io.containerd.internal.v1.opt"]' >"$guest/run/import.toml"
chroot "$guest" containerd --config /run/import.toml >"$work/containerd.log" 2>&1 &
until chroot "$guest" ctr version >/dev/null 2>&1; do
    kill -0 $! || { cat "$work/containerd.log" >&2; exit 1; }
    sleep 0.2
done
for image in busybox defib; do
    buildah push --quiet "localhost/$image:test" "docker-archive:$guest/run/$image.tar:localhost/$image:test"
    chroot "$guest" ctr -n k8s.io images import "/run/$image.tar" >/dev/null
done
kill $!
wait
umount "$guest/srv"
mke2fs -q -t ext4 -d "$disk" "$output" 2G
