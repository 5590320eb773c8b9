//! `defib uninstall`.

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
    let (client, namespace, started) = (&cluster.client, &cluster.namespace, Instant::now());
    let conflicts = |error: &kube::Error| code(error) == Some(409) && started.elapsed() < timeout;
    while let Err(error) = cluster.wait(uninstall::stop(client, namespace, !undo)) {
        if code(&error) == Some(404) {
            return Err(Failure::BadInput(format!("there is no namespace {namespace}; name defib's with --namespace")));
        } else if !conflicts(&error) {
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

fn lift_marks(context: &Context, cluster: &Cluster, timeout: Duration, force: bool) -> Result {
    let (client, namespace, started) = (&cluster.client, &cluster.namespace, Instant::now());
    let (mut waiting_for, mut last_write) = (Vec::new(), Instant::now());
    loop {
        let sweep = match cluster.wait(uninstall::sweep(client, namespace, force && started.elapsed() >= timeout)) {
            Err(error) if code(&error) == Some(409) && started.elapsed() < timeout * 2 + QUIET => continue,
            sweep => sweep?,
        };
        sweep.cleared.iter().try_for_each(|node| context.progress(&format!("lifted the marks on {node}")))?;
        last_write = if sweep.wrote { Instant::now() } else { last_write };
        if sweep.busy.is_empty() && last_write.elapsed() >= QUIET {
            return Ok(());
        }
        if started.elapsed() >= timeout + QUIET * 5
            || (started.elapsed() >= timeout && !force && !sweep.busy.is_empty())
        {
            return Err(Failure::Failed(match listed(&sweep.busy) {
                none if none.is_empty() => {
                    format!("the marks keep coming back; is defib in another namespace than {namespace}?")
                }
                some => format!(
                    "a repair is still running on {some}, or its status cannot be read; run this again, or with --force to lift the fence all the same"
                ),
            }));
        }
        if !sweep.busy.is_empty() && sweep.busy != waiting_for {
            context.progress(&format!("waiting for the repair on {}", listed(&sweep.busy)))?;
        }
        waiting_for = sweep.busy;
        std::thread::sleep(QUIET / 2);
    }
}
