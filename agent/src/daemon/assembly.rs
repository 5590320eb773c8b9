//! Puts an agent together from its options.

use defib_common::resources::Heartbeat;
use std::{
    net::{Ipv4Addr, SocketAddr, TcpListener},
    path::Path,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
        mpsc::{Receiver, Sender},
    },
    time::Instant,
};

use anyhow::Context;
use defib_common::{DEFAULT_CONFIG_DIR, clock};
use tokio::{runtime::Runtime, sync::watch};

use super::{
    Error, Injected, Options,
    agent::{Agent, Message},
    state_folder,
};
use crate::{
    background::Background,
    detect::UnknownMessages,
    engine::{Engine, Inputs},
    firmware::{Access, source::Store},
    hooks::Hooks,
    host::{Host, Linux},
    journal::Journal,
    link::{
        EmptyFiles, Link, LinkMessage,
        cluster::{ClusterLink, Identity},
        standalone::{HistoryFile, LocalGate, socket},
    },
    secrets::Secrets,
    setup::{FaultInjector, Setup},
    simulator::Simulator,
    state::State,
    telemetry::{Metrics, Notifier, http::Endpoint},
};

const DEFAULT_METRICS_ADDRESS: SocketAddr = SocketAddr::new(std::net::IpAddr::V4(Ipv4Addr::LOCALHOST), 9474);

/// Where the agent's async tasks run, and where its Kubernetes client comes from.
#[derive(Clone, Copy)]
pub enum Environment<'a> {
    /// The agent has a tokio runtime of its own, and builds its own client.
    Runtime(&'a Runtime),
    /// A benchmark or a simulation supplies both.
    Injected(&'a Injected),
}

/// The inputs from which `assemble` builds an agent.
pub struct Assembly<'a> {
    pub options: &'a Options,
    pub environment: Environment<'a>,
    pub inbox: &'a Sender<Message>,
    pub serves_http: bool,
}

