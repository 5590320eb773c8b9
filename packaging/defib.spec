# scripts/package.sh defines the macros that begin with defib_, and fills the build root.
Name: defib
Version: %{defib_version}
Release: %{defib_revision}
Summary: Recovery agent for failed GPUs
License: Apache-2.0
Packager: %{defib_maintainer}
Recommends: ca-certificates

# The files go in as they are.
%global __os_install_post %{nil}
%global debug_package %{nil}
%global _build_id_links none
%global __requires_exclude_from ^/usr/share/
# The same programs give the same bytes.
%global _buildhost localhost
%global use_source_date_epoch_as_buildtime 1
%global clamp_mtime_to_source_date_epoch 1
%global source_date_epoch_from_changelog 0

%description
defib finds a GPU that has hung, fallen off the bus or lost its firmware,
waits for an approval and a drain, resets or reflashes that one card, proves
that it works, and hands it back.

This package has the agent for a host under systemd, and the defib command,
which is also a kubectl plugin. Installing it does not start the agent.

%post
# The agent is neither enabled nor started: it may reset hardware, and many hosts want only the command.
# The folder is not among the package's files, so that rpm never takes it away.
mkdir -p /etc/defib
if [ -d /run/systemd/system ]; then
    systemctl daemon-reload || :
    if [ "$1" -gt 1 ]; then
        systemctl try-restart defib-agent.service || :
    fi
fi

%preun
# While the program is still there: the agent first ends a reset that it has begun.
if [ "$1" -eq 0 ] && [ -d /run/systemd/system ]; then
    systemctl disable --now defib-agent.service || :
fi

%postun
if [ "$1" -eq 0 ] && [ -d /run/systemd/system ]; then
    systemctl daemon-reload || :
fi

%files
%defattr(-,root,root,-)
/usr/bin/*
/usr/lib/systemd/system/defib-agent.service
/usr/share/bash-completion/completions/defib
/usr/share/fish/vendor_completions.d/defib.fish
/usr/share/zsh/site-functions/_defib
%doc /usr/share/doc/defib
%doc /usr/share/man/man*/*
