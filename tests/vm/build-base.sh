#!/bin/sh
# Builds what the test guests need from Debian 13, whose kernel is 6.12, into the folder $1:
#   root.ext4                   a system with systemd, Slurm, containerd and ipmitool
#   vmlinuz, modules/, busybox  for the initramfs
#   bridge-modules/             for a guest that runs pods
#   parts-modules/              for a guest with a Soft-RoCE port and a BMC
#   dpu-modules/                for a guest with a BlueField
#   slim.tar                    the bare system, which stands in for the image debian:trixie-slim
#   nvidia-smi                  NVIDIA's own program, from Debian's non-free part
#   builder/                    the system with the kernel's headers and compiler, to build the test modules in
# Nothing is installed on this machine, so any distribution can host the guests. Needs root, for chroot.
set -eu
out=$1
root=$out/builder
PATH=$PATH:/usr/sbin:/sbin

rm -rf --one-file-system "$out"
mkdir -p "$out"

# The kernel is unpacked rather than installed: its scripts would build an initramfs that nothing uses.
# shellcheck disable=SC2016 # mmdebstrap's shell expands these
fetch_kernel='chroot "$1" sh -euc '\''
    image=$(apt-cache depends linux-image-amd64 | sed -n "s/.*Depends: linux-image-//p")
    parts=$(apt-cache depends "linux-headers-$image" | sed -n "s/.*Depends: \(linux-headers-.*\|linux-kbuild-.*\)/\1/p")
    mkdir /kernel && cd /kernel
    apt-get -qq -o APT::Sandbox::User=root download "linux-image-$image" "linux-headers-$image" $parts nvidia-smi
    echo "$image" >version'\'
packages="systemd systemd-sysv udev dbus kmod pciutils busybox-static xz-utils make gcc-14 libelf1t64 \
    slurmctld slurmd slurm-client munge containerd runc containernetworking-plugins ipmitool iproute2"
mmdebstrap --quiet --variant=apt --components=main,non-free --keyring=/usr/share/keyrings/debian-archive-keyring.gpg \
    --customize-hook="tar -C \"\$1\" --one-file-system --exclude ./var/lib/apt --exclude ./var/cache -cf '$out/slim.tar' ." \
    --customize-hook="chroot \"\$1\" apt-get -qq install -y --no-install-recommends $packages >/dev/null" \
    --customize-hook="$fetch_kernel" trixie "$root"

mv "$root/kernel" "$out/packages"
version=$(cat "$out/packages/version")
for unit in serial-getty@.service getty@.service getty-static.service apt-daily.timer apt-daily-upgrade.timer; do
    ln -sf /dev/null "$root/etc/systemd/system/$unit"
done
# The tests that need these configure and start them.
rm -f "$root"/etc/systemd/system/multi-user.target.wants/slurm* "$root"/etc/systemd/system/multi-user.target.wants/containerd*
echo guest >"$root/etc/hostname"
echo '127.0.0.1 localhost guest' >"$root/etc/hosts"
mke2fs -q -t ext4 -d "$root" "$out/root.ext4" 2G

for package in "$out"/packages/*.deb; do
    dpkg-deb -x "$package" "$root"
done
rm -r "$out/packages"
chroot "$root" depmod "$version"
cp "$root/boot/vmlinuz-$version" "$out/vmlinuz"
cp "$root/usr/bin/busybox" "$root/usr/lib/nvidia/current/nvidia-smi" "$out/"

# unpack_modules FOLDER NAME...: numbered, so that the guest loads them in dependency order.
unpack_modules() {
    folder=$out/$1 number=10
    shift
    mkdir "$folder"
    # The emulated processor lacks the CRC instruction.
    chroot "$root" modprobe -S "$version" -a --show-depends "$@" |
        awk '$1 == "insmod" && !/crc32c-intel/ && !seen[$2]++ { print $2 }' | while read -r module; do
        chroot "$root" xz -dc "$module" >"$folder/$number-$(basename "$module" .xz)"
        number=$((number + 1))
    done
}
unpack_modules modules drm virtio_blk crc32c_generic ext4 nvme vfio_pci virtio_net aer_inject
unpack_modules bridge-modules overlay bridge veth
unpack_modules dpu-modules cuse bridge
unpack_modules parts-modules crc32_generic dummy rdma_rxe ipmi_devintf ipmi_si
chmod -R a+rX "$out"/*modules "$out/vmlinuz" "$out/root.ext4"
echo "$version" >"$out/version"
