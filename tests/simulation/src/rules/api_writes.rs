//! What may be written to the API server, and by whom.

use std::time::Duration;

use defib_common::resources::DrainWhen;
use serde_json::Value;

use super::{AttemptKey, FORGED_EVENT, is_fenced, is_handed_over, items, judge_isolation, running, text};
use crate::{
    api::Object,
    dpu_cluster,
    world::{State, World},
};

/// A pass ends within a minute, and its last request may be as long again on its way.
const LONGEST_PASS: Duration = Duration::from_secs(90);

pub fn judge_api_write(
    world: &World,
    state: &mut State,
    caller: &str,
    kind: &str,
    old: Option<&Value>,
    written: &Object,
) {
    let new = &written.value;
    let (name, old) = (text(&new["metadata"]["name"]), old.unwrap_or(&Value::Null));
    let is_agent = state.hosts.contains_key(caller);
    let verdict = match kind {
        dpu_cluster::SECRETS => Ok(()),
        _ if dpu_cluster::gives_token_away(state, written) => Err("least power: it has a bootstrap token".into()),
        "noderecoveries" if caller == name && (old.is_null() || old["spec"] == new["spec"]) => {
            judge_loss(state, &name, old, new).and_then(|()| judge_status(state, &name, new))
        }
        "devicehistories" if is_agent => {
            let others = |object: &Value| {
                let mut nodes = object["spec"]["nodes"].as_object().cloned().unwrap_or_default();
                nodes.remove(caller);
                nodes
            };
            if others(old) == others(new) { Ok(()) } else { Err("an agent changed another node's records".into()) }
        }
        _ if is_agent => Err("least power: an agent wrote to more than its own status".into()),
        "noderecoveries" => judge_grants(world, state, old, new),
        "nodes" if is_handed_over(new) && !is_handed_over(old) => judge_handover(world, state, &name),
        "nodes" if is_handed_over(new) && is_fenced(old) && !is_fenced(new) => {
            Err("a node that is handed over was opened".into())
        }
        "nodes"
            if state.record.is_in_hand(&name)
                && new["metadata"]["annotations"]["karpenter.sh/do-not-disrupt"] != "true"
                && is_fenced(new) =>
        {
            Err("an autoscaler may delete a node under repair".into())
        }
        "nodes" if !is_fenced(new) && state.record.is_in_hand(&name) => {
            Err("a fence was lifted during a repair".into())
        }
        "recoveryapprovals" if items(&new["status"]["uses"]).any(|used| used["eventId"] == FORGED_EVENT) => {
            Err("the audit trail has an attempt that was never granted".into())
        }
        "devicetaintrules" => {
            state.count("devices tainted");
            Ok(())
        }
        "nodes" | "configmaps" | "dpus" => Ok(()),
        _ if old["spec"] != new["spec"] => Err("the reconciler wrote to a person's spec".into()),
        _ => Ok(()),
    };
    verdict.unwrap_or_else(|what| world.violate(state, format!("{caller} wrote {kind} {name}: {what}")));
}

/// An agent that has lost the journal of a repair which the cluster still shows must say so, and thereby keep its node
/// closed.
fn judge_loss(state: &mut State, node: &str, old: &Value, new: &Value) -> Result<(), String> {
    let has_attempt = |object: &Value, key: &AttemptKey| {
        items(&object["status"]["events"]).filter_map(running).any(|own| own == *key)
    };
    // A write of the last agent's may still have been on its way.
    let Some(key) = state.record.lost.get(node).filter(|key| !has_attempt(new, key)).cloned() else { return Ok(()) };
    state.record.lost.remove(node);
    let has_ended = items(&new["status"]["events"]).any(|event| event["id"] == *key.0);
    if has_ended || !has_attempt(old, &key) {
        return Ok(());
    }
    state.count("repairs whose state folder was lost");
    if items(&new["status"]["events"]).any(|event| event["reason"] == "journal-damaged") {
        Ok(())
    } else {
        Err(format!("journal first: the repair of {} is forgotten in silence", key.0))
    }
}

