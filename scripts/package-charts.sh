#!/bin/sh
# package-charts.sh IMAGE OUTPUT: packages both charts, with IMAGE as their default repository.
set -eu
[ $# = 2 ] || { echo "usage: $0 IMAGE OUTPUT" >&2; exit 2; }
stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT

cp -RL "$(dirname "$0")"/../manifests/charts/* "$stage/"
sed -i "s|^  repository: defib\$|  repository: $1|" "$stage/defib/values.yaml" "$stage/defib-stack/charts/defib/values.yaml"
helm package --destination "$2" "$stage/defib" "$stage/defib-stack"
