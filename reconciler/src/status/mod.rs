//! Reports on the plans, approvals and requests that people wrote. Only status is written, so GitOps tools see no
//! drift.

mod approval;
pub mod coverage;
pub mod old_requests;
mod plan;
mod request;

pub use self::{
    approval::approval,
    plan::plans,
    request::{close_if_forced, request},
};

/// The wait until `time`, or `None` once it has passed. The wait is at most an hour, since the wall clock may be set.
fn time_until(time: jiff::Timestamp, now: jiff::Timestamp) -> Option<std::time::Duration> {
    let left = std::time::Duration::try_from(time.duration_since(now)).ok()?;
    Some(left.min(std::time::Duration::from_secs(3600)))
}
