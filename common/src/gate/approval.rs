//! What one approval covers.

use jiff::Timestamp;
use kube::ResourceExt;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::Node;
use crate::resources::{
    ApprovalSpec, ApprovalStatus, ApprovalTerms, AttemptResult, Cause, EventReason, GPURecoveryPlan, NodeStatus,
    RecoveryApproval, RecoveryEvent, RecoveryType, StateReason,
};

/// An approval, whether it is its own resource or an entry in a plan.
#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Approval {
    /// The resource's name, or `PLAN/ID`.
    pub id: String,
    /// The plan that the approval is written in.
    pub plan: Option<String>,
    pub spec: ApprovalSpec,
    #[serde(default)]
    pub consumed: bool,
    #[serde(default)]
    pub status: ApprovalStatus,
    /// The nodes whose agents were in a dry run when the approval was given, or `*` for all. The approval allows
    /// nothing real there.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub dry_run_nodes: Vec<String>,
}

/// Whether an approval can still start anything.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum ApprovalState {
    Active,
    Spent,
    Expired,
    Revoked,
    /// The approval was never used, and no event that it could cover is open.
    Unmatched,
    /// The approval's file is gone.
    Removed,
}

impl Approval {
    /// The annotation of a `RecoveryApproval` that holds `dry_run_nodes`, separated by commas.
    pub const DRY_RUN_ANNOTATION: &str = "defib.dev/dry-run-nodes";
    pub const ALL_NODES: &str = "*";

    pub fn new(id: String, spec: ApprovalSpec) -> Self {
        Self { id, plan: None, spec, consumed: false, status: ApprovalStatus::default(), dry_run_nodes: Vec::new() }
    }

    pub fn of_resource(resource: &RecoveryApproval) -> Self {
        let dry_run_nodes = resource.annotations().get(Self::DRY_RUN_ANNOTATION);
        Self {
            status: resource.status.clone().unwrap_or_default(),
            dry_run_nodes: dry_run_nodes.into_iter().flat_map(|names| names.split(',')).map(String::from).collect(),
            ..Self::new(resource.name_any(), resource.spec.clone())
        }
    }

    /// The approvals that are written in a plan.
    pub fn of_plan(plan: &GPURecoveryPlan) -> impl Iterator<Item = Self> {
        plan.spec.approvals.iter().map(|entry| {
            let id = format!("{}/{}", plan.name_any(), entry.id.clone().unwrap_or_else(|| content_id(&entry.terms)));
            let spec = ApprovalSpec { terms: entry.terms.clone(), ..ApprovalSpec::default() };
            Self {
                plan: Some(plan.name_any()),
                consumed: entry.consumed,
                status: plan.status.as_ref().and_then(|status| status.approvals.get(&id)).cloned().unwrap_or_default(),
                ..Self::new(id, spec)
            }
        })
    }

    /// The type that this approval lets `event` try next, leaving aside revocation, expiry and the window.
    pub fn covers(&self, event: &RecoveryEvent, node: &Node) -> Option<RecoveryType> {
        // Whoever approves an event without reading it must not thereby give its machine away.
        self.next_type(event, node).filter(|&kind| kind != RecoveryType::ReplaceNode || self.names(kind))
    }

    /// Whether the approval's terms spell out this type.
    fn names(&self, kind: RecoveryType) -> bool {
        let terms = &self.spec.terms;
        let selected = terms.selector.as_ref().and_then(|selector| selector.recovery_type);
        let replacement = terms.r#override.as_ref().map(|choice| choice.recovery_type);
        [selected, replacement, terms.escalate_to].contains(&Some(kind))
    }

    fn next_type(&self, event: &RecoveryEvent, node: &Node) -> Option<RecoveryType> {
        let terms = &self.spec.terms;
        let wanted = event.wanted_type()?;
        if !self.addresses(event, node) {
            return None;
        }
        let last_attempt = event.last_concluded_attempt();
        let escalating = event.pending_escalation().is_some();
        // Recovery types are ordered from the lightest to the heaviest.
        let may_escalate =
            terms.escalate_to.is_some_and(|heaviest| heaviest != RecoveryType::Unknown && wanted <= heaviest);
        if escalating && may_escalate && last_attempt.is_some_and(|last| last.approval_id == self.id) {
            return Some(wanted);
        }
        if !terms.persistent {
            // Consent given before an attempt ended says nothing of what should follow it.
            let first_attempt = *self.status.open_events.get(&event.id)?;
            // An approval restored from a backup has lost its status, but the event still knows that it was used.
            let was_used =
                event.attempts.iter().any(|attempt| attempt.is_concluded() && attempt.approval_id == self.id);
            if was_used || last_attempt.is_some_and(|last| last.number >= first_attempt) {
                return None;
            }
        }
        let replacement = terms.r#override.as_ref().map(|choice| choice.recovery_type);
        let Some(selector) = &terms.selector else {
            // Only its rollout knows whether the fleet can bear one more flash.
            return match replacement {
                Some(kind) => Some(kind),
                None if wanted == RecoveryType::FirmwareUpdate => None,
                None => Some(wanted),
            };
        };
        let selects = |kind: RecoveryType| match selector.recovery_type {
            Some(selected) => selected == kind,
            None => kind.is_reset(),
        };
        if !selects(wanted) {
            let refused = event.recovery_type.refused_type?;
            if last_attempt.is_some() || !selects(refused) {
                return None;
            }
            // The first step, which this approval covers, is refused. The approval goes on as if that step had failed.
            return match replacement {
                Some(kind) if kind.is_reset() && event.option(kind).is_ok() => Some(kind),
                _ if may_escalate => Some(wanted),
                _ => None,
            };
        }
        // Nobody looked at this event, so a selector swaps one reset for another and nothing more.
        match replacement.filter(|kind| kind.is_reset() && wanted.is_reset()) {
            Some(kind) if escalating && terms.persistent => (kind == wanted).then_some(wanted),
            Some(kind) => Some(kind),
            None => Some(wanted),
        }
    }

