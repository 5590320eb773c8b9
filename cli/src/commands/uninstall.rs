//! `defib uninstall`: stops the reconciler, and lifts defib's marks from the cluster's nodes.

use std::time::{Duration, Instant};

use defib_common::{cluster::code, text::listed};
use defib_reconciler::uninstall;
use serde_json::json;

use super::Context;
use crate::{
    client::Cluster,
    failure::{Failure, Result, warn},
};

/// Time for a write that the reconciler had under way to land.
const QUIET: Duration = Duration::from_secs(2);

pub fn run(context: &Context, timeout: Duration, force: bool, undo: bool) -> Result {
    let standalone = "a standalone agent leaves nothing in a cluster; see that `defib status` shows no fence, then run `systemctl disable --now defib-agent`";
    let cluster = context.client()?.cluster().ok_or_else(|| Failure::BadInput(standalone.into()))?;
    if context.target.node.is_some() {
        return Err(Failure::BadInput("uninstall is for the whole cluster, and takes no --node".into()));
    }
    cluster.recoveries()?;
    let client = &cluster.client;
    let namespace = &cluster.namespace;
    let started = Instant::now();
    let should_retry = |error: &kube::Error| code(error) == Some(409) && started.elapsed() < timeout;
    while let Err(error) = cluster.wait(uninstall::set_stopped(client, namespace, !undo)) {
        if code(&error) == Some(404) {
            return Err(Failure::BadInput(format!("there is no namespace {namespace}; name defib's with --namespace")));
        } else if !should_retry(&error) {
            return Err(error.into());
        }
    }
    let finish = |message: &str| context.print(&[json!({ "message": message })], || message.into());
    if undo {
        return finish("the reconciler is at work again");
    }
    context.progress("no new repair will start")?;
    lift_marks(context, cluster, timeout, force).inspect_err(|_| {
        warn(
            "the reconciler stays stopped, and nothing is quarantined or repaired; `defib uninstall --undo` starts it",
        );
    })?;
    finish("no mark of defib's is left; the chart or the manifests can be deleted")
}

/// Sweeps the nodes until none has a repair running, and no sweep has had to write for `QUIET`.
fn lift_marks(context: &Context, cluster: &Cluster, timeout: Duration, force: bool) -> Result {
    let client = &cluster.client;
    let namespace = &cluster.namespace;
    let started = Instant::now();
    let mut waiting_for = Vec::new();
    let mut last_write = Instant::now();
    loop {
        let force_now = force && started.elapsed() >= timeout;
        let sweep = match cluster.wait(uninstall::sweep(client, namespace, force_now)) {
            Err(error) if code(&error) == Some(409) && started.elapsed() < timeout * 2 + QUIET => continue,
            sweep => sweep?,
        };
        for node in &sweep.cleared {
            context.progress(&format!("lifted the marks on {node}"))?;
        }
        if sweep.wrote {
            last_write = Instant::now();
        }
        if sweep.busy.is_empty() && last_write.elapsed() >= QUIET {
            return Ok(());
        }
        if started.elapsed() >= timeout + QUIET * 5
            || (started.elapsed() >= timeout && !force && !sweep.busy.is_empty())
        {
            let busy = listed(&sweep.busy);
            return Err(Failure::Failed(if busy.is_empty() {
                format!("the marks keep coming back; is defib in another namespace than {namespace}?")
            } else {
                format!(
                    "a repair is still running on {busy}, or its status cannot be read; run this again, or with --force to lift the fence all the same"
                )
            }));
        }
        if !sweep.busy.is_empty() && sweep.busy != waiting_for {
            context.progress(&format!("waiting for the repair on {}", listed(&sweep.busy)))?;
        }
        waiting_for = sweep.busy;
        std::thread::sleep(QUIET / 2);
    }
}
