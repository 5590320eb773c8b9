#!/bin/sh
# package.sh BINARIES OUTPUT: makes a .deb, a tarball and an .rpm of the same tree, from built programs.
# DEBEMAIL and DEBFULLNAME name the maintainer, DEFIB_REVISION is the package's revision, and SOURCE_DATE_EPOCH is every
# file's time. The same programs, sources and settings give the same bytes. Programs of another architecture are run
# by DEFIB_EMULATOR.

set -eu
[ $# = 2 ] || { echo "usage: $0 BINARIES OUTPUT" >&2; exit 2; }
binaries=$1 output=$2
project=$(cd "$(dirname "$0")/.." && pwd)
umask 022
export LC_ALL=C

: "${SOURCE_DATE_EPOCH:=$(git -C "$project" log -1 --format=%ct 2>/dev/null || stat -c %Y "$project/Cargo.toml")}"
export SOURCE_DATE_EPOCH
# Debian's tools take DEBEMAIL with or without a name.
case ${DEBEMAIL:=defib@example.invalid} in
*\<*) maintainer=$DEBEMAIL ;;
*) maintainer="${DEBFULLNAME:-The defib project} <$DEBEMAIL>" ;;
esac

stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT
case $(readelf --file-header "$binaries/defib") in
*X86-64*) machine=x86_64 architecture=amd64 ;;
*AArch64*) machine=aarch64 architecture=arm64 ;;
*) echo "$binaries/defib is for neither x86-64 nor arm64" >&2; exit 1 ;;
esac
tree=$stage/tree
set_times() { find "$tree" -exec touch -h -d "@$SOURCE_DATE_EPOCH" {} +; }
"$project/scripts/install.sh" "$binaries" "$tree" /usr /usr/lib/systemd/system
"$machine-linux-gnu-strip" --remove-section=.comment "$tree/usr/bin/defib" "$tree/usr/bin/defib-agent"
python3 "$project/scripts/crate_licences.py" "$machine-unknown-linux-gnu" >"$tree/usr/share/doc/defib/LICENSE.crates"

# A tilde sorts a pre-release before its release.
release=$(${DEFIB_EMULATOR:-} "$tree/usr/bin/defib" --version | sed 's/^defib //; s/-/~/')
version=$release-${DEFIB_REVISION:=1}
name=defib_${version}_$architecture

cat >"$tree/usr/share/doc/defib/changelog.Debian" <<EOF
defib ($version) unstable; urgency=medium

  * Built from the project's sources.

 -- $maintainer  $(date -u -R -d "@$SOURCE_DATE_EPOCH")
EOF
find "$tree/usr/share/man" "$tree/usr/share/doc/defib/changelog.Debian" -type f -exec gzip -9n {} +
find "$tree/usr/share/man" -type l | while read -r link; do
    ln -s "$(readlink "$link").gz" "$link.gz"
    rm "$link"
done
set_times

mkdir -p "$output"
tar -C "$tree" --sort=name --format=gnu --owner=0 --group=0 --numeric-owner --transform="s|^|$name/|S" \
    --use-compress-program="gzip -n -${DPKG_DEB_COMPRESSOR_LEVEL:-6}" -cf "$output/$name.tar.gz" usr

size=$(du -sk --apparent-size "$tree" | cut -f 1)
install -D -t "$tree/DEBIAN" "$project/packaging/postinst" "$project/packaging/prerm" "$project/packaging/postrm"
(cd "$tree" && find usr -type f | sort | xargs -d '\n' md5sum) >"$tree/DEBIAN/md5sums"
# dpkg-shlibdeps would name the versions that this machine has.
glibc=$(readelf --version-info "$tree/usr/bin/defib" "$tree/usr/bin/defib-agent" | grep -o 'GLIBC_2[0-9.]*' | sort -V | tail -n 1)
cat - "$project/packaging/control" >"$tree/DEBIAN/control" <<EOF
Package: defib
Version: $version
Architecture: $architecture
Maintainer: $maintainer
Installed-Size: $size
Depends: libc6 (>= ${glibc#GLIBC_}), libgcc-s1 | libgcc1, libudev1
EOF
set_times
dpkg-deb --root-owner-group --build "$tree" "$output/$name.deb" >/dev/null

rm -r "$tree/DEBIAN" "$tree/usr/share/doc/defib/changelog.Debian.gz"
mv "$tree/usr/share/zsh/vendor-completions" "$tree/usr/share/zsh/site-functions"
set_times
rpm=defib-$version.$machine.rpm
rpmbuild -bb --quiet --target "$machine-linux" --buildroot "$tree" --define "_topdir $stage/rpm" \
    --define "_dbpath $stage/rpm/db" --define "_rpmfilename $rpm" \
    --define "_binary_payload w${DPKG_DEB_COMPRESSOR_LEVEL:-6}.gzdio" --define "defib_version $release" \
    --define "defib_revision $DEFIB_REVISION" --define "defib_maintainer $maintainer" "$project/packaging/defib.spec" >&2
mv "$stage/rpm/RPMS/$rpm" "$output/"
printf '%s\n' "$output/$name.deb" "$output/$name.tar.gz" "$output/$rpm"