impl Assembly<'_> {
    /// Builds the agent and lets it settle once. If bad configuration, the socket, the cluster or the metrics address
    /// keeps the agent from starting, an unfinished repair is ended first, so that a slot that the last run left off
    /// gets its power back.
    pub fn assemble(&self, messages: Receiver<Message>) -> Result<Agent, Error> {
        let options = self.options;
        let now = clock::now();
        let node_name = self.node_name()?;
        let journal = state_folder::open_journal(&options.state_dir).map_err(anyhow::Error::from)?;
        if let Some(event) = journal.state.foreign_repair(options.standalone) {
            let (other, flag) = if options.standalone { ("a cluster's", "without") } else { ("a standalone", "with") };
            return Err(Error::TwoAgents(format!(
                "{other} agent began the repair of {event}, which is unfinished and needs that agent's plans and \
                 hooks; start it again, or run the agent once {flag} --standalone"
            )));
        }
        let unknown_messages =
            UnknownMessages::new(Journal::open(&options.state_dir, "messages").map_err(anyhow::Error::from)?);
        let snapshots = watch::Sender::default();
        let heartbeat = watch::Sender::new(Instant::now());
        let metrics = Metrics::default();
        let endpoint =
            Endpoint { metrics: metrics.clone(), snapshots: snapshots.subscribe(), heartbeat: heartbeat.subscribe() };

        let Linked { mut link, damage, reachable } = self.link(&node_name, &endpoint, &journal.state)?;
        let injected = match self.environment {
            Environment::Injected(injected) => Some(injected),
            Environment::Runtime(_) => None,
        };
        // A host without the default config folder has no plans. A missing folder that was asked for by name is more
        // likely misspelt.
        let is_unconfigured = injected.is_some()
            || (options.config_dir == Path::new(DEFAULT_CONFIG_DIR) && options.config_dir.symlink_metadata().is_err());
        // An approval that is new now may cover the events in the journal, and none of those about to be found.
        let configured = if is_unconfigured {
            Ok(Vec::new())
        } else {
            link.configure(&options.config_dir, EmptyFiles::Tolerate, &journal.state.last_status(), now)
        };
        let config_problems: Vec<_> = configured.iter().flatten().map(ToString::to_string).collect();
        for problem in &config_problems {
            tracing::error!("{problem}");
        }
        let hooks = match configured {
            Ok(_) => link.hooks().clone(),
            Err(_) => Hooks::find(&options.config_dir.join("hooks"), &mut Vec::new()),
        };
        let ready = match (configured, reachable) {
            (Err(problems), _) => Err(Error::Config(problems)),
            (Ok(_), Err(error)) => Err(error.into()),
            (Ok(_), Ok(())) => self.serve_http(endpoint).map_err(Error::from),
        };
        // With an unfinished repair the error is held back until `finish_repair` has run.
        let ready = match ready {
            Err(error) if !journal.state.has_unfinished_repair() => return Err(error),
            ready => ready,
        };

        let simulator = match (injected, options.simulate) {
            (Some(injected), _) => Some(injected.simulator.clone()),
            (None, Some(platform)) => {
                Some(Simulator::load_or_create(&options.state_dir.join("simulated-host.json"), platform))
            }
            (None, None) => None,
        };
        let host: Arc<dyn Host> = match &simulator {
            Some(simulator) => Arc::new(simulator.clone()),
            None => Arc::new(Linux::new(options.tool_root.clone())),
        };
        let wake_pending = Arc::new(AtomicBool::new(false));
        let is_wake_queued = wake_pending.clone();
        let post_wake = self.poster();
        let post_report = self.poster();
        let secrets = Secrets::new(&options.config_dir);
        let cache = std::path::absolute(options.state_dir.join("cache")).context("cannot use the state folder")?;
        let setup = Setup {
            host: host.clone(),
            store: Store::new(cache, options.firmware_root.clone(), secrets.clone()),
            access: Access { secrets, node_name: node_name.clone(), is_simulated: options.simulate.is_some() },
            evidence_folder: options.state_dir.join("evidence"),
            fault_injector: simulator.clone().map(fault_injector),
            node_name,
            dry_run: options.dry_run,
            standalone: options.standalone,
            allow_virtual_slots: options.allow_virtual_slots,
            hooks,
            wake: Arc::new(move || {
                if !is_wake_queued.swap(true, Ordering::SeqCst) {
                    post_wake(Message::Kernel);
                }
            }),
            background: Background::new(move |report| post_report(Message::Report(report))),
        };
        let signatures = injected.map(|injected| injected.signatures.clone()).or(link.loaded_signatures());
        let inputs = Inputs { journal, unknown_messages, policies: link.policies(), signatures, metrics };
        let mut engine = Engine::start(setup, inputs, now)?;
        if let Some(damage) = damage {
            // Put the damage in the journal before the link saves its own file, after which nothing would show it.
            engine.report_damage(&damage, now);
            engine.save();
        }
        let mut agent = Agent {
            host,
            simulator,
            engine,
            link,
            notifier: Notifier::default(),
            messages,
            wake_pending,
            snapshots,
            heartbeat,
            config_dir: options.config_dir.clone(),
            config_problems,
            simulated: options.simulate.is_some(),
            dry_run: options.dry_run,
        };
        if ready.is_ok() {
            agent.settle()
        } else {
            agent.finish_repair()
        }
        ready.map(|()| agent)
    }

    /// Returns a function that puts a message in the agent's inbox.
    fn poster(&self) -> impl Fn(Message) + use<> {
        let inbox = self.inbox.clone();
        // Sending fails only once the agent has stopped, when nobody needs to know.
        move |message| drop(inbox.send(message))
    }

    fn node_name(&self) -> anyhow::Result<String> {
        if let Some(name) = &self.options.node_name {
            return Ok(name.clone());
        }
        let name = nix::unistd::gethostname().context("cannot read the host name")?.to_string_lossy().into_owned();
        // In a cluster the name must be the Node's, which the kubelet puts in lower case.
        Ok(if self.options.standalone { name } else { name.to_lowercase() })
    }

    fn link(&self, node_name: &str, endpoint: &Endpoint, state: &State) -> anyhow::Result<Linked> {
        if self.options.standalone {
            self.standalone_link(node_name, endpoint, state)
        } else {
            self.cluster_link(node_name)
        }
    }

    fn cluster_link(&self, node_name: &str) -> anyhow::Result<Linked> {
        let options = self.options;
        let post = self.poster();
        let cached_spec = Journal::open(&options.state_dir, "cluster")?;
        let identity = Identity {
            node_name: node_name.into(),
            simulated: options.simulate.is_some(),
            dry_run: options.dry_run,
            heartbeat: Heartbeat { period_seconds: options.heartbeat_seconds, sent_at: None },
        };
        let wake = Arc::new(move || post(Message::Link(LinkMessage::ClusterChanged)));
        let mut link = ClusterLink::new(identity, cached_spec, wake);
        let reachable = match self.environment {
            Environment::Runtime(runtime) => runtime.block_on(link.connect()),
            Environment::Injected(injected) => {
                (injected.spawn)(Box::pin(link.writers(injected.client.clone())));
                Ok(())
            }
        };
        Ok(Linked { link: Box::new(link), damage: None, reachable })
    }

    fn standalone_link(&self, node_name: &str, endpoint: &Endpoint, state: &State) -> anyhow::Result<Linked> {
        let options = self.options;
        let post = self.poster();
        let ledger = state_folder::open_ledger(&options.state_dir, state)?;
        let damage = ledger.damage.clone();
        let answer_sender = Arc::new(move |hook, answer| post(Message::Link(LinkMessage::HookAnswered(hook, answer))));
        let history = HistoryFile::in_folder(&options.state_dir);
        let gate = LocalGate::new(node_name, options.dry_run, ledger, history.clone(), answer_sender);
        let listen = || {
            let listener = tokio::net::UnixListener::from_std(socket::bind(&options.socket)?)?;
            let post = self.poster();
            tokio::spawn(socket::serve(
                listener,
                Arc::new(move |request| post(Message::Link(LinkMessage::Command(Box::new(request))))),
                endpoint.snapshots.clone(),
                history,
            ));
            Ok(())
        };
        Ok(Linked { link: Box::new(gate), damage, reachable: listen() })
    }

    /// Repairs matter more than metrics, so only an address that was asked for has to be free.
    fn serve_http(&self, endpoint: Endpoint) -> anyhow::Result<()> {
        if !self.serves_http {
            return Ok(());
        }
        let address = self.options.metrics_address.unwrap_or(DEFAULT_METRICS_ADDRESS);
        let listener = match TcpListener::bind(address) {
            Ok(listener) => listener,
            Err(error) if self.options.metrics_address.is_none() => {
                tracing::warn!(
                    "no metrics are served: cannot listen on {address}: {error}; choose another --metrics-address"
                );
                return Ok(());
            }
            Err(error) => anyhow::bail!("cannot listen on {address}: {error}; choose another --metrics-address"),
        };
        tracing::info!("serving /metrics and /healthz on http://{}", listener.local_addr()?);
        listener.set_nonblocking(true)?;
        tokio::spawn(defib_common::http::serve(tokio::net::TcpListener::from_std(listener)?, Arc::new(endpoint)));
        Ok(())
    }
}

fn fault_injector(simulator: Simulator) -> FaultInjector {
    Arc::new(move |address, fault| simulator.inject(address, clap::ValueEnum::from_str(fault, true)?))
}

/// A new link, with what went wrong while it was set up.
struct Linked {
    link: Box<dyn Link>,
    /// What was wrong with the link's own file.
    damage: Option<String>,
    /// Whether operators can reach the agent: the socket is bound, or the cluster does not refuse it.
    reachable: anyhow::Result<()>,
}
