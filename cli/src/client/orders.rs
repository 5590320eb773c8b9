//! In a cluster, a command is a resource that is created in the caller's name.

use std::time::{Duration, Instant};

use defib_common::{
    attention, clock,
    cluster::CREATOR,
    gate::{self, Approval, ApprovalState},
    resources::{
        ApprovalSpec, ApprovalTerms, NamedPolicy, NodeRecovery, NodeStatus, RecoveryApproval, RecoveryEvent,
        RecoveryRequest, RequestAction, RequestSpec,
    },
    socket::{Coverage, Receipt, Refusal},
    text::{listed, printable, random_name},
};
use k8s_openapi::api::{authentication::v1::SelfSubjectReview, core::v1::Node};
use kube::{
    ResourceExt,
    api::{Patch, PatchParams, PostParams},
};
use serde_json::json;

use super::{Cluster, cluster::POLL, drain_preview};
use crate::failure::{Failure, Result, warn};

/// How long to wait for a new approval to be taken up. A change of the reconciler's leader takes 15 s.
const UPTAKE_LIMIT: Duration = Duration::from_secs(30);
/// A request expires after this long, so that one which no agent has received cannot surprise anyone later.
const REQUEST_LIFE: Duration = Duration::from_secs(60);
/// A `replaced` or `rma` request lives longer, since it is answered only after the card has been checked or read.
const CHECK_LIFE: Duration = Duration::from_secs(3600);

/// How long to wait for a reconciler or an agent that is known to be away, in case it is just coming back.
const SILENT_LIMIT: Duration = Duration::from_secs(10);
/// How long to wait for an answer before saying what is waited for.
const QUIET_WAIT: Duration = Duration::from_secs(5);

fn silence_of(recovery: &NodeRecovery) -> Option<String> {
    let silence = attention::silence(recovery, clock::now())?;
    Some(printable(&format!("{}: {}", recovery.name_any(), silence.message), 2000))
}

fn receipt(message: String) -> Receipt {
    Receipt { message, ..Receipt::default() }
}

/// Calls `check` until it returns something. Returns `None` if it has not done so within `limit`.
pub fn poll<T>(limit: Duration, mut check: impl FnMut() -> Result<Option<T>>) -> Result<Option<T>> {
    let started = Instant::now();
    loop {
        match check()? {
            None if started.elapsed() < limit => std::thread::sleep(POLL / 2),
            found => return Ok(found),
        }
    }
}

/// The annotation that names the nodes whose agents are in a dry run now, or `*` for all. The approval never allows a
/// real repair there.
/// Absent if the approval reaches no such node.
fn dry_run_annotation(
    approval: &Approval,
    nodes: &[(gate::Node, &NodeStatus, &[NamedPolicy])],
    covered: &[Coverage],
) -> Option<String> {
    let is_covered = |node: &gate::Node| covered.iter().any(|event| event.node_name == node.name);
    let selected = nodes
        .iter()
        .filter(|(node, ..)| if approval.spec.terms.persistent { approval.selects(node) } else { is_covered(node) });
    let (in_dry_run, real): (Vec<_>, Vec<_>) =
        selected.partition(|(_, status, _)| status.summary.as_ref().is_some_and(|summary| summary.dry_run));
    if in_dry_run.is_empty() {
        None
    } else if real.is_empty() && approval.spec.terms.persistent {
        Some(Approval::ALL_NODES.into())
    } else {
        Some(in_dry_run.iter().map(|(node, ..)| node.name.as_str()).collect::<Vec<_>>().join(","))
    }
}

impl Cluster {
    /// The user's name as the API server knows it, which is what the admission policy compares with.
    fn caller(&self) -> Result<Option<String>> {
        let review = self.wait(self.api().create(&PostParams::default(), &SelfSubjectReview::default()))?;
        Ok(review.status.and_then(|status| status.user_info?.username))
    }

