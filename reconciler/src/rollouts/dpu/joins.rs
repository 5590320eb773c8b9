//! Notes what a card's Node was like before its install, so that only the new system's Node counts as joined.

use std::collections::BTreeMap;

use defib_common::{
    cluster,
    gate::rollout::{Member, event_of},
    resources::{AssignmentReport, DpuPhase, Join, NodeRecovery, NodeStatus, Step},
};

use super::{
    cluster::Link,
    heartbeats::{Heartbeats, Install},
};
use crate::runtime::context::Context;

/// Notes the boot ID of each card's Node. A card's old system can join or reboot until the moment that it is erased, so
/// the IDs are followed until the host restarts, which gives every card a new one.
pub async fn note_former_boots(
    context: &Context,
    link: &Link,
    member: &Member<'_>,
    report: &AssignmentReport,
    join: &mut Join,
) {
    let is_before_restart = |status: Option<&NodeStatus>| {
        event_of(status, &report.id)
            .is_some_and(|event| event.running_attempt().is_none() || event.step == Some(Step::Flash))
    };
    let boots: BTreeMap<_, _> =
        report.dpus.iter().filter_map(|card| Some((card.name.clone(), link.boot_of(&card.name)?))).collect();
    if boots == join.former_boots || !is_before_restart(member.status) {
        return;
    }
    // After an outage the cache may be so far behind that these are the new systems' boots, which would then never count.
    let latest = cluster::with_timeout(context.api::<NodeRecovery>().get(&member.name)).await;
    if latest.is_ok_and(|recovery| is_before_restart(recovery.status.as_ref())) {
        join.former_boots = boots;
    }
}

pub fn running_install(member: &Member<'_>, report: &AssignmentReport) -> Option<Install> {
    let event = event_of(member.status, &report.id)?;
    Some((event.id.clone(), event.running_attempt()?.number))
}

/// Notes the last heartbeat of each card that the running install has erased. The sooner that is, the likelier it is that
/// the new system's first heartbeat comes after it and counts.
pub async fn note_erased_cards(
    heartbeats: &Heartbeats,
    link: &Link,
    member: &Member<'_>,
    report: &AssignmentReport,
) -> Result<(), String> {
    let Some(install) = running_install(member, report) else { return Ok(()) };
    for card in &report.dpus {
        if matches!(card.phase, DpuPhase::Rebooting | DpuPhase::HostNetwork | DpuPhase::ClusterConfig) {
            let noted = heartbeats.note_erasure(link, &card.name, &install).await;
            noted.map_err(|why| format!("{}: {why}", card.name))?;
        }
    }
    Ok(())
}
