#!/bin/sh
# emulated.sh RPM EMULATOR...: repairs a simulated card with the programs of a package for another architecture. They run
# on this release's glibc, so only the package's requirements show that 2.28 would do.
set -eu
package=$(realpath "$1")
shift
here=$(cd "$(dirname "$0")" && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

newest=$(rpm --query --package --requires "$package" | grep -o 'GLIBC_2[0-9.]*' | sort -V | tail -n 1)
[ "${newest#GLIBC_2.}" -le 28 ] || { echo "$package needs $newest" >&2; exit 1; }
rpm2archive - <"$package" | tar -xz
"$here/repair.sh" "$work/usr" "$@"
echo "$package works under $1, and needs $newest"