    pub(super) fn approve(&self, terms: ApprovalTerms, dry_run: bool) -> Result<Receipt> {
        let recoveries = self.recoveries()?;
        let id = random_name("apr", fastrand::u64(..));
        let needs_labels = terms.selector.as_ref().is_some_and(|selector| !selector.node_selector.is_empty());
        let labelled = if needs_labels { self.list::<Node>()? } else { Vec::new() };
        let node = |name: String| {
            let labels = labelled.iter().find(|node| node.name_any() == name).map(|node| node.labels().clone());
            gate::Node { name, labels: labels.unwrap_or_default(), uid: String::new() }
        };
        let nodes = recoveries.iter().filter_map(|recovery| {
            Some((node(recovery.name_any()), recovery.status.as_ref()?, &recovery.spec.policies[..]))
        });
        let nodes: Vec<_> = nodes.collect();
        let mut approval =
            Approval::new(id.clone(), ApprovalSpec { terms, approved_by: self.caller()?, revoked_by: None });
        gate::record_first_seen(
            &mut approval,
            nodes.iter().flat_map(|(_, status, _)| status.open_events()),
            clock::now(),
        );
        let mut events = gate::preview(&approval, &nodes)?;

        let mut resource = RecoveryApproval::new(&id, approval.spec.clone());
        resource.labels_mut().insert(CREATOR.0.into(), CREATOR.1.into());
        let dry_run_annotation = dry_run_annotation(&approval, &nodes, &events);
        if let Some(names) = &dry_run_annotation {
            resource.annotations_mut().insert(Approval::DRY_RUN_ANNOTATION.into(), names.clone());
        }
        if dry_run {
            for covered in &mut events {
                if let Some(recovery) = recoveries.iter().find(|recovery| recovery.name_any() == covered.node_name) {
                    covered.notes.extend(drain_preview::notes(self, recovery, covered)?);
                }
            }
            return Ok(Receipt { message: "dry run: nothing was approved".into(), approval_id: None, events });
        }
        // Revoke the approvals that `defib approve` gave for this event before. If one stayed, revoking the new
        // approval would bring it back into force.
        if let Some(target) = &approval.spec.terms.event_id {
            let is_superseded = |other: &RecoveryApproval| {
                let state = other.status.as_ref().and_then(|status| status.state.as_ref());
                other.spec.terms.event_id.as_ref() == Some(target)
                    && other.labels().get(CREATOR.0).is_some_and(|creator| creator == CREATOR.1)
                    && state.is_none_or(|state| *state == ApprovalState::Active.to_string())
            };
            for earlier in self.list()?.into_iter().filter(is_superseded) {
                self.revoke(&earlier.name_any())?;
            }
        }
        self.wait(self.api().create(&PostParams::default(), &resource))?;
        let mut covered_nodes =
            recoveries.iter().filter(|recovery| events.iter().any(|event| event.node_name == recovery.name_any()));
        let limit = match self.missing_leader().or_else(|| covered_nodes.find_map(silence_of)) {
            Some(why) => {
                warn(&why);
                SILENT_LIMIT
            }
            None => UPTAKE_LIMIT,
        };
        if poll(limit, || self.is_taken_up(&id, &events).map(|taken| taken.then_some(())))?.is_none() {
            warn("the approval is recorded, but the reconciler or the node's agent has not taken it up yet");
        }
        let caveat = if dry_run_annotation.is_some() {
            "; where an agent is in a dry run now, it never allows a real repair"
        } else {
            ""
        };
        Ok(Receipt { message: format!("recorded approval {id}{caveat}"), approval_id: Some(id), events })
    }

    /// Whether the reconciler has seen the approval, and no event that it covers is still waiting for it.
    fn is_taken_up(&self, id: &str, covered: &[Coverage]) -> Result<bool> {
        if self.wait(self.api::<RecoveryApproval>().get(id))?.status.is_none() {
            return Ok(false);
        }
        let has_moved = |event: &RecoveryEvent, covered: &Coverage| {
            event.approval_id.as_deref() == Some(id)
                || !event.state.is_open()
                || event.running_attempt().is_some()
                || event.attempt_number() > covered.attempt
        };
        for covered in covered {
            let status =
                self.wait(self.api::<NodeRecovery>().get_opt(&covered.node_name))?.and_then(|recovery| recovery.status);
            if let Some(event) = status.as_ref().and_then(|status| status.event(&covered.event_id))
                && !has_moved(event, covered)
            {
                return Ok(false);
            }
        }
        Ok(true)
    }

    pub(super) fn revoke(&self, id: &str) -> Result<Receipt> {
        if let Some((plan, entry)) = id.split_once('/') {
            return Err(Failure::Failed(format!(
                "{entry} is written in plan {plan}; set `revoked: true` on it there, or remove it"
            )));
        }
        let api = self.api::<RecoveryApproval>();
        let id = id.to_lowercase();
        let Some(approval) = self.named::<RecoveryApproval>(&id)? else {
            return Err(Failure::BadInput(format!("there is no approval {id}; `defib approvals` lists them")));
        };
        if !approval.spec.terms.revoked {
            let patch = json!({ "spec": { "revoked": true, "revokedBy": self.caller()? } });
            self.wait(api.patch(&id, &PatchParams::default(), &Patch::Merge(patch)))?;
        }
        Ok(receipt(format!("revoked {id}; a repair under it stops unless it has touched the card")))
    }

    /// The one node that has the request's device or event.
    fn node_for(&self, request: &RequestSpec) -> Result<String> {
        let has_target = |status: &NodeStatus| match &request.event_id {
            Some(id) => status.event(id).is_some(),
            None => status.devices.iter().any(|device| Some(device.address) == request.device),
        };
        let recoveries = self.recoveries()?;
        let nodes: Vec<_> = recoveries
            .iter()
            .filter(|recovery| recovery.status.as_ref().is_some_and(has_target))
            .map(ResourceExt::name_any)
            .collect();
        match (&nodes[..], &request.event_id, request.device) {
            ([only], ..) => Ok(only.clone()),
            ([], Some(id), _) => Err(Refusal::no_such_event(id).into()),
            ([], _, Some(address)) => Err(Refusal::no_such_device(address).into()),
            _ => Err(Failure::BadInput(format!(
                "{} nodes have that device, such as {}; say which with --node",
                nodes.len(),
                listed(nodes.iter().take(3))
            ))),
        }
    }

