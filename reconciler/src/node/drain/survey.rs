//! Looks at what an event waits for before its drain: the jobs under `drain.when: idle`, or the blockers of a drain
//! that has timed out. Nothing here evicts.

use std::time::Duration;

use defib_common::{
    cluster,
    gate::{Awaited, Blockers, DrainProgress},
    resources::{Cause, Decision, Drain, StateReason},
    text::{listed, printable},
};
use jiff::Timestamp;
use k8s_openapi::api::{core::v1::Pod, resource::v1::ResourceClaim};
use kube::{Api, ResourceExt};
use tokio::time::Instant;

use super::{
    DrainStatus, claims,
    eviction::would_be_evicted,
    pods::{self, full_name},
    target::Target,
};
use crate::{
    node::{context::NodeContext, fence::kmm},
    runtime::context::Context,
};

/// Hundreds of nodes may wait for hours, so their pods are not listed at every pass.
const INTERVAL: Duration = Duration::from_secs(5);

/// The last look at what one event waits for.
#[derive(Clone)]
pub struct Survey {
    awaited: Awaited,
    blockers: Blockers,
    made_at: Instant,
}

/// Fills in `node_context.blockers`.
pub async fn survey(context: &Context, node_context: &mut NodeContext) {
    let earlier = context.remember(node_context.name(), |memory| std::mem::take(&mut memory.surveys));
    let decisions = node_context.decide(&DrainProgress::Done);
    for decision in &decisions {
        let (Some(event), Some(work)) = (node_context.status.event(&decision.event_id), &decision.work) else {
            continue;
        };
        let Some(awaited) = node_context.gate().awaited(event, decision) else { continue };
        // An empty node proves nothing while it can still be given a job.
        if matches!(awaited, Awaited::Idle(_)) && !is_closed(node_context, &decisions) {
            if event.device.is_some() && node_context.closed.is_none() {
                node_context.closed = objection_to_closing(context, node_context).await;
            }
            continue;
        }
        let survey = match earlier.get(&event.id).filter(|survey| survey.awaited == awaited) {
            Some(recent) if recent.made_at.elapsed() < INTERVAL => recent.clone(),
            outdated => {
                let target = super::target_of(context, node_context, work);
                let settings = node_context.gate().drain_settings(event, work.r#type);
                let found = match &awaited {
                    Awaited::Idle(settings) => jobs(&target, settings).await,
                    Awaited::Blockers { pods, claims, given_up_at } => {
                        remaining_blockers(context, &target, &settings, pods, claims, *given_up_at).await
                    }
                };
                let blockers = found.unwrap_or_else(|error| match outdated {
                    // Only a selector from the plan can make a request bad. The drain fails on that, and says so.
                    _ if cluster::code(&error) == Some(400) => Blockers::default(),
                    Some(outdated) => outdated.blockers.clone(),
                    None => Blockers {
                        pods: decision.pods_blocking_drain.clone(),
                        claims: decision.claims_blocking_reset.clone(),
                        message: Some(printable(&cluster::explain(&error), 300)),
                        has_stuck_pod: false,
                    },
                });
                Survey { awaited, blockers, made_at: Instant::now() }
            }
        };
        node_context.blockers.insert(decision.event_id.clone(), survey.blockers.clone());
        context.remember(node_context.name(), |memory| memory.surveys.insert(decision.event_id.clone(), survey));
    }
}

/// Why the node must not be closed: KMM would unload the driver under the very jobs that are waited for.
async fn objection_to_closing(context: &Context, node_context: &NodeContext) -> Option<Cause> {
    let labels = node_context.node.as_ref()?.labels();
    match kmm::conflict(&context.client, labels, node_context.marks.next_barrier(false)).await {
        Ok(conflict) => conflict.map(|conflict| StateReason::Refused.because(conflict)),
        Err(error) => Some(StateReason::AwaitingIdle.because(printable(&cluster::explain(&error), 300))),
    }
}

fn is_closed(node_context: &NodeContext, decisions: &[Decision]) -> bool {
    let marks = &node_context.marks;
    let needed = marks.toward(&node_context.wanted(decisions), marks.device_taints.clone(), false);
    let are_marks_intact = node_context.node.as_ref().is_some_and(|node| marks.patch(node).is_none());
    are_marks_intact && (marks.barrier.is_some() || needed.barrier.is_none())
}

async fn jobs(target: &Target<'_>, settings: &Drain) -> kube::Result<Blockers> {
    let pods = target.live_pods(&target.on_node()).await?;
    Ok(blockers_of(&target.jobs(&pods, settings).await?, target.now))
}

fn blockers_of(pods: &[Pod], now: Timestamp) -> Blockers {
    let is_stuck = |pod| pods::is_stuck_terminating(pod, now);
    let why = |pod| if is_stuck(pod) { pods::STUCK } else { "left to finish" };
    match DrainStatus::waiting_for(pods.iter().map(|pod| (full_name(pod), why(pod).into())).collect()) {
        DrainStatus { progress: DrainProgress::Pending(message), pods: names, .. } if !pods.is_empty() => Blockers {
            pods: names,
            claims: Vec::new(),
            message: Some(message),
            has_stuck_pod: pods.iter().any(is_stuck),
        },
        _ => Blockers::default(),
    }
}

/// Those of a failed drain's pods and claims that would block it again.
async fn remaining_blockers(
    context: &Context,
    target: &Target<'_>,
    settings: &Drain,
    pod_names: &[String],
    claim_names: &[String],
    given_up_at: Timestamp,
) -> kube::Result<Blockers> {
    let mut pods = target.live_pods(&target.on_node()).await?;
    // A StatefulSet's next pod has the same name.
    pods.retain(|pod| {
        pod_names.contains(&full_name(pod)) && pod.creation_timestamp().is_none_or(|time| time.0 <= given_up_at)
    });
    let awaited: Vec<_> = target.awaited_pods(settings).await?.iter().map(full_name).collect();
    let may_wait_for_ever = settings.wait_for_completion.as_ref().is_some_and(|wait| wait.timeout_seconds.is_none());
    for pod in &pods {
        let must_end = pods::is_terminating(pod) || (may_wait_for_ever && awaited.contains(&full_name(pod)));
        if must_end || !would_be_evicted(context, pod).await? {
            return Ok(blockers_of(&pods, target.now));
        }
    }
    let mut claims = Vec::new();
    for full_name in claim_names {
        let (namespace, name) = full_name.split_once('/').unwrap_or_default();
        let claim = Api::<ResourceClaim>::namespaced(target.client.clone(), namespace).get_opt(name).await?;
        if claim.is_some_and(|claim| claims::pods_of(&claim).next().is_some()) {
            claims.push(full_name.clone());
        }
    }
    let message = (!claims.is_empty()).then(|| format!("waiting for the release of claim {}", listed(&claims)));
    Ok(Blockers { pods: pods.iter().map(full_name).collect(), claims, message, has_stuck_pod: false })
}
