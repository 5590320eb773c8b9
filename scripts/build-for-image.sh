#!/bin/sh
# build-for-image.sh ARCH FOLDER: the Containerfile's build stage. It builds for amd64 or arm64, on either, and lays out
# in FOLDER what the image adds to its base. It installs packages, so it is for the builder's container alone.
set -eu
[ $# = 2 ] || { echo "usage: $0 ARCH FOLDER" >&2; exit 2; }
architecture=$1 added=$2
case $architecture in
amd64) machine=x86_64 compiler=gcc-x86-64-linux-gnu ;;
arm64) machine=aarch64 compiler=gcc-aarch64-linux-gnu ;;
*) echo "the image is for amd64 or arm64, and not for '$architecture'" >&2; exit 2 ;;
esac
target=$machine-unknown-linux-gnu

dpkg --add-architecture "$architecture"
apt-get update
apt-get install -y --no-install-recommends python3 "$compiler" "libc6-dev:$architecture" "libudev-dev:$architecture"
rustup target add "$target"
PKG_CONFIG_ALLOW_CROSS=1 PKG_CONFIG_LIBDIR=/usr/lib/$machine-linux-gnu/pkgconfig \
    cargo build --locked --release --target "$target" --config "target.$target.linker='$machine-linux-gnu-gcc'"

for program in defib defib-agent defib-reconciler; do
    install -D -t "$added/usr/local/bin" "target/$target/release/$program"
done
install -D -m 644 -t "$added/etc/ssl/certs" /etc/ssl/certs/ca-certificates.crt
install -D -m 644 -t "$added/usr/share/doc/defib" LICENSE
python3 scripts/crate_licences.py "$target" >"$added/usr/share/doc/defib/LICENSE.crates"
