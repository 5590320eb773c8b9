//! What the standalone gate keeps on disk: approvals, holds and the state of rollouts, which in a cluster the API
//! server keeps.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use defib_common::{
    document::Documents,
    gate::{self, Approval, ApprovalState, Trust},
    resources::{EventId, GPURecoveryPlan, NodeStatus, RecoveryEvent, RequestSpec},
    socket::ApprovalReport,
};
use jiff::Timestamp;
use kube::ResourceExt;
use serde::{Deserialize, Serialize};

use super::rollouts::StoredRollouts;

/// Approvals that can do nothing more, and holds that have ended, are kept for the audit trail. They are dropped by
/// number and never by age, so that a wrong clock erases nothing.
const PAST_APPROVALS_KEPT: usize = 500;
const ENDED_HOLDS_KEPT: usize = 100;

/// The content of `gate.json`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Ledger {
    /// Stands in for the UID of a `NodeRecovery`.
    pub uid: String,
    pub approvals: Vec<Entry>,
    /// The ids of selector approvals that were revoked or spent, and whose files and entries have gone. If such a file
    /// returns, its approval comes back revoked.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    retired: BTreeSet<String>,
    /// The reports of the entries that are past. They are many and never change, so every snapshot shares them.
    #[serde(skip)]
    pub past_reports: Arc<[ApprovalReport]>,
    /// The plans as the config folder last had them, for a start at which one of its files is empty.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    plans: Vec<GPURecoveryPlan>,
    /// The holds that were given over the socket, including those that have ended.
    pub holds: Vec<RequestSpec>,
    /// The events for which the `quarantine` or `drain` hook may have run and `release` has not, each as last seen.
    pub marks: BTreeMap<EventId, RecoveryEvent>,
    #[serde(flatten)]
    pub rollouts: StoredRollouts,
}

/// An approval, with what the ledger remembers of it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Entry {
    pub approval: Approval,
    pub origin: Origin,
    /// Once revoked, an approval stays so whatever its file says.
    revoked: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    revoked_by: Option<String>,
    /// The approval's state, set once nothing that happens on the host can change it. The entry is then past, and no
    /// decision looks at it.
    #[serde(skip)]
    final_state: Option<ApprovalState>,
}

/// Where an approval came from.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Origin {
    Socket,
    /// Given over the socket during a dry run. The approval must allow nothing once the agent runs for real.
    DryRun,
    File,
    RemovedFile,
}

impl Entry {
    pub fn new(approval: Approval, origin: Origin) -> Self {
        Self { approval, origin, revoked: false, revoked_by: None, final_state: None }
    }

    pub fn is_past(&self) -> bool {
        self.final_state.is_some()
    }

    pub fn revoke(&mut self, who: &str) {
        if !self.revoked {
            self.revoked = true;
            self.revoked_by = Some(who.into());
            self.final_state = None;
        }
    }

    /// The approval, with the ledger's own revocation applied.
    pub fn effective(&self) -> Approval {
        let mut approval = self.approval.clone();
        approval.spec.terms.revoked |= self.revoked;
        approval.spec.revoked_by = self.revoked_by.clone().or(approval.spec.revoked_by);
        approval
    }

    pub fn state(&self, status: &NodeStatus, node: &gate::Node, now: Timestamp) -> ApprovalState {
        match self.origin {
            Origin::RemovedFile => ApprovalState::Removed,
            _ => self.effective().state(self.approval.has_work_on(status, node), now),
        }
    }

    /// Records which events the approval has seen and been used for, and its final state if it has reached one.
    fn refresh(&mut self, status: &NodeStatus, node: &gate::Node, now: Timestamp) {
        gate::record_first_seen(&mut self.approval, status.open_events(), now);
        gate::record_uses(&mut self.approval, &node.name, status, Trust::Standalone);
        let is_affected = |event: &RecoveryEvent| {
            (event.state.is_open() && self.approval.status.open_events.contains_key(&event.id))
                || event.running_attempt().is_some_and(|attempt| attempt.approval_id == self.approval.id)
        };
        if self.origin != Origin::File && !status.events.iter().any(is_affected) {
            self.final_state = Some(self.state(status, node, now)).filter(|&ended| ended != ApprovalState::Active);
        }
    }