    pub(super) fn is_for_dry_run_on(&self, node: &Node) -> bool {
        self.dry_run_nodes.iter().any(|name| name == Self::ALL_NODES || *name == node.name)
    }

    /// Whether the selector matches `node`. An approval with no selector matches every node.
    pub fn selects(&self, node: &Node) -> bool {
        self.spec.terms.selector.as_ref().is_none_or(|selector| {
            selector.node_name.as_ref().is_none_or(|name| name.eq_ignore_ascii_case(&node.name))
                && node.has_labels(&selector.node_selector)
        })
    }

    /// Whether the approval is aimed at `event`, by its id or by a selector.
    fn addresses(&self, event: &RecoveryEvent, node: &Node) -> bool {
        if self.plan.is_some() && self.plan != event.plan {
            return false;
        }
        match (&self.spec.terms.event_id, &self.spec.terms.selector) {
            (Some(id), None) => *id == event.id && !self.spec.terms.persistent,
            (None, Some(_)) => {
                (event.plan.is_some() || event.ordered_by().is_some())
                    && event.reason != EventReason::FirmwareUpdate
                    && event.needs_event_approval.is_none()
                    && self.selects(node)
            }
            _ => false,
        }
    }

    /// How the approval came to an end, if it has.
    pub(super) fn lapse(&self, now: Timestamp) -> Option<&'static str> {
        match self.ended(now)? {
            ApprovalState::Revoked => Some("was revoked"),
            ApprovalState::Expired => Some("expired"),
            _ => Some("is marked consumed"),
        }
    }

    fn ended(&self, now: Timestamp) -> Option<ApprovalState> {
        let terms = &self.spec.terms;
        let expired = terms.expires_at.is_some_and(|expiry| now >= expiry);
        if terms.revoked {
            Some(ApprovalState::Revoked)
        } else if self.consumed {
            Some(ApprovalState::Spent)
        } else if expired {
            Some(ApprovalState::Expired)
        } else {
            None
        }
    }

    /// The reason to wait, if the approval has a window and `now` is outside it.
    pub(super) fn closed_window(&self, now: Timestamp) -> Option<Cause> {
        let window = self.spec.terms.window.as_ref().filter(|window| !window.is_open(now))?;
        Some(StateReason::OutsideWindow.because(format!("approval {} applies only {window}", self.id)))
    }

    /// Whether the approval covers, or may yet cover, an open event of this node.
    pub fn has_work_on(&self, status: &NodeStatus, node: &Node) -> bool {
        let in_use = |event: &RecoveryEvent| match event.running_attempt() {
            Some(attempt) => attempt.approval_id == self.id,
            None => self.covers(event, node).is_some(),
        };
        // An event may be out of a selector's reach for now, and within it later.
        let awaited = |event: &RecoveryEvent| self.status.open_events.get(&event.id) == Some(&event.attempt_number());
        status.open_events().any(|event| in_use(event) || awaited(event))
    }

    pub fn state(&self, has_work: bool, now: Timestamp) -> ApprovalState {
        let has_work = has_work || self.spec.terms.persistent;
        let was_used = self.status.uses.iter().any(|used| used.result != Some(AttemptResult::Withdrawn));
        match self.ended(now) {
            None if has_work => ApprovalState::Active,
            None | Some(ApprovalState::Expired) if was_used && !has_work => ApprovalState::Spent,
            None => ApprovalState::Unmatched,
            Some(ended) => ended,
        }
    }
}

/// An id that outlasts reordering, rewording and revoking, so that none of those makes an old approval new.
fn content_id(terms: &ApprovalTerms) -> String {
    let stable_terms = ApprovalTerms { comment: None, revoked: false, ..terms.clone() };
    crate::text::fingerprint(&serde_json::json!(stable_terms).to_string(), 4)
}
