#!/busybox sh
# shellcheck shell=sh
# The guests' first process. It dresses up the devices, then serves commands or hands over to systemd.
set -eu
/busybox mkdir -p /bin /proc /sys /dev /tmp /run /etc
/busybox --install -s /bin
export PATH=/usr/local/bin:/bin
mount -t proc proc /proc
mount -t sysfs sysfs /sys
mount -t devtmpfs devtmpfs /dev
for module in /modules/*.ko; do
    insmod "$module"
done

gpu=e20b/030000
# The one device that has VFs is an NVMe controller, or plays a BlueField.
bluefield=
if grep -qw defib.bluefield /proc/cmdline; then
    bluefield=,0b:00.0=a2dc/020000/15b3
    rmmod nvme
    echo 1 >/sys/bus/pci/devices/0000:0b:00.0/remove
fi
insmod /testbed.ko "roles=01:00.0=$gpu,02:00.0=e2ff/060400,03:01.0=e2f0/060400,03:02.0=e2f1/060400,04:00.0=$gpu,\
05:00.0=e2f7/040300,08:00.0=$gpu,0a:00.0=$gpu,00:08.0=$gpu,0c:00.0=2330/030200/10de$bluefield"
# The kernel keeps the ids that it read first.
for address in 01:00.0 02:00.0 08:00.0 0a:00.0 00:08.0; do
    echo 1 >"/sys/bus/pci/devices/0000:$address/remove"
done
if [ -e /sys/bus/pci/devices/0000:0c:00.0 ]; then
    echo 1 >/sys/bus/pci/devices/0000:0c:00.0/remove
    insmod /nvidia.ko
fi
[ -z "$bluefield" ] || insmod /bluefield.ko
echo 1 >/sys/bus/pci/rescan

if grep -qw defib.systemd /proc/cmdline; then
    mkdir /new
    mount -t ext4 "/dev/$(basename /sys/bus/pci/devices/0000:00:09.0/virtio*/block/*)" /new
    # After a reboot they are there.
    if [ ! -e /new/usr/local/bin/defib ]; then
        cp -a /usr/local /new/usr/
        cp -a /overlay/. /new/
    fi
    exec switch_root /new /sbin/init
fi
printf 'root:x:0:0::/:/bin/sh\nnobody:x:65534:65534::/:/bin/sh\n' >/etc/passwd
chmod 1777 /tmp
hostname guest
# As a child, so that this shell goes on reaping what the tests leave behind.
serve-commands
