//! Starts the reconciler, and hands out its work while it leads.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use anyhow::Context as _;
use defib_common::{cluster, http::Observable};
use futures::{StreamExt, stream::FuturesUnordered};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use tokio::signal::unix::{SignalKind, signal};
use tracing_subscriber::{filter::Targets, prelude::*};

use crate::{
    access, node,
    node::budget,
    rollouts::RolloutOptions,
    runtime::{
        context::{Connect, Context},
        election::Election,
        queue::Key,
        watches,
    },
    status::{self, coverage, old_requests},
    webhook::WebhookOptions,
};

const CONCURRENCY: usize = 32;
/// Far more than any pass needs. A pass that takes this long is waiting on a dead connection.
const PASS_LIMIT: Duration = Duration::from_secs(60);
const RETRY: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
pub struct Options {
    /// Where defib is installed: the ledger and the leader's lease are kept there
    #[arg(long, value_name = "NAME", default_value = cluster::DEFAULT_NAMESPACE)]
    pub namespace: String,
    /// Nodes under repair at once, over all plans and rollouts: a number, or a percentage of the nodes that have an agent
    #[arg(long, value_name = "COUNT", default_value = "10%", value_parser = budget::parse)]
    pub max_unavailable: IntOrString,
    /// Quarantine a device by a DeviceTaintRule alone where that API is alpha or beta; needs the feature gate DRADeviceTaints on in the scheduler
    #[arg(long)]
    pub trust_device_taints: bool,
    #[command(flatten)]
    pub rollouts: RolloutOptions,
    #[command(flatten)]
    pub webhook: WebhookOptions,
    /// Where to serve /metrics and /healthz
    #[arg(long, value_name = "IP:PORT", default_value = "127.0.0.1:9475")]
    pub metrics_address: SocketAddr,
}

pub async fn run(options: Options) -> anyhow::Result<()> {
    let log_filter =
        Targets::new().with_target("defib_reconciler", tracing::Level::INFO).with_default(tracing::Level::ERROR);
    tracing_subscriber::registry()
        .with(tracing_subscriber::fmt::layer().with_target(false).with_writer(std::io::stderr))
        .with(log_filter)
        .init();
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;

    let config = kube::Config::infer().await.ok().context("there is no cluster to work on: set KUBECONFIG")?;
    let client = cluster::client(config).context("cannot use the kubeconfig")?;
    let host = std::env::var("HOSTNAME").unwrap_or_else(|_| "defib-reconciler".into());
    let identity = format!("{host}-{:08x}", fastrand::u32(..));
    let mut election = Election::new(client.clone(), &options.namespace, &identity);
    let context = Arc::new(Context::new(client, options, identity));
    let absent_kinds = access::check(&context).await?;

    let address = context.options.metrics_address;
    let listener = tokio::net::TcpListener::bind(address).await;
    let listener = listener.with_context(|| format!("cannot listen on {address}; choose another --metrics-address"))?;
    tracing::info!("serving /metrics and /healthz on http://{}", listener.local_addr()?);
    tokio::spawn(defib_common::http::serve(listener, context.clone()));

    context.webhook.start(&context.options.webhook);

    let work = async {
        let _watches = watches::start(&context, &absent_kinds).await;
        let leadership = tokio::sync::watch::Sender::new(false);
        tokio::select! {
            () = election.run(&leadership) => Ok(()),
            ended = dispatch(&context, leadership.subscribe()) => ended,
        }
    };
    tokio::select! {
        ended = work => return ended,
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
    }
    election.resign().await;
    Ok(())
}

/// Returns a reconciler's metrics, and a future that does a leader's work with no election until it is dropped. An
/// election only saves work, and the simulation runs two reconcilers at once.
pub fn run_unelected(
    client: kube::Client,
    connect: Connect,
    options: Options,
) -> (Arc<dyn Observable>, impl Future<Output = anyhow::Result<()>>) {
    let mut context = Context::new(client, options, "unelected".into());
    context.connect = connect;
    let context = Arc::new(context);
    let metrics = context.clone();
    let work = async move {
        let _watches = watches::start(&context, &[]).await;
        let leadership = tokio::sync::watch::Sender::new(true);
        dispatch(&context, leadership.subscribe()).await
    };
    (metrics, work)
}

async fn dispatch(context: &Arc<Context>, mut leadership: tokio::sync::watch::Receiver<bool>) -> anyhow::Result<()> {
    loop {
        context.metrics.leader.set(0);
        leadership.wait_for(|leads| *leads).await.context("the election has ended")?;
        tracing::info!("leading as {}", context.identity);
        context.metrics.leader.set(1);
        context.queue.start_afresh();
        watches::enqueue_everything(context);
        let mut passes = FuturesUnordered::new();
        loop {
            tokio::select! {
                biased;
                _ = leadership.wait_for(|leads| !*leads) => break,
                Some(()) = passes.next() => {}
                key = context.queue.next(), if passes.len() < CONCURRENCY => passes.push(pass(context, key)),
            }
        }
        tracing::warn!("this reconciler no longer leads");
        context.forget_all();
    }
}

async fn pass(context: &Arc<Context>, key: Key) {
    let work = async {
        match &key {
            Key::Node(name) => node::reconcile(context, name).await,
            Key::Approval(name) => status::approval(context, name).await,
            Key::Request(name) => status::request(context, name).await,
            Key::Rollout(kind, name) => match context.rollouts.of_kind(*kind) {
                Some(controller) => controller.reconcile(context, name).await,
                None => Ok(None),
            },
            Key::Plans => status::plans(context).await,
            Key::OldRequests => old_requests::tidy(context).await,
            Key::StrayTaintRules => node::fence::delete_stray_taint_rules(context).await,
            Key::Coverage => coverage::write(context).await,
        }
    };
    let again = match tokio::time::timeout(PASS_LIMIT, work).await {
        Ok(Ok(again)) => {
            context.queue.forget_conflicts(&key);
            again
        }
        // Someone else wrote first. That is expected, and is not counted as an error.
        Ok(Err(error)) if cluster::code(&error) == Some(409) => Some(context.queue.pause_after_conflict(&key)),
        failure => {
            let why = failure.ok().and_then(Result::err).map_or("no answer".into(), |error| cluster::explain(&error));
            tracing::warn!("{key:?} will be tried again: {why}");
            context.metrics.errors.inc();
            Some(RETRY)
        }
    };
    context.queue.finish(key, again);
}
