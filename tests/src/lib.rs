//! defib's test beds. The suites that use them are in `tests/`.
//!
//! No test here may reach this machine's devices. An agent runs on it only with `--simulate`; everything that uses the
//! Linux host runs inside a QEMU guest.

pub mod bmc;
mod cluster;
pub mod contract;
mod cuse;
pub mod dpus;
mod guest;
mod ipmi;
mod machine;
mod node;
mod opencl;
mod qmp;
pub mod reference;
pub mod registry;
mod rehearsal;
pub mod rshim;

use std::{
    path::PathBuf,
    process::Command,
    sync::OnceLock,
    time::{Duration, Instant},
};

pub use self::{
    cluster::{Cluster, tools_path},
    guest::{Guest, Seen, pci},
    ipmi::IpmiBmc,
    machine::{Machine, Output},
    rehearsal::Rehearsal,
};

/// Generous, since guests are emulated and may share two cores. Only a failing test waits this long.
const LIMIT: Duration = Duration::from_secs(240);

/// `DEFIB_PATIENCE`, in seconds, makes a broken test fail sooner.
fn patience() -> Duration {
    std::env::var("DEFIB_PATIENCE").map_or(LIMIT, |seconds| Duration::from_secs(seconds.parse().unwrap()))
}

/// Polls until `look` gives a value. Its last complaint is the failure's message.
#[track_caller]
pub fn eventually<T>(mut look: impl FnMut() -> Result<T, String>) -> T {
    let started = Instant::now();
    loop {
        match look() {
            Ok(value) => return value,
            Err(error) if started.elapsed() > patience() => panic!("gave up waiting: {error}"),
            Err(_) => std::thread::sleep(Duration::from_millis(50)),
        }
    }
}

/// Where cargo has put `defib` and `defib-agent`. `cargo test` does not build another package's programs, so this does.
pub fn binaries() -> PathBuf {
    static FOLDER: OnceLock<PathBuf> = OnceLock::new();
    let find_and_build = || {
        let program = std::env::current_exe().unwrap();
        let own = program.parent().unwrap();
        // The benchmark is itself one of the programs, and was built with them.
        let Some(folder) = own.parent().filter(|_| own.ends_with("deps")) else { return own.into() };
        // Under sudo the files would become root's. `make test` builds them before it runs a suite that way.
        if std::env::var_os("SUDO_USER").is_none() {
            let profile = folder.file_name().unwrap().to_str().unwrap().replace("debug", "dev");
            let mut build = Command::new(env!("CARGO"));
            build.args(["build", "--quiet", "--locked", "--workspace", "--profile", &profile]).current_dir(project());
            // What cargo sets for a test would make some build scripts run again.
            for (name, _) in std::env::vars()
                .filter(|(name, _)| name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_"))
            {
                build.env_remove(name);
            }
            assert!(build.status().unwrap().success(), "the programs do not build");
        }
        folder.into()
    };
    FOLDER.get_or_init(find_and_build).clone()
}

pub fn project() -> PathBuf {
    PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("..")
}

/// A resource named `test`, with its spec in YAML's flow style.
pub fn resource(kind: &str, spec: &str) -> String {
    format!("apiVersion: defib.dev/v1alpha1\nkind: {kind}\nmetadata: {{name: test}}\nspec: {{{spec}}}\n")
}

/// A plan with these fields, which does not linger once a card is back.
pub fn plan(fields: &str) -> String {
    let timeouts = if fields.contains("timeouts:") { "" } else { "timeouts: {settleSeconds: 0}, " };
    resource("GPURecoveryPlan", &format!("{timeouts}{fields}"))
}

/// An agent's command always has `--simulate`, and a flag that names a platform takes its place.
fn with_flags(command: &str, flags: &str) -> String {
    let command = if flags.contains("--simulate=") { &command.replace(" --simulate", "") } else { command };
    format!("{command} {flags}")
}

/// Put before a command, it shifts that program's time of day by what the file says now, such as `+10m`.
pub fn clock_from(file: &str) -> String {
    let library = "/usr/\\$LIB/faketime/libfaketimeMT.so.1";
    format!(
        "env LD_PRELOAD={library} FAKETIME_TIMESTAMP_FILE={file} FAKETIME_NO_CACHE=1 FAKETIME_DONT_FAKE_MONOTONIC=1"
    )
}
