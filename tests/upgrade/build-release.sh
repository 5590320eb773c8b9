#!/bin/sh
# build-release.sh REVISION FOLDER: builds an earlier release from this repository's history, unless it is there.
#   FOLDER/source         its tree
#   FOLDER/target/debug   its programs
set -eu
[ $# = 2 ] || { echo "usage: $0 REVISION FOLDER" >&2; exit 2; }
project=$(cd "$(dirname "$0")/../.." && pwd)
commit=$(git -C "$project" rev-parse --verify "$1^{commit}")
mkdir -p "$2"
cd "$2"

[ "$(cat stamp 2>/dev/null)" != "$commit" ] || exit 0
rm -rf stamp source target
mkdir source
git -C "$project" archive "$commit" | tar -x -C source
cargo build --locked --manifest-path source/Cargo.toml --target-dir target --bins
echo "$commit" >stamp
