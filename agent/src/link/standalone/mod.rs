//! The gate for a host that stands alone: the same decisions as in a cluster, on local files, with hooks for drains.

mod callers;
mod commands;
mod config;
mod fence;
mod history_file;
mod ledger;
mod rollouts;
pub mod socket;
mod summary;

use std::{path::Path, sync::Arc, time::Duration};

use defib_common::{
    clock,
    document::Problem,
    gate::{self, FenceReason, Gate, Node, Workloads},
    resources::{
        Cause, Decision, EventId, HistoryRecord, NamedPolicy, NodeSpec, NodeStatus, Order, RecoveryEvent, RequestSpec,
        StateReason, Verdict, Work,
    },
    socket::Snapshot,
};
use jiff::{SignedDuration, Timestamp};

use self::{
    config::Config,
    fence::{AnswerSender, Fence, Wanted},
    ledger::Origin,
};
pub use self::{history_file::HistoryFile, ledger::Ledger};
use super::{EmptyFiles, Link, LinkMessage, ToleratedFiles};
use crate::{
    detect::Signatures,
    grant::GrantStore,
    hooks::{Hook, Hooks},
    journal::{Journal, Opened},
};

/// The gate that runs inside a standalone agent, on the agent's own thread.
pub struct LocalGate {
    node: Node,
    dry_run: bool,
    config: Config,
    ledger: Ledger,
    /// The file that the ledger is saved to.
    journal: Journal<Ledger>,
    /// The ledger was damaged, and the one-shot approvals have yet to be revoked because of that.
    is_damaged: bool,
    /// Requests from the socket whose callers wait for an answer.
    pending: Vec<Order>,
    callers: Vec<callers::Caller>,
    /// What the agent was last told.
    spec: NodeSpec,
    is_stopping: bool,
    /// A rollout has moved on since the last decisions, so new ones are due at once.
    has_rollout_advanced: bool,
    fence: Fence,
    history: HistoryFile,
    /// Why the history was not written, the last time that it was tried.
    history_error: Option<String>,
}

/// This host as a node, with the labels that a kubelet would give it, so that a cluster's selectors mean the same here.
pub fn this_node(node_name: &str, uid: String) -> Node {
    let architecture = match std::env::consts::ARCH {
        "x86_64" => "amd64",
        "aarch64" => "arm64",
        other => other,
    };
    let labels = [("hostname", node_name), ("os", "linux"), ("arch", architecture)];
    let labels = labels.into_iter().map(|(key, value)| (format!("kubernetes.io/{key}"), value.into())).collect();
    Node { name: node_name.into(), labels, uid }
}

impl LocalGate {
    pub fn new(
        node_name: &str,
        dry_run: bool,
        opened: Opened<Ledger>,
        history: HistoryFile,
        answer_sender: AnswerSender,
    ) -> Self {
        let Opened { journal, state: mut ledger, damage } = opened;
        if ledger.uid.is_empty() {
            ledger.uid = format!("{:032x}", fastrand::u128(..));
        }
        if !dry_run {
            for entry in ledger.approvals.iter_mut().filter(|entry| entry.origin == Origin::DryRun) {
                entry.revoke("defib, when the dry run ended");
            }
        }
        Self {
            node: this_node(node_name, ledger.uid.clone()),
            dry_run,
            config: Config::default(),
            ledger,
            journal,
            is_damaged: damage.is_some(),
            pending: Vec::new(),
            callers: Vec::new(),
            spec: NodeSpec::default(),
            is_stopping: false,
            has_rollout_advanced: false,
            fence: Fence::new(answer_sender),
            history,
            history_error: None,
        }
    }

    /// A config file that was empty when the agent started, and that it runs without. The file may have held a plan or
    /// a hold.
    fn empty_config_file(&self) -> Option<&Problem> {
        self.config.documents.empty_files.first()
    }

    /// Why nothing may start, whatever is approved.
    fn closed_cause(&self) -> Option<Cause> {
        let why = match self.empty_config_file() {
            Some(file) => format!("nothing starts while {file}"),
            None if clock::has_unconfirmed_step() => "the clock has stepped, and nothing starts for a minute".into(),
            None => return None,
        };
        Some(StateReason::OnHold.because(why))
    }

