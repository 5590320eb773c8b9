#!/bin/sh
# krew-manifest.sh URL ARCHIVE...: prints the krew manifest for package-plugin.sh's archives, once they are under URL.
set -eu
[ $# -ge 2 ] || { echo "usage: $0 URL ARCHIVE..." >&2; exit 2; }
url=$1
shift
# An archive's name is kubectl-defib_VERSION_SYSTEM_ARCHITECTURE.tar.gz.
field() { basename "$1" .tar.gz | cut -d _ -f "$2"; }

cat <<EOF
apiVersion: krew.googlecontainertools.github.com/v1alpha2
kind: Plugin
metadata:
  name: defib
spec:
  version: v$(field "$1" 2)
  shortDescription: Inspect and approve repairs of failed GPUs
  description: Shows the GPU faults that defib has found in a cluster, and approves, holds and follows their repairs.
  platforms:
EOF
for archive; do
    digest=$(sha256sum <"$archive")
    cat <<EOF
    - selector:
        matchLabels: {os: $(field "$archive" 3), arch: $(field "$archive" 4)}
      uri: "$url/$(basename "$archive")"
      sha256: "${digest%% *}"
      bin: kubectl-defib
EOF
done