    /// Whether the approval must not count as new if its file comes back. Only a selector needs this care, since an
    /// event's id never comes twice.
    fn must_stay_retired(&self) -> bool {
        let terms = &self.approval.spec.terms;
        self.origin == Origin::RemovedFile
            && terms.selector.is_some()
            && (self.revoked || terms.revoked || !terms.persistent)
    }
}

impl Ledger {
    /// Takes in the config folder's plans and approvals. An edited approval counts as new only if it names another
    /// event. Otherwise a reworded comment could arm a spent approval again.
    pub fn adopt(&mut self, documents: &Documents) {
        self.plans = documents.plans.clone();
        let resources = documents.approvals.iter().map(Approval::of_resource);
        let found: Vec<_> = resources.chain(documents.plans.iter().flat_map(Approval::of_plan)).collect();
        for entry in self.approvals.iter_mut().filter(|entry| entry.origin == Origin::File) {
            if found.iter().all(|approval| approval.id != entry.approval.id) {
                entry.origin = Origin::RemovedFile;
            }
        }
        for approval in found {
            let Some(entry) = self.approvals.iter_mut().find(|entry| entry.approval.id == approval.id) else {
                let revoked = approval.spec.terms.selector.is_some() && self.retired.remove(&approval.id);
                self.approvals.push(Entry { revoked, ..Entry::new(approval, Origin::File) });
                continue;
            };
            let mut status = entry.approval.status.clone();
            entry.revoked |= entry.approval.spec.terms.revoked;
            if entry.approval.spec.terms.event_id != approval.spec.terms.event_id {
                status.first_seen_at = None;
                entry.revoked = false;
                entry.revoked_by = None;
            }
            entry.final_state = None;
            entry.approval = Approval { status, ..approval };
            entry.origin = Origin::File;
        }
    }

    /// Adds the remembered plans that `plans` lacks. Without its plan, a faulty card would be neither watched for nor
    /// quarantined.
    pub fn supply_lost_plans(&self, plans: &mut Vec<GPURecoveryPlan>) {
        for known in &self.plans {
            if plans.iter().all(|plan| plan.name_any() != known.name_any()) {
                plans.push(known.clone());
            }
        }
    }

    /// Revokes the active one-shot approvals after damage to the ledger. A revocation or a hold may have been lost, and
    /// the event that reports the damage suspends only approvals with a selector.
    pub fn revoke_one_shots(&mut self, status: &NodeStatus, node: &gate::Node, now: Timestamp) {
        for entry in self.approvals.iter_mut().filter(|entry| !entry.approval.spec.terms.persistent) {
            if entry.state(status, node, now) == ApprovalState::Active {
                entry.revoke("defib, since its ledger was damaged");
            }
        }
    }

    /// The approvals that the gate's decisions look at. Some may have been revoked or have expired.
    pub fn in_force(&self) -> Vec<Approval> {
        let live = self.approvals.iter().filter(|entry| !entry.is_past() && entry.origin != Origin::RemovedFile);
        live.map(Entry::effective).collect()
    }

    /// Brings every entry up to date with `status`, and drops the oldest past approvals and ended holds.
    pub fn refresh(&mut self, status: &NodeStatus, node: &gate::Node, now: Timestamp) {
        let has_just_ended = |entry: &mut Entry| {
            // Only a clock that was wrong can take an expiry back.
            let is_unexpired = entry.approval.spec.terms.expires_at.is_some_and(|expiry| now < expiry);
            if entry.final_state == Some(ApprovalState::Expired) && is_unexpired {
                entry.final_state = None;
            }
            if entry.is_past() {
                return false;
            }
            entry.refresh(status, node, now);
            entry.is_past()
        };
        // Move the entries that have just ended to the back, so that entries are dropped in the order in which they
        // ended, however long they had lived.
        let just_ended: Vec<_> = self.approvals.extract_if(.., has_just_ended).collect();
        let has_new_past = !just_ended.is_empty();
        self.approvals.extend(just_ended);
        self.holds.sort_by_key(|hold| hold.expires_at);
        let dropped = drop_oldest(&mut self.approvals, PAST_APPROVALS_KEPT, Entry::is_past);
        self.retired.extend(dropped.into_iter().filter(Entry::must_stay_retired).map(|entry| entry.approval.id));
        drop_oldest(&mut self.holds, ENDED_HOLDS_KEPT, |hold| hold.has_ended(now));

        if has_new_past || self.approvals.iter().filter(|entry| entry.is_past()).count() != self.past_reports.len() {
            let report =
                |entry: &Entry| Some(ApprovalReport { state: entry.final_state?, approval: entry.effective() });
            self.past_reports = self.approvals.iter().filter_map(report).collect();
        }
    }
}

