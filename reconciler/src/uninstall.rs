//! Leaves a cluster as defib found it. Uninstalling needs no running reconciler.

use defib_common::{
    cluster,
    resources::{Decision, NodeRecovery, RecoveryEvent, RecoveryRequest, StateReason, Verdict},
};
use k8s_openapi::api::core::v1::Node;
use kube::{Api, Client, ResourceExt, api::ListParams, core::DeserializeGuard};
use serde_json::json;

use crate::{
    node::{
        fence::{self, FINALIZER, Marks},
        ledger::Ledger,
        publish::conditions,
    },
    rollouts,
    status::close_if_forced,
};

/// Sets or clears the ledger's flag that tells the reconciler to write nothing more. The flag goes with the ledger.
pub async fn set_stopped(client: &Client, namespace: &str, stopped: bool) -> kube::Result<()> {
    let mut versioned = Ledger::read(client, namespace).await?;
    versioned.ledger.stopped = stopped;
    versioned.save().await.map(drop)
}

pub async fn is_stopped(client: &Client, namespace: &str) -> kube::Result<bool> {
    Ok(Ledger::read(client, namespace).await?.ledger.stopped)
}

#[derive(Default)]
pub struct Sweep {
    /// The nodes whose repair is still running, or may be.
    pub busy: Vec<String>,
    /// The nodes whose marks were lifted.
    pub cleared: Vec<String>,
    /// Whether anything was written. The reconciler may have had a write under way, so sweep until nothing is.
    pub wrote: bool,
}

/// Withdraws every grant, and lifts every mark from the nodes that have no repair running, or from all if `force`.
pub async fn sweep(client: &Client, namespace: &str, force: bool) -> kube::Result<Sweep> {
    let mut sweep = Sweep::default();
    let recoveries = Api::<DeserializeGuard<NodeRecovery>>::all(client.clone());
    let requests = Api::<DeserializeGuard<RecoveryRequest>>::all(client.clone()).list(&ListParams::default()).await?;
    for mut guard in recoveries.list(&ListParams::default()).await? {
        let mut status = guard.0.as_ref().ok().and_then(|recovery| recovery.status.clone()).unwrap_or_default();
        for request in requests.iter().flat_map(|guard| &guard.0) {
            close_if_forced(&mut status, request);
        }
        let decisions: Vec<_> = status.open_events().map(stop_work_on).collect();
        if !guard.0.as_ref().is_ok_and(|recovery| recovery.spec.decisions == decisions) {
            let written = cluster::replace_parts(&recoveries, &guard, &[("/spec/decisions", json!(decisions))]).await?;
            sweep.wrote |= written.resource_version() != guard.resource_version();
            guard = written;
        }
        // Where the status cannot be read, a fence may stand for a repair that is running.
        let may_be_running = status.has_claim()
            || (guard.0.is_err() && guard.finalizers().iter().any(|finalizer| finalizer == FINALIZER));
        if may_be_running && !force {
            sweep.busy.push(guard.name_any());
        } else {
            fence::drop_finalizer(client, &guard).await?;
        }
    }
    sweep.wrote |= rollouts::release_finalizers(client).await?;
    let rule_kind = fence::discover_taint_rules(client).await?;
    for node in Api::<Node>::all(client.clone()).list(&ListParams::default()).await? {
        if !sweep.busy.contains(&node.name_any()) && (Marks::are_on(&node) || conditions::are_on(&node)) {
            fence::replace(client, &node, &Marks::default(), rule_kind.as_ref()).await?;
            conditions::remove_all(client, &node).await?;
            if Marks::are_on(&node) {
                sweep.cleared.push(node.name_any());
            }
            sweep.wrote = true;
        }
    }
    let mut versioned = Ledger::read(client, namespace).await?;
    versioned.ledger.slots.retain(|node, _| sweep.busy.contains(node));
    versioned.save().await?;
    Ok(sweep)
}

fn stop_work_on(event: &RecoveryEvent) -> Decision {
    let verdict = if event.running_attempt().is_some() { Verdict::Stop } else { Verdict::Block };
    Decision::new(&event.id, verdict, StateReason::OnHold.because("defib is being uninstalled"), None)
}
