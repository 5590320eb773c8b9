#!/bin/sh
# build-portable.sh SYSROOT ARCH CARGO_ARGUMENT...: runs `cargo build` so that its programs need no glibc newer than
# 2.28. SYSROOT is what prepare-sysroot.sh has made.
set -eu
[ $# -ge 2 ] || { echo "usage: $0 SYSROOT ARCH CARGO_ARGUMENT..." >&2; exit 2; }
folder=$(cd "$1" && pwd) arch=$2
shift 2
glibc=$folder/glibc target=$arch-unknown-linux-gnu

# The libudev and libgcc_s that are linked against need a newer glibc themselves. A host brings its own of both.
flags="['-Clink-arg=--sysroot=$glibc', '-Clink-arg=-B$glibc/usr/lib64', '-L$glibc/usr/lib64', '-L$glibc/lib64',
    '-Clink-arg=-Wl,--allow-shlib-undefined']"
exec env "CC_${arch}_unknown_linux_gnu=$arch-linux-gnu-gcc" "CFLAGS_${arch}_unknown_linux_gnu=--sysroot=$glibc" \
    PKG_CONFIG_ALLOW_CROSS=1 PKG_CONFIG_LIBDIR="$folder/link" \
    cargo build --locked --target "$target" --config "target.$target.linker='$arch-linux-gnu-gcc'" \
    --config "target.$target.rustflags=$flags" "$@"