    /// Every request that the gate has: those in the config folder, the holds given over the socket that have not
    /// ended, and the socket's requests that await an answer.
    fn orders(&self, now: Timestamp) -> Vec<Order> {
        let from_files = self.config.documents.requests.iter().map(|request| {
            // The order's name includes a fingerprint of the request, so that a file that is reused for another request
            // is carried out again.
            let content = serde_json::json!(RequestSpec { comment: None, ..request.spec.clone() });
            let suffix = defib_common::text::fingerprint(&content.to_string(), 4);
            Order {
                name: format!("{}#{suffix}", request.metadata.name.as_deref().unwrap_or_default()),
                request: request.spec.clone(),
            }
        });
        let holds = self.ledger.holds.iter().filter(|hold| !hold.has_ended(now));
        let holds = holds.map(|hold| Order { name: "hold".into(), request: hold.clone() });
        from_files.chain(holds).chain(self.pending.iter().cloned()).collect()
    }

    fn gate<'a>(&'a self, approvals: &'a [gate::Approval], orders: &'a [Order], now: Timestamp) -> Gate<'a> {
        let can_drain = self.dry_run || self.config.hooks.has(Hook::Drain);
        Gate {
            node: &self.node,
            plans: &self.config.documents.plans,
            approvals,
            orders,
            updates: &self.spec.updates,
            assignments: &self.spec.assignments,
            undrainable: if can_drain { None } else { Some("there is no drain hook to take the work off this host") },
            dry_run: self.dry_run,
            closed: self.closed_cause(),
            plans_over_max_faulty: &[],
            is_quarantined: false,
            workloads: Workloads::KnownToDrainHook,
            working_since: None,
            now,
        }
    }

    /// Runs the hooks that the last decisions call for.
    fn enforce(&mut self, status: &NodeStatus, now: Timestamp, clock: Duration) {
        if self.dry_run || self.is_stopping {
            return;
        }
        let gate = self.gate(&[], &[], now);
        let fenced = gate.fence_reasons(status, &self.spec.decisions);
        let drained = fenced.iter().find_map(|reason| drain_for(&gate, reason));
        let quarantined = fenced.iter().filter(|reason| reason.is_quarantine).map(|reason| reason.event).collect();

        let marks = &mut self.ledger.marks;
        for event in &status.events {
            let is_fenced = fenced.iter().any(|reason| reason.event.id == event.id);
            let needs_new_mark = match marks.get(&event.id) {
                // Rewriting the mark for every step of a repair would double the writes.
                Some(marked) => marked.state != event.state || marked.state_reason != event.state_reason,
                None => is_fenced,
            };
            if needs_new_mark {
                marks.insert(event.id.clone(), event.clone());
            }
        }
        let may_release = fenced.is_empty() && self.config.documents.empty_files.is_empty();
        let hooks = &self.config.hooks;
        marks.retain(|id, _| {
            let is_released = may_release && self.fence.is_released(hooks, id);
            // The mark of an event that has gone is needed only to run the release hook.
            let is_needed = hooks.has(Hook::Release) || status.event(id).is_some();
            !is_released && is_needed
        });
        // A quarantine goes ahead even if the save fails: keeping work off a dead card matters more than being able to
        // undo that later.
        self.journal.save(&self.ledger);
        let released = if may_release { self.ledger.marks.values().collect() } else { Vec::new() };
        self.fence.run_due_hooks(hooks, &Wanted { quarantined, drained, released }, clock);
    }

    /// Saves the ledger, and returns whether it is on disk.
    fn save(&mut self) -> bool {
        self.journal.save(&self.ledger)
    }
}

/// The drain that the event calls for now, with the work that it is for and the time that it has left.
fn drain_for<'a>(gate: &Gate<'_>, reason: &FenceReason<'a>) -> Option<(&'a RecoveryEvent, &'a Work, Duration)> {
    let decision = reason.work.filter(|decision| matches!(decision.verdict, Verdict::Drain | Verdict::Grant))?;
    let work = decision.work.as_ref()?;
    let settings = gate.drain_settings(reason.event, work.r#type);
    if !settings.enable {
        return None;
    }
    let mut left = gate.drain_time_left(&settings, decision.drain_started_at?);
    // A hook that waits for the host to be idle is run again when its time to evict has come.
    if decision.cause.reason == StateReason::AwaitingIdle {
        left -= SignedDuration::from_secs(settings.timeout_seconds.into());
    }
    Some((reason.event, work, Duration::try_from(left).unwrap_or_default()))
}

impl Link for LocalGate {
    fn configure(
        &mut self,
        folder: &Path,
        empty_files: EmptyFiles,
        status: &NodeStatus,
        now: Timestamp,
    ) -> Result<ToleratedFiles, Vec<Problem>> {
        let mut config = Config::load(folder)?;
        let documents = &mut config.documents;
        if documents.empty_files.is_empty() {
            self.adopt_rollouts(documents, folder)?;
            self.ledger.adopt(documents);
        } else if empty_files == EmptyFiles::Refuse {
            return Err(config.documents.empty_files);
        } else {
            self.ledger.supply_lost_plans(&mut documents.plans);
        }
        self.config = config;
        if self.dry_run {
            self.config.hooks = Hooks::default();
        }
        self.ledger.refresh(status, &self.node, now);
        Ok(self.config.documents.empty_files.clone())
    }

