//! The value that every write to the machine requires.

use defib_common::resources::{Decision, NodeStatus, Verdict};

/// Proof that the gate granted an attempt and that the agent claimed it before the gate could withdraw it.
pub struct Grant(());

/// Where decisions are kept. The gate withdraws a grant and the agent claims it in the same store, so only one can win.
pub trait GrantStore {
    /// Succeeds only if `decision` still stands, unchanged. `status` shows the attempt as running, and storing it is
    /// the claim.
    fn compare_and_claim(&mut self, decision: &Decision, status: &NodeStatus) -> Result<(), String>;
}

/// The journal's record of an attempt.
pub(crate) trait ClaimRecord {
    fn is_claimed(&self) -> bool;
}

impl Grant {
    pub fn claim(grants: &mut dyn GrantStore, decision: &Decision, status: &NodeStatus) -> Result<Self, String> {
        if decision.verdict != Verdict::Grant || decision.work.is_none() {
            return Err(format!("the decision on {} grants nothing", decision.event_id));
        }
        grants.compare_and_claim(decision, status).map(|()| Self(()))
    }

    /// The grant of a DPU's install also covers the host's network, which has to be set up again after each boot.
    pub(crate) fn for_installed(_: &defib_common::resources::Installed) -> Self {
        Self(())
    }

    /// Restores a grant whose claim is in the journal, so that a started repair can end without the gate.
    pub(crate) fn from_journal(record: &impl ClaimRecord) -> Option<Self> {
        if record.is_claimed() { Some(Self(())) } else { None }
    }
}
