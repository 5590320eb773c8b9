#!/bin/sh
# Fetches Kubernetes, a container runtime, a registry, a BMC emulator, cloud-init, Helm, promtool, actionlint and
# cargo-deny into the folder $1, unless they are there.
# Nothing is installed on this machine, so no service starts.
set -eu
here=$(cd "$(dirname "$0")" && pwd)
conda_install=$here/../../scripts/conda_install.py
mkdir -p "$1"
cd "$1"

digest=$(cat "$here/prepare.sh" "$conda_install" | sha256sum)
if [ "$(cat stamp 2>/dev/null)" = "$digest" ]; then
    echo "set-up: the cluster's programs are there already"
    exit 0
fi
echo "set-up: fetching Kubernetes and its tools into $PWD; this takes a minute, once"
rm -rf stamp venv conda conda-1.30 debian
python3 -m venv venv
venv/bin/pip install --quiet --disable-pip-version-check py-rattler==0.30.0 sushy-tools==2.2.0 drain3==0.9.11 ruff mypy \
    jsonschema jsonpatch configobj oauthlib pyyaml
venv/bin/python "$conda_install" "$PWD/conda" \
    kubernetes-server=1.34 kubernetes-client=1.34 etcd kubernetes-helm=4.2 runc actionlint=1.7 cargo-deny=0.19
# The oldest release that the charts allow.
venv/bin/python "$conda_install" "$PWD/conda-1.30" kubernetes-server=1.30
rm -rf conda-cache

mkdir debian
fetch() {
    # Older releases have promtool inside prometheus.
    promtool=$(apt-cache search --names-only '^promtool$' | cut -d ' ' -f 1)
    (cd debian && apt-get -qq -o APT::Sandbox::User="$(id -un)" download \
        cloud-init containerd containernetworking-plugins docker-registry mstflint "${promtool:-prometheus}")
}
fetch 2>/dev/null || { "$here/../../scripts/as-root.sh" apt-get -qq update || true; fetch; }
for package in debian/*.deb; do
    dpkg-deb -x "$package" debian
    rm "$package"
done
echo "$digest" >stamp
