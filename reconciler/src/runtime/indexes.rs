//! How requests and approvals are indexed. Old ones are the audit trail, so thousands of them may pile up.

use std::{collections::BTreeMap, sync::Arc};

use defib_common::resources::{EventId, RecoveryApproval, RecoveryEvent, RecoveryRequest, RequestAction};
use jiff::Timestamp;
use kube::ResourceExt;

use super::cache::Cache;

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub enum RequestKey {
    /// A request that an agent has yet to answer, or a forced dismissal, which must reach an agent that comes back.
    ForAgent,
    /// A hold that nobody has released, by its expiry. An expired hold applies again if the clock is set back.
    Hold(Timestamp),
}

pub fn request_keys(request: &RecoveryRequest) -> Vec<RequestKey> {
    let spec = &request.spec;
    match spec.action {
        RequestAction::Hold if spec.released_by.is_some() => Vec::new(),
        RequestAction::Hold => vec![RequestKey::Hold(spec.expires_at.unwrap_or(Timestamp::MAX))],
        _ if request.is_answered() && !spec.force => Vec::new(),
        _ => vec![RequestKey::ForAgent],
    }
}

impl Cache<RecoveryRequest, RequestKey> {
    pub fn for_agents(&self) -> Vec<Arc<RecoveryRequest>> {
        self.with_keys(..=RequestKey::ForAgent)
    }

    pub fn holds_in_force(&self, now: Timestamp) -> Vec<Arc<RecoveryRequest>> {
        let mut holds = self.with_keys(RequestKey::Hold(now)..);
        holds.retain(|hold| !hold.spec.has_ended(now));
        holds
    }
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub enum ApprovalKey {
    Persistent,
    /// An event that the approval names, or that was open when the approval was first seen.
    Event(EventId),
}

pub fn approval_keys(approval: &RecoveryApproval) -> Vec<ApprovalKey> {
    let seen = approval.status.iter().flat_map(|status| status.open_events.keys());
    let mut keys: Vec<_> = approval.spec.terms.event_id.iter().chain(seen).cloned().map(ApprovalKey::Event).collect();
    if approval.spec.terms.persistent {
        keys.push(ApprovalKey::Persistent);
    }
    keys
}

impl Cache<RecoveryApproval, ApprovalKey> {
    pub fn persistent(&self) -> Vec<Arc<RecoveryApproval>> {
        self.with_keys(..=ApprovalKey::Persistent)
    }

    /// The approvals, by name, that are bound to one of these events or under which one of them has had an attempt.
    pub fn of_events<'a>(
        &self,
        events: impl Iterator<Item = &'a RecoveryEvent>,
    ) -> BTreeMap<String, Arc<RecoveryApproval>> {
        let mut found = Vec::new();
        for event in events {
            let key = || ApprovalKey::Event(event.id.clone());
            found.extend(self.with_keys(key()..=key()));
            found.extend(event.attempts.iter().filter_map(|attempt| self.get(&attempt.approval_id)));
        }
        found.into_iter().map(|approval| (approval.name_any(), approval)).collect()
    }
}
