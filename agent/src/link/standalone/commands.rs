//! What an operator can tell the standalone gate over the socket.

use defib_common::{
    gate::{self, Approval, ApprovalState},
    resources::{
        ApprovalSpec, ApprovalTerms, NodeStatus, Order, RecoveryEvent, RecoveryRequest, RequestAction, RequestSpec,
    },
    socket::{Receipt, Refusal},
    text::{listed, nearest, printable, random_name},
};
use jiff::Timestamp;

use super::{
    LocalGate,
    ledger::{Entry, Origin},
};
use crate::link::Link;

const MAX_COMMENT_CHARS: usize = 1024;

fn receipt(message: String) -> Receipt {
    Receipt { message, ..Receipt::default() }
}

fn check_comment(comment: Option<&String>) -> Result<(), Refusal> {
    match comment.map_or(0, |comment| comment.chars().count()) {
        0..=MAX_COMMENT_CHARS => Ok(()),
        length => {
            Err(Refusal::BadInput(format!("the comment has {length} characters; the limit is {MAX_COMMENT_CHARS}")))
        }
    }
}

impl LocalGate {
    pub(super) fn approve(
        &mut self,
        terms: ApprovalTerms,
        caller: &str,
        is_dry_run: bool,
        status: &NodeStatus,
        now: Timestamp,
    ) -> Result<Receipt, Refusal> {
        check_comment(terms.comment.as_ref())?;
        if terms.event_id.is_some() == terms.selector.is_some() || (terms.persistent && terms.selector.is_none()) {
            return Err(Refusal::BadInput("name one event, or give a selector".into()));
        }
        let id = random_name("apr", fastrand::u64(..));
        let mut approval =
            Approval::new(id.clone(), ApprovalSpec { terms, approved_by: Some(caller.into()), revoked_by: None });
        gate::record_first_seen(&mut approval, status.open_events(), now);
        let events = gate::preview(&approval, &[(self.node.clone(), status, &self.policies())])?;
        if is_dry_run {
            return Ok(Receipt { message: "dry run: nothing was approved".into(), approval_id: None, events });
        }

        let before = self.ledger.clone();
        // Revoke any earlier approval of the same event. If it stayed, revoking the new one would bring it back into
        // force.
        let target = &approval.spec.terms.event_id;
        for earlier in &mut self.ledger.approvals {
            let is_for_same_event = target.is_some() && earlier.approval.spec.terms.event_id == *target;
            if is_for_same_event && earlier.state(status, &self.node, now) == ApprovalState::Active {
                earlier.revoke(caller);
            }
        }
        self.ledger.approvals.push(Entry::new(approval, if self.dry_run { Origin::DryRun } else { Origin::Socket }));
        if !self.save() {
            self.ledger = before;
            return Err(Refusal::Failed(format!(
                "nothing was approved: {}",
                self.journal.error.as_deref().unwrap_or_default()
            )));
        }
        tracing::info!("{caller} gave approval {id}");
        Ok(Receipt { message: format!("recorded approval {id}"), approval_id: Some(id), events })
    }

    pub(super) fn revoke(&mut self, id: &str, caller: &str, status: &NodeStatus) -> Result<Receipt, Refusal> {
        let Some(entry) = self.ledger.approvals.iter_mut().find(|entry| entry.approval.id.eq_ignore_ascii_case(id))
        else {
            let known = self.ledger.approvals.iter().map(|entry| entry.approval.id.as_str());
            let hint = nearest(id, known)
                .map_or("`defib approvals` lists them".into(), |near| format!("did you mean {near}?"));
            return Err(Refusal::BadInput(format!("there is no approval {}; {hint}", printable(id, 100))));
        };
        entry.revoke(caller);
        let id = entry.approval.id.clone();
        tracing::info!("{caller} revoked approval {id}");
        let uses_approval =
            |event: &&RecoveryEvent| event.running_attempt().is_some_and(|attempt| attempt.approval_id == id);
        let caveat = match status.events.iter().find(uses_approval) {
            Some(event) => format!("; the repair of {} stops unless it has touched the card", event.id),
            None => String::new(),
        };
        self.save_restriction(format!("revoked {id}{caveat}"))
    }

    pub(super) fn hold(&mut self, request: RequestSpec) -> Result<Receipt, Refusal> {
        check_comment(request.comment.as_ref())?;
        let message = format!("{} is {}", self.node.name, gate::describe_hold(&request));
        tracing::info!("{message}");
        self.ledger.holds.push(request);
        self.save_restriction(message)
    }

    pub(super) fn release_holds(&mut self, caller: &str, now: Timestamp) -> Result<Receipt, Refusal> {
        let mut lifted = 0;
        for hold in self.ledger.holds.iter_mut().filter(|hold| !hold.has_ended(now)) {
            hold.released_by = Some(caller.into());
            hold.expires_at = Some(now);
            lifted += 1;
        }
        if lifted > 0 {
            tracing::info!("{caller} lifted the holds");
        }
        let is_hold = |file: &&RecoveryRequest| {
            file.spec.action == RequestAction::Hold && file.spec.applies(&self.node.name, now)
        };
        let file_holds = self.config.documents.requests.iter().filter(is_hold);
        let in_files = listed(file_holds.filter_map(|file| file.metadata.name.as_ref()));
        if !in_files.is_empty() {
            return Err(Refusal::Failed(format!(
                "lifted {lifted} holds given by command, but still on hold: remove {in_files} from the config folder, and reload"
            )));
        }
        if lifted == 0 {
            Ok(receipt("there was no hold".into()))
        } else {
            Ok(receipt(format!("{} is no longer on hold", self.node.name)))
        }
    }

    /// Saves the ledger after a command that stops work, such as a hold or a revocation. The command stays in effect
    /// even if the save fails, as on a full disk, but then only until the agent restarts.
    pub(super) fn save_restriction(&mut self, message: String) -> Result<Receipt, Refusal> {
        if self.save() {
            return Ok(receipt(message));
        }
        Err(Refusal::Failed(format!(
            "{message}, but only until the agent restarts: {}",
            self.journal.error.as_deref().unwrap_or_default()
        )))
    }

    /// Passes a request on to the agent. Returns the name under which its result will appear.
    pub(super) fn order(&mut self, request: RequestSpec, status: &NodeStatus) -> Result<String, Refusal> {
        check_comment(request.comment.as_ref())?;
        if request.action == RequestAction::Fault
            && request.reason.as_ref().is_none_or(|reason| reason.trim().is_empty())
        {
            return Err(Refusal::BadInput("say what is wrong with the card, with --reason".into()));
        }
        if let Some(address) = request.device
            && status.devices.iter().all(|device| device.address != address)
        {
            return Err(Refusal::no_such_device(address));
        }
        if let Some(id) = &request.event_id
            && status.event(id).is_none()
        {
            return Err(Refusal::no_such_event(id));
        }
        let name = format!("socket#{:016x}", fastrand::u64(..));
        self.pending.push(Order { name: name.clone(), request });
        Ok(name)
    }
}
