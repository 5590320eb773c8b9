#!/bin/sh
# build-driver-root.sh BASE OUTPUT: the files of a GPU Operator's driver container, with the real nvidia-smi from BASE
# and stand-ins for NVML and nvidia-persistenced.
set -eu
base=$1 out=$2
here=$(dirname "$0")
rm -rf "$out"
mkdir -p "$out/dev" "$out/run/nvml" "$out/usr/lib"

install -D -t "$out/usr/bin" "$base/nvidia-smi" "$base/busybox"
install "$here/persistenced.sh" "$out/usr/bin/nvidia-persistenced"
install "$here/start.sh" "$out/start"
ldd "$base/nvidia-smi" | grep -o '/[^ ]*' | while read -r library; do
    install -D "$library" "$out$library"
done
strings "$base/nvidia-smi" | grep -E '^nvml[A-Z]\w+$' | sort -u | sed 's/.*/__attribute__((weak)) int &(void) { return 3; }/' |
    gcc -D_GNU_SOURCE -shared -fPIC -o "$out/usr/lib/libnvidia-ml.so.1" "$here/nvml.c" -x c -
