#!/bin/sh
# old-glibc.sh RPM SYSROOT: installs the package into a system whose only glibc is 2.28, repairs a simulated card there,
# and removes the package. It must run as process 1 of new mount and process namespaces.
set -eu
[ $$ = 1 ] || { echo "not in a private process namespace" >&2; exit 1; }
package=$(realpath "$1") sysroot=$(realpath "$2")
here=$(cd "$(dirname "$0")" && pwd)
work=$(mktemp -d)
mount -t tmpfs tmpfs "$work"
trap 'cd /; umount -R "$work"; rmdir "$work"' EXIT
cd "$work"

# conda-forge builds these two for old systems.
"$sysroot/venv/bin/python" "$here/../../scripts/conda_install.py" "$work/conda" libudev1 libgcc
apt-get -qq -o APT::Sandbox::User=root download busybox-static
dpkg-deb -x busybox-static_*.deb busybox
mkdir -p root/bin root/dev root/proc root/tmp root/work
cp -a "$sysroot/glibc/lib64" root/
ln -s lib64 root/lib
cp -L conda/lib/libudev.so.1 conda/lib/libgcc_s.so.1 root/lib64/
cp "$(find busybox -type f -path '*bin/busybox')" "$here/repair.sh" root/bin/
chroot root /bin/busybox --install -s /bin
for device in null urandom; do
    touch "root/dev/$device"
    mount --bind "/dev/$device" "root/dev/$device"
done
mount -t proc proc root/proc
chroot root /lib64/libc.so.6 | grep 'version 2\.28'

# No package owns that system's libraries, so rpm cannot check them. The loader does.
rpm --root "$work/root" --install --nodeps "$package"
test -d root/etc/defib
env -i PATH=/usr/bin:/bin "$(command -v chroot)" root /bin/sh -c 'cd /work && repair.sh /usr'
rpm --root "$work/root" --erase defib
test ! -e root/usr/bin/defib-agent
test -d root/etc/defib
echo "$package works with glibc 2.28"
