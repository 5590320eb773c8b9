#!/bin/sh
# prepare-sysroot.sh FOLDER ARCH: fetches what a build for x86_64 or aarch64 links against, unless it is there.
#   FOLDER/glibc    glibc 2.28, which RHEL 8 has, from conda-forge
#   FOLDER/debian   this release's libudev for ARCH, with the libraries that it needs in order to run
# Nothing is installed on this machine.
set -eu
[ $# = 2 ] || { echo "usage: $0 FOLDER ARCH" >&2; exit 2; }
case $2 in
x86_64) conda=64 debian=amd64 ;;
aarch64) conda=aarch64 debian=arm64 ;;
*) echo "ARCH is $2; use x86_64 or aarch64" >&2; exit 2 ;;
esac
here=$(cd "$(dirname "$0")" && pwd)
mkdir -p "$1"
cd "$1"

digest=$(cat "$here/prepare-sysroot.sh" "$here/conda_install.py" | sha256sum)
[ "$(cat stamp 2>/dev/null)" != "$digest" ] || exit 0
echo "set-up: fetching glibc 2.28 and libudev for $2 into $PWD"
rm -rf stamp venv conda glibc debian apt link
python3 -m venv venv
venv/bin/pip install --quiet --disable-pip-version-check py-rattler==0.30.0
venv/bin/python "$here/conda_install.py" "$PWD/conda" "sysroot_linux-$conda=2.28"
ln -s "conda/$2-conda-linux-gnu/sysroot" glibc

# With lists of its own, apt fetches for any architecture and needs no root.
mkdir -p apt/lists/partial apt/cache debian link
apt() {
    apt-get -qq -o Dir::State::Lists="$PWD/lists" -o Dir::Cache="$PWD/cache" -o Dir::State::status=/dev/null \
        -o APT::Architecture="$debian" -o APT::Architectures="$debian" -o APT::Sandbox::User="$(id -un)" "$@"
}
(
    cd apt
    apt update || echo "set-up: some package lists could not be fetched; trying anyway"
    apt download libudev1 libcap2 libgcc-s1 libc6
)
for package in apt/*.deb; do
    dpkg-deb -x "$package" debian
done
cp "$(find debian -name libudev.so.1)" link/libudev.so
# The udev crate asks pkg-config, which would name this machine's own libraries, its glibc among them.
printf 'Name: libudev\nDescription: libudev\nVersion: 239\nLibs: -L%s -ludev\n' "$PWD/link" >link/libudev.pc
rm -rf apt conda-cache
echo "$digest" >stamp
