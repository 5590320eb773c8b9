#!/bin/sh
# What happens at each boot of a guest with a BlueField.
set -eu
for module in /usr/local/share/defib/dpu-modules/*.ko; do
    insmod "$module" || lsmod | grep -q "$(modinfo -F name "$module")"
done
ip link add br-dpu mtu 9000 type bridge
ip link set br-dpu up
mkdir -p /var/lib/bluefield
cd /var/lib/bluefield
[ -e flash ] || echo 32.41.1000 >flash
cp flash running
echo ' INFO[MISC]: DPU is ready' >/dev/shm/bluefield.log
