#!/bin/sh
# check-version.sh VERSION: fails unless the crates and the charts all have this version.
set -eu
[ $# = 1 ] || { echo "usage: $0 VERSION" >&2; exit 2; }
cd "$(dirname "$0")/.."

require() {
    grep -qxF "$2" "$1" || { echo "$1 lacks the line: $2" >&2; exit 1; }
}
require Cargo.toml "version = \"$1\""
require manifests/charts/defib/Chart.yaml "version: $1"
require manifests/charts/defib/Chart.yaml "appVersion: $1"
require manifests/charts/defib-stack/Chart.yaml "version: $1"
require manifests/charts/defib-stack/Chart.yaml "  - {name: defib, version: $1, condition: installDefib}"
