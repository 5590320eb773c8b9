//! File locks that allow only one agent on a host, and only one in a state folder.

use std::{
    fs::{self, DirBuilder, File, Permissions, TryLockError},
    io::Write,
    os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt},
    path::Path,
};

use anyhow::{Context, anyhow};

use super::{DEFAULT_STATE_DIR, Error, Options};

/// The path is fixed, so that agents with different flags still contend for one lock. The file's content says whether
/// the holder is a cluster's agent.
const HOST_LOCK: &str = "/run/defib/host.lock";
const IN_CLUSTER: &str = "cluster";

/// Locks the state folder, and the host unless it is simulated. The locks last while the returned files are open.
pub fn take(options: &Options) -> Result<Vec<File>, Error> {
    let mut locks = Vec::new();
    if options.simulate.is_none() {
        if !nix::unistd::geteuid().is_root() {
            return Err(anyhow!(
                "the agent needs root to read the kernel log and reset devices; use sudo, or try `defib demo`"
            )
            .into());
        }
        locks.push(lock_host(options)?);
    }
    let path = options.state_dir.join("state.lock");
    let state_lock =
        try_lock(&path, 0o700).and_then(|file| file.ok_or_else(|| held_by_another_agent("this state folder", &path)));
    locks.push(state_lock.context("cannot use the state folder (--state-dir)")?);
    // The kubelet makes the default state folder readable by all. Any other folder may be shared, and keeps the mode
    // that its owner chose.
    if options.state_dir == Path::new(DEFAULT_STATE_DIR) {
        fs::set_permissions(DEFAULT_STATE_DIR, Permissions::from_mode(0o700))
            .context("cannot protect the state folder")?;
    }
    Ok(locks)
}

fn lock_host(options: &Options) -> Result<File, Error> {
    let path = Path::new(HOST_LOCK);
    let Some(mut file) = try_lock(path, 0o755)? else {
        // A systemd unit that kept restarting would win the lock whenever the agent's pod is replaced.
        if options.standalone && fs::read_to_string(path).is_ok_and(|holder| holder == IN_CLUSTER) {
            return Err(Error::TwoAgents(format!(
                "a cluster's agent has this host (it holds {HOST_LOCK}); run `systemctl disable defib-agent`, or keep \
                 the chart's pod off this node"
            )));
        }
        return Err(held_by_another_agent("this host", path).into());
    };
    let holder = if options.standalone { "standalone" } else { IN_CLUSTER };
    file.set_len(0)
        .and_then(|()| file.write_all(holder.as_bytes()))
        .with_context(|| format!("cannot write {HOST_LOCK}"))?;
    Ok(file)
}

fn held_by_another_agent(what: &str, path: &Path) -> anyhow::Error {
    anyhow!("another agent has {what} (it holds {}); stop that one first", path.display())
}

/// Creates the file and its folder if need be, and locks the file. Returns `None` if another process holds the lock.
fn try_lock(path: &Path, folder_mode: u32) -> anyhow::Result<Option<File>> {
    let open = || {
        DirBuilder::new().recursive(true).mode(folder_mode).create(path.parent().unwrap_or(Path::new(".")))?;
        File::options().write(true).create(true).truncate(false).mode(0o600).open(path)
    };
    let file = open().with_context(|| format!("cannot create {}", path.display()))?;
    match file.try_lock() {
        Ok(()) => Ok(Some(file)),
        Err(TryLockError::WouldBlock) => Ok(None),
        Err(TryLockError::Error(error)) => Err(error).with_context(|| format!("cannot lock {}", path.display())),
    }
}