    /// Why the request is unlikely to be answered. A forced dismissal needs no agent.
    fn obstacle_to(&self, request: &RequestSpec) -> Result<Option<String>> {
        let recovery = self.named::<NodeRecovery>(request.node_name.as_deref().unwrap_or_default())?;
        let silence = if request.force { None } else { recovery.as_ref().and_then(silence_of) };
        Ok(self.missing_leader().or(silence))
    }

    /// Creates a `RecoveryRequest` and waits for its answer. A hold has none, and returns at once.
    pub(super) fn request(&self, mut request: RequestSpec) -> Result<Receipt> {
        let is_hold = request.action == RequestAction::Hold;
        let is_slow = matches!(request.action, RequestAction::Replaced | RequestAction::Rma);
        let mut life = if is_slow { CHECK_LIFE } else { REQUEST_LIFE };
        request.requested_by = self.caller()?;
        request.node_name = if is_hold {
            // This fails if defib is not installed, or if `--node` names a node with no agent.
            self.recoveries()?;
            self.node.clone()
        } else if request.node_name.is_some() {
            request.node_name
        } else {
            Some(self.node_for(&request)?)
        };
        let obstacle = if is_hold { None } else { self.obstacle_to(&request)? };
        if let Some(why) = &obstacle {
            warn(why);
            life = SILENT_LIMIT;
        }
        // A forced dismissal must still reach an agent that comes back next week.
        if !is_hold && !request.force {
            request.expires_at = clock::now().checked_add(life).ok();
        }
        let api = self.api::<RecoveryRequest>();
        let name = random_name(request.action.into(), fastrand::u64(..));
        let mut resource = RecoveryRequest::new(&name, request.clone());
        resource.labels_mut().insert(CREATOR.0.into(), CREATOR.1.into());
        self.wait(api.create(&PostParams::default(), &resource))?;
        if is_hold {
            return Ok(receipt(format!(
                "{} is {}",
                request.node_name.as_deref().unwrap_or("every node"),
                gate::describe_hold(&request)
            )));
        }
        let started = Instant::now();
        let mut has_said_why = obstacle.is_some() || is_slow;
        let answered = poll(life + POLL * 10, || {
            let resource = self.wait(api.get(&name))?;
            if !has_said_why && !resource.is_answered() && started.elapsed() > QUIET_WAIT {
                has_said_why = true;
                let why = resource.status.as_ref().map_or("waiting for the reconciler", |status| &status.message);
                warn(&printable(&format!("{why}, for up to {} s", life.as_secs()), 2000));
            }
            Ok(Some(resource).filter(RecoveryRequest::is_answered))
        })?;
        let no_answer = || Failure::Failed(format!("request {name} got no answer; is the reconciler running?"));
        let status = answered.and_then(|resource| resource.status).ok_or_else(no_answer)?;
        if status.state != "done" {
            return Err(Failure::Failed(status.message));
        }
        let node_name = request.node_name.as_deref().unwrap_or_default();
        let node_status = self.wait(self.api::<NodeRecovery>().get(node_name))?.status.unwrap_or_default();
        Ok(Receipt {
            events: status.event_id.iter().filter_map(|id| node_status.event(id)).map(Coverage::of).collect(),
            ..receipt(status.message)
        })
    }

    /// With `--node`, releases the holds that name that node. Without it, releases the holds that cover every node.
    pub(super) fn release_holds(&self) -> Result<Receipt> {
        let in_force =
            |hold: &RecoveryRequest| hold.spec.action == RequestAction::Hold && !hold.spec.has_ended(clock::now());
        let holds = self.list::<RecoveryRequest>()?.into_iter().filter(in_force);
        let (to_release, others): (Vec<_>, Vec<_>) = holds.partition(|hold| hold.spec.node_name == self.node);
        let release = Patch::Merge(json!({ "spec": { "releasedBy": self.caller()?.unwrap_or("unknown".into()) } }));
        for hold in &to_release {
            let name = hold.name_any();
            let written = self.wait(self.api::<RecoveryRequest>().patch(&name, &PatchParams::default(), &release))?;
            if written.spec.released_by.is_none() {
                return Err(Failure::Failed(format!(
                    "{name} still holds, since the cluster's CRDs are older than this command; apply the chart's crds/"
                )));
            }
        }
        let lifted = if to_release.is_empty() {
            "there was no such hold".into()
        } else {
            format!("lifted {}", listed(to_release.iter().map(ResourceExt::name_any)))
        };
        let others = others.iter().filter(|hold| self.node.as_ref().is_none_or(|node| hold.spec.is_for(node)));
        let still_held = listed(others.map(|hold| hold.spec.node_name.as_deref().unwrap_or("every node")));
        if still_held.is_empty() {
            Ok(receipt(lifted))
        } else {
            Ok(receipt(format!("{lifted}; still on hold: {still_held}")))
        }
    }
}