    fn store_history(&mut self, records: &[HistoryRecord]) -> Vec<String> {
        if records.is_empty() {
            return Vec::new();
        }
        let error = self.history.append(records).err();
        self.history_error = error.map(|error| format!("cannot write {}: {error}", self.history.path().display()));
        if self.history_error.is_some() { Vec::new() } else { records.iter().map(|record| record.id.clone()).collect() }
    }

    fn has_whole_config(&self) -> bool {
        self.empty_config_file().is_none()
    }

    fn hooks(&self) -> &Hooks {
        &self.config.hooks
    }

    fn loaded_signatures(&self) -> Option<Arc<Signatures>> {
        self.config.signatures.clone()
    }

    fn policies(&self) -> Vec<NamedPolicy> {
        gate::policies(&self.config.documents.plans, &self.node)
    }

    fn decide(&mut self, status: &NodeStatus, now: Timestamp) -> NodeSpec {
        self.ledger.refresh(status, &self.node, now);
        if self.has_whole_config() {
            let (updates, assignments) = self.advance_rollouts(status, now);
            self.spec.updates = updates;
            self.spec.assignments = assignments;
        }
        if self.is_damaged {
            self.ledger.revoke_one_shots(status, &self.node, now);
            // While a config file is empty, some approvals may be unread, and those must be revoked too.
            self.is_damaged = self.empty_config_file().is_some();
        }
        let approvals = self.ledger.in_force();
        let orders = self.orders(now);
        let gate = self.gate(&approvals, &orders, now);
        let progress = |id: &EventId, work: &Work| {
            let needs_drain = status.event(id).is_some_and(|event| gate.drain_settings(event, work.r#type).enable);
            if needs_drain {
                self.fence.drain_progress(&self.config.hooks, id, work)
            } else {
                gate::DrainProgress::Done
            }
        };
        let mut decisions = gate.decide(status, &self.spec.decisions, progress);
        // No work starts while the ledger cannot be saved. A crash could otherwise lose when an approval was first
        // seen, or that a release is owed.
        if !self.save() {
            let cause = StateReason::JournalUnwritable.because(self.journal.error.clone().unwrap_or_default());
            for decision in decisions.iter_mut().filter(|decision| decision.work.is_some()) {
                decision.verdict = Verdict::Block;
                decision.cause = cause.clone();
                decision.drain_started_at = None;
                decision.claim_by = None;
            }
        }
        self.spec = self.gate(&[], &[], now).spec(orders, decisions);
        self.spec.clone()
    }

    /// Also runs the quarantine, drain and release hooks that are due, and advances the rollouts.
    fn report(&mut self, status: NodeStatus, now: Timestamp, clock: Duration) -> Snapshot {
        self.ledger.refresh(&status, &self.node, now);
        self.enforce(&status, now, clock);
        if self.has_whole_config() {
            let (updates, assignments) = self.advance_rollouts(&status, now);
            self.has_rollout_advanced = updates != self.spec.updates || assignments != self.spec.assignments;
        }
        self.snapshot(status, now)
    }

    fn idle_time(&self, clock: Duration) -> Duration {
        let until_next_hook = self.fence.next_due(clock).map_or(Duration::MAX, |due| due - clock);
        if self.has_rollout_advanced {
            Duration::ZERO
        } else if self.spec.decisions.is_empty() && !self.has_rollout_to_poll() {
            until_next_hook
        } else {
            until_next_hook.min(Duration::from_secs(1))
        }
    }

    fn wind_down(&mut self) -> bool {
        self.is_stopping = true;
        self.fence.cancel_running_hooks()
    }

    fn receive(&mut self, message: LinkMessage, status: &dyn Fn() -> NodeStatus, now: Timestamp, clock: Duration) {
        match message {
            LinkMessage::HookAnswered(hook, answer) => self.fence.receive(hook, answer, clock),
            LinkMessage::Command(request) => self.admit(*request, &status(), now),
            LinkMessage::ClusterChanged => {}
        }
    }

    fn answer_commands(&mut self, status: &NodeStatus) {
        self.answer_callers(status);
    }
}

impl GrantStore for LocalGate {
    /// The gate and the agent share a thread, so nothing can come between this comparison and the claim.
    fn compare_and_claim(&mut self, decision: &Decision, _: &NodeStatus) -> Result<(), String> {
        if self.spec.decisions.contains(decision) { Ok(()) } else { Err("the decision has changed".into()) }
    }
}
