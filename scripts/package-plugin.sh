#!/bin/sh
# package-plugin.sh DEFIB OUTPUT: makes the archive that krew installs, from a `defib` for this machine.
set -eu
[ $# = 2 ] || { echo "usage: $0 DEFIB OUTPUT" >&2; exit 2; }
project=$(cd "$(dirname "$0")/.." && pwd)
stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT

# krew has Go's names for both.
system=$(uname -s | tr '[:upper:]' '[:lower:]')
architecture=$(uname -m | sed 's/x86_64/amd64/; s/aarch64/arm64/')
archive=$2/kubectl-defib_$("$1" --version | sed 's/^defib //')_${system}_$architecture.tar.gz

cp "$1" "$stage/kubectl-defib"
cp "$project/LICENSE" "$stage/"
python3 "$project/scripts/crate_licences.py" "$(rustc --print host-tuple)" >"$stage/LICENSE.crates"
mkdir -p "$2"
tar -C "$stage" -czf "$archive" kubectl-defib LICENSE LICENSE.crates
echo "$archive"