fn judge_status(state: &mut State, node: &str, object: &Value) -> Result<(), String> {
    let (status, record) = (&object["status"], &mut state.record);
    let attempts: Vec<_> = items(&status["events"]).filter_map(running).collect();
    for key in &attempts {
        let is_its = |decision: &Value| {
            let work = &decision["work"];
            (decision["eventId"] == key.0 && decision["verdict"] == "grant" && work["attempt"] == key.1)
                && (work["uid"] == object["metadata"]["uid"] && work["bootId"] == status["bootId"])
        };
        if items(&object["spec"]["decisions"]).any(is_its) {
            record.claims.entry(key.clone()).or_default();
        }
    }
    record.in_hand.retain(|holder, key| holder != node || status.is_null() || attempts.contains(key));
    let is_ordered = |event: &Value| ["requested", "reported", "firmware-update"].contains(&&*text(&event["reason"]));
    for event in items(&status["events"]).filter(|event| !is_ordered(event)) {
        let Ok(card) = text(&event["gpuBDF"]).parse() else { continue };
        if !state.hosts[node].injected_at.contains_key(&card)
            && !state.hosts[node].has_had_bad_driver
            && !state.hosts[node].has_had_fault_of_all_cards
            && !record.touched.contains(&(node.into(), card))
        {
            return Err(format!("no loops: {card} has an event, and never had a fault"));
        }
    }
    if attempts.len() > 1 { Err("two repairs run on one node".into()) } else { Ok(()) }
}

/// A node is given away only under an approval that names that step, and as a repair is made: fenced, drained, and
/// within the budgets.
fn judge_handover(world: &World, state: &mut State, node: &str) -> Result<(), String> {
    state.count("nodes handed over");
    if state.store.floor > 0 {
        // A cluster that was rolled back has forgotten what it drained and granted.
        return Ok(());
    }
    let attempt = claimed_replacement(world, state, node).ok_or("it has no such attempt")?;
    let terms = match state.store.get("recoveryapprovals", &text(&attempt["approvalId"])) {
        Ok(approval) => approval.value["spec"].to_string(),
        Err(_) => serde_json::json!(state.record.plan.approvals).to_string(),
    };
    if !terms.contains("replace-node") {
        return Err(format!("its approval does not name replace-node: {terms}"));
    }
    judge_isolation(state, node, None)
}

/// The node's latest attempt to be replaced, unless that was an earlier Node's of the same name. The attempt may have
/// left the status while the reconciler's write was on its way.
fn claimed_replacement(world: &World, state: &State, node: &str) -> Option<Value> {
    let (mut latest, mut of_earlier_node) = (None, None);
    for change in state.store.history.iter().filter(|change| change.object.value["metadata"]["name"] == node) {
        if change.kind == "nodes" && change.verb == "ADDED" {
            of_earlier_node = latest.take().map(|(attempt, _): (&Value, _)| &attempt["startedAt"]);
        } else if change.kind == "noderecoveries" {
            let attempts = items(&change.object.value["status"]["events"]).flat_map(|event| items(&event["attempts"]));
            match attempts.filter(|attempt| attempt["type"] == "replace-node").last() {
                Some(attempt) => latest = Some((attempt, None)),
                None => latest = latest.map(|(attempt, gone_at)| (attempt, gone_at.or(Some(change.time)))),
            }
        }
    }
    let (attempt, gone_at) = latest?;
    let is_recent = gone_at.is_none_or(|time| world.elapsed() < time + LONGEST_PASS);
    (is_recent && of_earlier_node != Some(&attempt["startedAt"])).then(|| attempt.clone())
}

/// Under `when: idle`, a job is evicted only once its node has waited for as long as the plan says.
pub fn before_job_is_evicted(world: &World, state: &mut State, node: &str) {
    state.count("jobs evicted");
    let drain = &state.record.plan.policy.drain;
    if drain.when != DrainWhen::Idle || state.record.has_lost_plan {
        return;
    }
    let limit = drain.idle_timeout_seconds.unwrap_or(u32::MAX);
    // The eviction may have been on its way while the decision was replaced.
    let decisions = state.store.past_decisions(node);
    let mut starts = decisions.filter_map(|decision| text(&decision["idleWaitStartedAt"]).parse().ok());
    let has_waited =
        starts.any(|start| (world.now() + world.time_repeated()).duration_since(start).as_secs() >= limit.into());
    drop(starts);
    if !has_waited {
        world.violate(state, format!("a job on {node} was evicted before its time was up"));
    }
}

fn judge_grants(world: &World, state: &State, old: &Value, new: &Value) -> Result<(), String> {
    let grants = |object: &Value| {
        let granted = items(&object["spec"]["decisions"]).filter(|decision| decision["verdict"] == "grant");
        granted.filter_map(|decision| decision.get("work").cloned()).collect::<Vec<_>>()
    };
    for work in grants(new).into_iter().filter(|work| !grants(old).contains(work)) {
        let bars = state.record.revoked.get(&text(&work["approvalId"])).into_iter().chain(&state.record.held_since);
        if bars.into_iter().any(|&since| world.elapsed() > since + LONGEST_PASS) {
            return Err("it grants work that was revoked or put on hold long ago".into());
        }
    }
    Ok(())
}
