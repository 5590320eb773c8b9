#!/bin/sh
# Makes what the guests boot from, in the folder $1, unless it is there and newer than its sources.
set -eu
here=$(cd "$(dirname "$0")" && pwd)
as_root=$here/../../scripts/as-root.sh
mkdir -p "$1"
out=$(cd "$1" && pwd)

is_current() {
    stamp=$out/$1.stamp
    shift
    digest=$(cat "$@" | sha256sum)
    [ "$(cat "$stamp" 2>/dev/null)" = "$digest" ]
}

if is_current base "$here/build-base.sh"; then
    echo "set-up: the guest system is built already"
else
    echo "set-up: building a Debian guest system in $out; this takes a few minutes, once"
    rm -f "$out"/*.stamp
    "$as_root" "$here/build-base.sh" "$out/base"
    echo "$digest" >"$stamp"
fi

if ! is_current module "$here"/module/*; then
    echo "set-up: building the test bed's kernel modules"
    builder=$out/base/builder
    "$as_root" cp -rT "$here/module" "$builder/module"
    for release in 1.0 2.0; do
        "$as_root" chroot "$builder" env PATH=/usr/bin:/usr/sbin MAKEFLAGS= make -s M=/module CONFIG_DEBUG_INFO_BTF_MODULES= \
            EDU_RELEASE=$release -C "/usr/src/linux-headers-$(cat "$out/base/version")" modules
        cp "$builder/module/edu.ko" "$out/edu-$release.ko"
    done
    cp "$builder/module/testbed.ko" "$builder/module/nvidia.ko" "$builder/module/bluefield.ko" "$out/"
    echo "$digest" >"$stamp"
fi

if ! is_current nvidia "$here"/nvidia/* "$here/module/nvidia.h"; then
    echo "set-up: building a driver container's files around nvidia-smi"
    "$here/nvidia/build-driver-root.sh" "$out/base" "$out/nvidia-driver"
    echo "$digest" >"$stamp"
fi

# The package is only unpacked: installing it would start a service that loads IPMI drivers on this machine.
if [ ! -x "$out/openipmi/usr/bin/ipmi_sim" ]; then
    echo "set-up: unpacking OpenIPMI's simulated BMC"
    mkdir -p "$out/openipmi"
    (cd "$out/openipmi" && apt-get -qq -o APT::Sandbox::User=root download openipmi && dpkg -x openipmi_*.deb . && rm openipmi_*.deb)
fi
