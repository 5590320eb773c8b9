#!/bin/sh
# Does in the guest what the driver's pod does: shows its root at /run/nvidia/driver, and starts nvidia-persistenced
# there. The GPU's node is in that root's /dev, and not in the host's.
set -eu
root=/run/nvidia/driver
mkdir -p $root
mount -t tmpfs tmpfs $root
cp -a "$(dirname "$0")/." $root
mkfifo $root/run/nvml/persistenced.request $root/run/nvml/persistenced.reply
systemd-run --quiet --unit driver-pod chroot $root nvidia-persistenced
chroot $root nvidia-smi -pm 1
