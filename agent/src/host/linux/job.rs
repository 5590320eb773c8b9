//! Runs a program that must not be killed: outside the agent's cgroup, under a supervisor that records its end.
//!
//! A host has one job at a time, kept in a folder that a reboot empties. `output` is locked for as long as the
//! supervisor or the program lives, which tells a job that is running from one that was lost.

use std::{
    fs::{self, File, TryLockError},
    io::{self, Read, Seek, SeekFrom, Write},
    os::unix::{fs::DirBuilderExt, process::CommandExt},
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    time::{Duration, Instant},
};

use nix::sys::signal::{SigSet, Signal};

use super::{
    shutdown::{self, Inhibitor},
    tools::ToolRoots,
};
use crate::host::{Exit, Job, JobKind, JobState, rshim};

/// How many bytes are read from the end of a job's output.
const KEPT_OUTPUT: usize = 1 << 16;
const FOLDER: &str = "/run/defib/job";
const CGROUPS: &str = "/sys/fs/cgroup";
const SCOPE_LIMIT: Duration = Duration::from_secs(30);

#[derive(serde::Serialize, serde::Deserialize)]
#[serde(untagged)]
pub enum Work {
    Program(Vec<String>),
    Install(rshim::Install),
}

/// What the agent tells the supervisor.
#[derive(serde::Serialize, serde::Deserialize)]
struct Instructions {
    work: Work,
    inhibit_command: Vec<String>,
}

fn file(name: &str) -> PathBuf {
    Path::new(FOLDER).join(name)
}

fn absent_is_none<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Ok(value) => Ok(Some(value)),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(error) => Err(error),
    }
}

/// The last job of this boot, whether it is running or not.
pub fn current() -> io::Result<Option<Job>> {
    let Some(name) = absent_is_none(fs::read_to_string(file("name")))? else { return Ok(None) };
    let mut output = File::open(file("output"))?;
    // The lock, the exit code and the output are read in this order, so that a job that ends meanwhile is neither taken
    // for lost nor short of its last output.
    let is_alive = match output.try_lock_shared() {
        Ok(()) => false,
        Err(TryLockError::WouldBlock) => true,
        Err(TryLockError::Error(error)) => return Err(error),
    };
    let exit_code = absent_is_none(fs::read_to_string(file("exit")))?;
    output.seek(SeekFrom::Start(output.metadata()?.len().saturating_sub(KEPT_OUTPUT as u64)))?;
    let mut output_tail = Vec::new();
    output.take(KEPT_OUTPUT as u64).read_to_end(&mut output_tail)?;
    let state = match (&exit_code, is_alive) {
        (Some(_), _) => JobState::Ended,
        (None, true) => JobState::Running,
        (None, false) => JobState::Lost,
    };
    Ok(Some(Job { name, state, exit: Exit::new(exit_code.and_then(|code| code.parse().ok()), &output_tail) }))
}

/// Starts a job under a new supervisor. If this fails, the job's program has not been started.
pub fn start(name: &str, kind: JobKind, work: Work, roots: &ToolRoots) -> io::Result<()> {
    if current()?.is_some_and(|job| job.state == JobState::Running) {
        return Err(io::Error::other("an earlier job is still running"));
    }
    absent_is_none(fs::remove_file(file("name")).and_then(|()| fs::remove_dir_all(FOLDER)))?;
    fs::DirBuilder::new().recursive(true).mode(0o700).create(FOLDER)?;
    let output = File::create(file("output"))?;
    output.lock()?;
    fs::write(file("name"), name)?;

    // This path leads to the running agent's program, even if its file has been replaced or removed.
    let own_program = format!("/proc/{}/exe", std::process::id());
    let is_unit = std::env::var_os("INVOCATION_ID").is_some();
    let mut command = Command::new(if is_unit { "systemd-run" } else { &own_program });
    let unit = format!("defib-{name}.scope");
    let is_flash = kind == JobKind::Flash;
    if is_unit {
        command.args(["--scope", "--quiet", "--collect", "--unit", &unit]);
        if is_flash {
            command.args(shutdown::SCOPE_PROPERTIES);
        }
        command.args(["--", &own_program]);
    }
    command.arg("supervise").env_remove("NOTIFY_SOCKET").current_dir("/").process_group(0);
    let mut supervisor = command.stdin(Stdio::piped()).stdout(output.try_clone()?).stderr(output).spawn()?;
    let has_scope = is_unit || (is_flash && shutdown::request_scope(roots, &unit, supervisor.id()));
    let moved = if has_scope { await_scope(&mut supervisor) } else { leave_cgroups(supervisor.id()) };
    let inhibit_command = if is_flash { shutdown::inhibit_command(roots, name) } else { Vec::new() };
    // The instructions go through a pipe, so that the supervisor starts nothing until it has left the agent's cgroup,
    // and shows no password to `ps`.
    let input = supervisor.stdin.take().ok_or(io::ErrorKind::BrokenPipe);
    let instructed = moved
        .map_err(|error| io::Error::other(format!("cannot be moved out of the agent's cgroup: {error}")))
        .and_then(|()| {
            input?.write_all(serde_json::json!(Instructions { work, inhibit_command }).to_string().as_bytes())
        });
    drop(std::thread::Builder::new().name("reaper".into()).spawn(move || supervisor.wait()));
    instructed
}

