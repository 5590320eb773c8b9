//! Reports on what people wrote. Only status is written, so GitOps tools see no drift.

mod approval;
mod dpu;
mod dpu_set;
mod plan;
pub mod refs;
mod request;
mod update;
mod upgrade;

use defib_common::resources::{RolloutKind, UpdateState};

pub use self::{
    approval::approval,
    dpu_set::dpu_sets,
    plan::plans,
    request::{close_if_forced, request},
    update::update,
    upgrade::upgrade,
};

/// Absent once the time has passed. It is at most an hour, since the wall clock may be set meanwhile.
fn time_until(time: jiff::Timestamp, now: jiff::Timestamp) -> Option<std::time::Duration> {
    let left = std::time::Duration::try_from(time.duration_since(now)).ok()?;
    Some(left.min(std::time::Duration::from_secs(3600)))
}

/// Soaks and nodes' deadlines end with no event.
const WHILE_ROLLING: std::time::Duration = std::time::Duration::from_secs(1);

fn log_state(kind: RolloutKind, name: &str, earlier: Option<UpdateState>, now: Option<UpdateState>, message: &str) {
    if let Some(state) = now.filter(|_| now != earlier) {
        tracing::info!("{kind} {name} {}: {message}", state.as_predicate());
    }
}