/// Removes and returns the items that `have_ended`, but for the last `kept` of them.
fn drop_oldest<T>(items: &mut Vec<T>, kept: usize, have_ended: impl Fn(&T) -> bool) -> Vec<T> {
    let surplus = items.iter().filter(|item| have_ended(item)).count().saturating_sub(kept);
    items.extract_if(.., |item| have_ended(item)).take(surplus).collect()
}

#[cfg(test)]
mod tests {
    use defib_common::resources::*;
    use jiff::SignedDuration;
    use serde_json::json;

    use super::*;
    use crate::link::standalone::this_node;

    const NOW: Timestamp = Timestamp::constant(1_800_000_000, 0);

    fn refresh(ledger: &mut Ledger, now: Timestamp) {
        ledger.refresh(&NodeStatus::default(), &this_node("n1", String::new()), now);
    }

    fn add_past_approvals(ledger: &mut Ledger, count: usize) {
        let spec: ApprovalSpec = serde_json::from_value(json!({ "eventId": "evt-a" })).unwrap();
        let entry = |index| Entry::new(Approval::new(format!("apr-{index}"), spec.clone()), Origin::Socket);
        ledger.approvals.extend((0..count).map(entry));
        refresh(ledger, NOW);
    }

    #[test]
    fn a_selector_that_was_revoked_or_spent_stays_so_when_its_file_returns_after_its_entry_has_gone() {
        for (persistent, is_revoked, is_armed) in [(true, true, false), (false, false, false), (true, false, true)] {
            let (mut ledger, mut documents) = (Ledger::default(), Documents::default());
            let spec = serde_json::from_value(json!({ "selector": {}, "persistent": persistent })).unwrap();
            documents.approvals.push(RecoveryApproval::new("auto", spec));
            ledger.adopt(&documents);
            if is_revoked {
                ledger.approvals[0].revoke("root");
            }
            ledger.adopt(&Documents::default());
            add_past_approvals(&mut ledger, PAST_APPROVALS_KEPT);
            assert!(ledger.approvals.iter().all(|entry| entry.approval.id != "auto"));

            let mut ledger: Ledger = serde_json::from_value(json!(ledger)).unwrap();
            refresh(&mut ledger, NOW);
            ledger.adopt(&documents);
            assert_eq!(ledger.in_force().iter().map(|auto| !auto.spec.terms.revoked).collect::<Vec<_>>(), [is_armed]);
        }
    }

    #[test]
    fn a_clock_that_is_years_ahead_for_a_while_erases_no_hold_and_no_approval() {
        let mut ledger = Ledger::default();
        let expires_at = Some(NOW + SignedDuration::from_hours(4));
        ledger.holds.push(RequestSpec { expires_at, ..RequestSpec::new(RequestAction::Hold) });
        add_past_approvals(&mut ledger, 3);
        refresh(&mut ledger, NOW + SignedDuration::from_hours(2 * 365 * 24));
        assert!(ledger.holds[0].applies("n1", NOW));
        assert_eq!(ledger.past_reports.len(), 3);
    }

    #[test]
    fn an_old_approval_that_is_revoked_today_is_the_last_to_be_dropped() {
        let mut ledger = Ledger::default();
        let spec = serde_json::from_value(json!({ "selector": {}, "persistent": true })).unwrap();
        ledger.approvals.push(Entry::new(Approval::new("auto".into(), spec), Origin::Socket));
        add_past_approvals(&mut ledger, PAST_APPROVALS_KEPT);
        ledger.approvals[0].revoke("root");
        refresh(&mut ledger, NOW);
        assert_eq!(ledger.past_reports.last().unwrap().approval.spec.revoked_by.as_deref(), Some("root"));
    }

    #[test]
    fn past_approvals_take_no_part_in_decisions_and_are_reported_once() {
        let mut ledger = Ledger::default();
        add_past_approvals(&mut ledger, PAST_APPROVALS_KEPT + 1);
        let reports = ledger.past_reports.clone();
        refresh(&mut ledger, NOW);
        assert!(ledger.in_force().is_empty() && Arc::ptr_eq(&reports, &ledger.past_reports));
        assert_eq!((reports.len(), reports[0].approval.id.as_str()), (PAST_APPROVALS_KEPT, "apr-1"));
    }
}