fn cgroups_of(process: u32) -> io::Result<String> {
    fs::read_to_string(format!("/proc/{process}/cgroup"))
}

/// Waits until systemd has moved the supervisor out of the agent's cgroup.
fn await_scope(supervisor: &mut Child) -> io::Result<()> {
    let agent_cgroups = cgroups_of(std::process::id())?;
    let started = Instant::now();
    loop {
        if supervisor.try_wait()?.is_some() {
            let last_line = current()?.map(|job| job.exit.last_line).unwrap_or_default();
            return Err(io::Error::other(format!("systemd-run failed: {last_line}")));
        }
        if cgroups_of(supervisor.id())? != agent_cgroups {
            return Ok(());
        }
        if started.elapsed() > SCOPE_LIMIT {
            return Err(io::Error::other("systemd has not made its scope"));
        }
        std::thread::sleep(Duration::from_millis(10));
    }
}

/// Moves a process out of the agent's cgroups, since a container's runtime kills whatever is in the container's cgroup.
fn leave_cgroups(process: u32) -> io::Result<()> {
    let root = Path::new(CGROUPS);
    let agent_cgroups = cgroups_of(std::process::id())?;
    // The agent is in the root cgroup already, or in a container that cannot see past its own cgroup.
    if agent_cgroups.lines().all(|line| line.ends_with(":/")) {
        let is_contained = root.join("cgroup.type").exists();
        return if is_contained { Err(io::Error::other("mount the host's /sys/fs/cgroup")) } else { Ok(()) };
    }
    let groups = if root.join("cgroup.controllers").exists() {
        fs::create_dir_all(root.join("defib-job"))?;
        vec![root.join("defib-job")]
    } else {
        fs::read_dir(root)?
            .flatten()
            .map(|entry| entry.path())
            .filter(|path| path.join("cgroup.procs").exists())
            .collect()
    };
    for group in groups {
        fs::write(group.join("cgroup.procs"), process.to_string())?;
    }
    if cgroups_of(process)? == agent_cgroups {
        Err(io::Error::other(format!("{CGROUPS} is not mounted")))
    } else {
        Ok(())
    }
}

/// The supervisor's whole life. The program inherits its blocked signals, so a stray SIGTERM ends neither.
pub fn supervise() -> io::Result<()> {
    SigSet::from_iter([Signal::SIGTERM, Signal::SIGINT, Signal::SIGHUP]).thread_block()?;
    // If the agent has died before it sent the instructions, this fails, and nothing is started.
    let Instructions { work, inhibit_command } = serde_json::from_reader(io::stdin())?;
    let inhibitor = Inhibitor::take(&inhibit_command);
    let code = match work {
        Work::Program(command_line) => {
            let (program, arguments) = command_line.split_first().ok_or(io::ErrorKind::InvalidInput)?;
            let status = Command::new(program).args(arguments).stdin(Stdio::null()).status();
            status.inspect_err(|error| eprintln!("{program}: {error}")).map_or(Some(127), |status| status.code())
        }
        Work::Install(install) => {
            // A push goes on even if there is no room to write its output.
            let mut print = |line: &str| drop(writeln!(io::stdout(), "{line}"));
            Some(rshim::run(&mut super::rshim_files::Files::of(&install.device), &install, &mut print))
        }
    };
    // The inhibitor goes first, since the agent may reboot the host as soon as it sees the exit code.
    drop(inhibitor);
    fs::write(file("exit.new"), code.map(|code| code.to_string()).unwrap_or_default())?;
    fs::rename(file("exit.new"), file("exit"))
}
