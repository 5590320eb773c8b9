//! Starts an agent, and stops it.

mod agent;
mod assembly;
mod in_process;
mod locks;
mod state_folder;

use std::{
    io,
    net::SocketAddr,
    os::unix::process::CommandExt,
    path::PathBuf,
    sync::{Arc, mpsc},
};

use anyhow::Context;
use defib_common::{DEFAULT_CONFIG_DIR, document::Problem};
use tokio::{
    signal::unix::{SignalKind, signal},
    sync::oneshot,
};

pub use self::in_process::{InProcessAgent, Injected};
use self::{
    agent::{Agent, Ending, Message},
    assembly::{Assembly, Environment},
};
use crate::{simulator::Platform, telemetry};

const DEFAULT_STATE_DIR: &str = "/var/lib/defib";

#[derive(Clone, Debug, clap::Args)]
pub struct Options {
    /// Take plans and approvals from the config folder and the socket, and not from a cluster
    #[arg(long)]
    pub standalone: bool,
    /// This host's name in events and selectors [default: its host name]
    #[arg(long, value_name = "NAME")]
    pub node_name: Option<String>,
    /// The folder of hooks/, secrets/, ca.crt, signature rules and, standalone, of plans, approvals, requests and rollouts; read again on SIGHUP
    #[arg(long, value_name = "DIR", default_value = DEFAULT_CONFIG_DIR)]
    pub config_dir: PathBuf,
    /// The folder for the journal and the firmware cache
    #[arg(long, value_name = "DIR", default_value = DEFAULT_STATE_DIR)]
    pub state_dir: PathBuf,
    /// Where the defib command reaches a standalone agent
    #[arg(long, value_name = "PATH", default_value = defib_common::socket::DEFAULT_PATH)]
    pub socket: PathBuf,
    /// Where to serve /metrics and /healthz [default: 127.0.0.1:9474]
    #[arg(long, value_name = "IP:PORT")]
    pub metrics_address: Option<SocketAddr>,
    /// In a cluster, how often to show that the agent is alive; 0 leaves that to the readiness of the chart's pod
    #[arg(long, value_name = "SECONDS", default_value_t = 300, value_parser = clap::value_parser!(u32).range(..=86_400))]
    pub heartbeat_seconds: u32,
    /// A root folder to run vendors' tools and systemctl in, tried before PATH; if there are several, the host's goes last
    #[arg(long, value_name = "DIR")]
    pub tool_root: Vec<PathBuf>,
    /// The folder that a volumeSource's name is under
    #[arg(long, value_name = "DIR", default_value = "/var/lib/defib/firmware")]
    pub firmware_root: PathBuf,
    /// Detect and decide, but run no hook and touch no hardware
    #[arg(long)]
    pub dry_run: bool,
    /// In a virtual machine, offer `slot` although most hypervisors then unplug the card for good
    #[arg(long)]
    pub allow_virtual_slots: bool,
    /// Look after a simulated 8-GPU host, kept in the state folder, instead of this one
    #[arg(long, value_name = "VENDOR", num_args = 0..=1, require_equals = true, default_missing_value = "intel")]
    #[arg(overrides_with = "simulate")]
    pub simulate: Option<Platform>,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the configuration is not valid:{}", .0.iter().map(|problem| format!("\n{problem}")).collect::<String>())]
    Config(Vec<Problem>),
    /// Both a standalone agent and a cluster's are set up on this host. A restart would not fix that.
    #[error("{0}")]
    TwoAgents(String),
    #[error("{0:#}")]
    Other(#[from] anyhow::Error),
}

/// Runs as a service until SIGTERM or SIGINT.
pub fn run(options: &Options) -> Result<(), Error> {
    telemetry::start_logging();
    if Daemon::prepare(options, Mode::Service)?.serve()? == Ending::Stopped {
        return Ok(());
    }
    tracing::info!("the simulated host is rebooting");
    let mut arguments = std::env::args_os();
    let error =
        std::process::Command::new("/proc/self/exe").arg0(arguments.next().unwrap_or_default()).args(arguments).exec();
    Err(anyhow::Error::from(error).context("cannot start again").into())
}

/// Runs inside another program, with no log, no HTTP endpoint and no signal handlers, until the handle is dropped.
pub fn embed(options: &Options) -> Result<Embedded, Error> {
    let daemon = Daemon::prepare(options, Mode::Embedded)?;
    let inbox = daemon.inbox.clone();
    let thread = std::thread::Builder::new().spawn(move || daemon.serve()).context("cannot start a thread")?;
    Ok(Embedded { inbox, thread: Some(thread) })
}

/// The handle of an agent that runs inside another program. Dropping it stops the agent and waits for its thread.
pub struct Embedded {
    inbox: mpsc::Sender<Message>,
    thread: Option<std::thread::JoinHandle<Result<Ending, Error>>>,
}

impl Drop for Embedded {
    fn drop(&mut self) {
        // Sending fails if the agent has stopped by itself.
        let _ = self.inbox.send(Message::Stop);
        if let Some(thread) = self.thread.take() {
            drop(thread.join());
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Mode {
    /// The agent is the program: it handles signals and serves HTTP.
    Service,
    /// The agent runs inside another program, and does neither.
    Embedded,
}

/// An agent that is ready to run, with its tokio runtime and its locks.
struct Daemon {
    runtime: tokio::runtime::Runtime,
    agent: Agent,
    inbox: mpsc::Sender<Message>,
    socket: Option<PathBuf>,
    _locks: Vec<std::fs::File>,
}

impl Daemon {
    fn prepare(options: &Options, mode: Mode) -> Result<Self, Error> {
        let is_service = mode == Mode::Service;
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().context("cannot start")?;
        let entered = runtime.enter();
        let (inbox, messages) = mpsc::channel();
        if is_service {
            // Install the handlers before anything slow: SIGHUP's default action is to kill.
            runtime.spawn(relay_signals(inbox.clone()).context("cannot handle signals")?);
        }
        let locks = locks::take(options)?;
        let agent =
            Assembly { options, environment: Environment::Runtime(&runtime), inbox: &inbox, serves_http: is_service }
                .assemble(messages)?;
        drop(entered);
        Ok(Self { runtime, agent, inbox, socket: options.standalone.then(|| options.socket.clone()), _locks: locks })
    }

    /// Runs the agent on a thread of its own, and drives the tokio runtime on this thread until the agent ends.
    fn serve(self) -> Result<Ending, Error> {
        let Self { runtime, agent, socket, _locks, .. } = self;
        let (alive, ended) = oneshot::channel::<()>();
        let run = move || {
            let _alive = alive;
            agent.run()
        };
        let thread = std::thread::Builder::new().name("agent".into()).spawn(run).context("cannot start a thread")?;
        // The channel closes when the thread ends, by a panic too.
        drop(runtime.block_on(ended));
        if let Some(socket) = socket {
            drop(std::fs::remove_file(socket));
        }
        Ok(thread.join().map_err(|_| anyhow::anyhow!("the agent failed"))?)
    }
}

/// Installs the signal handlers at once, and returns the task that turns signals into the agent's messages.
fn relay_signals(inbox: mpsc::Sender<Message>) -> io::Result<impl Future<Output = ()>> {
    let mut hangup = signal(SignalKind::hangup())?;
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    Ok(async move {
        let reload_token = Arc::new(());
        loop {
            let message = tokio::select! {
                _ = hangup.recv() => {
                    // A reload that is still queued will also read the edits that this signal is for.
                    if Arc::strong_count(&reload_token) > 1 {
                        continue;
                    }
                    Message::Reload(reload_token.clone())
                }
                _ = terminate.recv() => Message::Stop,
                _ = interrupt.recv() => Message::Stop,
            };
            if inbox.send(message).is_err() {
                return;
            }
        }
    })
}
