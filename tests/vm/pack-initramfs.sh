#!/bin/sh
# pack-initramfs.sh IMAGES BINARIES OUTPUT: packs the programs under test, with the libraries that they link to.
set -eu
images=$1 binaries=$2 output=$3
here=$(dirname "$0")
project=$here/../..
stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT
chmod 755 "$stage"

cp -r "$images/base/modules" "$images/base/busybox" "$images/testbed.ko" "$images/nvidia.ko" "$images/bluefield.ko" "$stage/"
install "$here/init.sh" "$stage/init"
install -D "$here/serve-commands.sh" "$stage/usr/local/bin/serve-commands"
for program in defib defib-agent guest-tool; do
    install -s "$binaries/$program" "$stage/usr/local/bin/"
    ldd "$binaries/$program" | grep -o '/[^ ]*' | while read -r library; do
        install -D "$library" "$stage$library"
    done
done

# The agent's unit and examples, and a unit that lets the tests in.
units=$stage/overlay/etc/systemd/system
install -D -m 644 -t "$units" "$project/systemd/defib-agent.service" "$here/serve-commands.service"
mkdir -p "$units/multi-user.target.wants" "$stage/usr/local/share/defib"
ln -s ../serve-commands.service "$units/multi-user.target.wants/"
cp -r "$images"/edu-*.ko "$here/xpu-smi.sh" "$project/systemd/plan.yaml" "$project/systemd/hooks" "$images/nvidia-driver" \
    "$images/base/parts-modules" "$images/base/dpu-modules" "$here/bluefield" "$stage/usr/local/share/defib/"

(cd "$stage" && find . | cpio --quiet -o -H newc -R 0:0) >"$output.$$"
# A rename, since the last one may be root's, or in use.
mv -f "$output.$$" "$output"
