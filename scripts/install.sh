#!/bin/sh
# install.sh BINARIES ROOT PREFIX UNIT_DIR: the one list of what defib puts on a host, for `make install` and for the
# packages. The files go under ROOT, which may be empty, and name each other without it.
set -eu
[ $# = 4 ] || { echo "usage: $0 BINARIES ROOT PREFIX UNIT_DIR" >&2; exit 2; }
binaries=$1 prefix=$3 bin=$2$3/bin share=$2$3/share units=$2$4
project=$(dirname "$0")/..
umask 022

for program in defib defib-agent; do
    [ -x "$binaries/$program" ] || { echo "there is no $binaries/$program; run 'make build' first" >&2; exit 1; }
done
install -D -t "$bin" "$binaries/defib" "$binaries/defib-agent"
ln -sf defib "$bin/kubectl-defib"

# Without a path, systemd would prefer a forgotten copy in /usr/local/bin, and would find none under most prefixes.
mkdir -p "$units"
sed -E "s|^(Exec[A-Za-z]+=)defib|\1$prefix/bin/defib|" "$project/systemd/defib-agent.service" >"$units/defib-agent.service"

# DEFIB_EMULATOR is the command that runs a program of another architecture.
defib() { ${DEFIB_EMULATOR:-} "$binaries/defib" "$@"; }

defib manuals "$share/man"
ln -sf defib.1 "$share/man/man1/kubectl-defib.1"

complete_in() {
    mkdir -p "$share/$2"
    defib completions "$1" >"$share/$2/$3"
}
complete_in bash bash-completion/completions defib
complete_in fish fish/vendor_completions.d defib.fish
# Debian's zsh reads site-functions only under /usr/local.
case $prefix in
/usr) complete_in zsh zsh/vendor-completions _defib ;;
*) complete_in zsh zsh/site-functions _defib ;;
esac

doc=$share/doc/defib
install -D -m 644 -t "$doc" "$project/README.md" "$project/SECURITY.md" "$project/LICENSE" "$project/packaging/copyright"
install -D -m 644 -t "$doc/docs" "$project"/docs/*.md
install -D -m 644 -t "$doc/examples" "$project/systemd/plan.yaml"
install -D -m 644 -t "$doc/examples/cluster" "$project"/manifests/examples/*.yaml
install -D -m 644 -t "$doc/examples/cluster/replace-node" "$project"/manifests/examples/replace-node/*.yaml
cp -R "$project/systemd/hooks" "$doc/examples/"
chmod -R u=rwX,go=rX "$doc/examples/hooks"
