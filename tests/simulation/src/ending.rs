//! What must be so once the trouble has stopped: every event has finished, or names a person's part in it.

use std::time::Duration;

use defib_agent::simulator::Machine;
use defib_common::resources::*;
use serde_json::{Value, json};

use crate::{
    CARDS, Fleet,
    fleet::Host,
    rules::{is_fenced, is_handed_over, items, text},
    world::State,
};

const LOOK: Duration = Duration::from_secs(10);
/// Several times what a queue of every node's repairs takes, with each running into its deadlines.
const LIMIT: Duration = Duration::from_secs(900);

/// Waits until all is as it should be, and nothing is being written.
pub async fn settle(fleet: &Fleet) {
    let (world, began) = (&fleet.world, fleet.world.elapsed());
    loop {
        let version = world.state().store.version;
        tokio::time::sleep(LOOK).await;
        let mut state = world.state();
        let is_quiet = state.store.version == version;
        let verdict = if is_quiet { judge(&state) } else { Err("the API server is still being written to".into()) };
        match verdict {
            Ok(()) => return,
            Err(what) if world.elapsed() > began + limit(&state) => {
                return world.violate(&mut state, format!("at the end, {what}"));
            }
            Err(_) => {}
        }
    }
}

/// An update gives a node that it has flashed half an hour to read its cards again, and only then fails it.
fn limit(state: &State) -> Duration {
    let updates = state.store.list("gpufirmwareupdates");
    let awaits_reading = updates
        .iter()
        .any(|update| update.value["status"]["silentSince"].as_object().is_some_and(|nodes| !nodes.is_empty()));
    if awaits_reading { LIMIT + Duration::from_secs(1800) } else { LIMIT }
}

fn judge(state: &State) -> Result<(), String> {
    let ledger = state.store.get("configmaps", "defib-ledger").ok();
    if let Some(slots) =
        ledger.as_ref().and_then(|ledger| ledger.value["data"].as_object()).filter(|slots| !slots.is_empty())
    {
        return Err(format!("slots are still taken: {:?}", slots.keys().collect::<Vec<_>>()));
    }
    for update in
        ["gpufirmwareupdates", "driverupgrades", "dpusets"].into_iter().flat_map(|kind| state.store.list(kind))
    {
        let status = &update.value["status"];
        let is_stranded = ["no node can be updated", "every node is left out"]
            .iter()
            .any(|words| text(&status["message"]).starts_with(words));
        if !is_stranded && status["held"] != true && !["completed", "error"].iter().any(|end| status["state"] == *end) {
            return Err(format!("an update is {}: {}", status["state"], status["message"]));
        }
    }
    let nodes = state.hosts.iter().filter(|(_, host)| !host.is_gone);
    nodes.map(|(name, _)| name).try_for_each(|node| judge_node(state, node).map_err(|what| format!("on {node} {what}")))
}

fn judge_node(state: &State, name: &str) -> Result<(), String> {
    let recovery = state.store.get("noderecoveries", name).map_err(|_| "there is no NodeRecovery")?;
    let status: NodeStatus =
        serde_json::from_value(recovery.value["status"].clone()).map_err(|_| "there is no status")?;
    let is_standing =
        state.store.get("recoveryapprovals", "always").is_ok_and(|found| found.value["spec"]["revoked"] != true);
    for event in status.open_events() {
        use StateReason::*;
        let is_a_persons = match event.state_reason {
            NeedsApproval => !(is_standing && event.wanted_type().is_some_and(RecoveryType::is_reset)),
            NeedsEventApproval
            | NeedsInspection
            | NeedsReplacement
            | EscalationNeedsApproval
            | Refused
            | JournalDamaged => true,
            reason => event.state == EventState::Failed && reason != Overdue && event.attempt_to_retry().is_none(),
        };
        if !is_a_persons || event.state_message.is_empty() {
            return Err(format!("{} is {} ({}): {}", event.id, event.state, event.state_reason, event.state_message));
        }
    }
    let host = &state.hosts[name];
    host.simulator.inspect(|machine| judge_hardware(machine, &status, host))?;
    judge_marks(&state.store.get("nodes", name).unwrap().value, &status)
}

fn judge_hardware(machine: &Machine, status: &NodeStatus, host: &Host) -> Result<(), String> {
    let Host { has_failed_a_write, was_damaged, ref dismissed, .. } = *host;
    if machine.slots.iter().any(|slot| !slot.enabled) && !has_failed_a_write {
        return Err("a slot is off".into());
    }
    if machine.services.values().any(|service| !service.running) && !has_failed_a_write && !was_damaged {
        return Err("a service is still stopped".into());
    }
    if machine.parts.dimm_errors > 0
        && !host.has_dismissed_part
        && status.open_events().all(|event| event.part.is_none())
    {
        return Err("a DIMM has failed, and has no event".into());
    }
    for card in CARDS {
        let function = &machine.functions[&card];
        let has_event =
            status.open_events().any(|event| event.part.is_none() && event.device.is_none_or(|own| own == card));
        let is_known = has_event || dismissed.contains(&card);
        if (function.fault.is_some() || function.driver.is_none() || function.slow_faults.is_hot) && !is_known {
            return Err(format!("{card} does not work, and has no event"));
        }
        if function.listed
            && function.driver.is_none()
            && function.fault.is_none()
            && !function.unconfigured
            && !has_failed_a_write
            && !host.has_had_bad_driver
        {
            return Err(format!("{card} was left without its driver"));
        }
    }
    Ok(())
}

fn judge_marks(node: &Value, status: &NodeStatus) -> Result<(), String> {
    let (metadata, spec) = (&node["metadata"], &node["spec"]);
    let is_due = status.open_events().any(|event| event.reason.is_fault() || event.unproven);
    let is_theirs = metadata["annotations"]["cordoned"] == "yes";
    let taints: Vec<_> = items(&spec["taints"]).map(|taint| &taint["key"]).collect();
    if is_theirs != (spec["unschedulable"] == true)
        || !taints.contains(&&json!("theirs"))
        || metadata["labels"]["monitor"] != "on"
    {
        Err(format!("someone else's marks were changed: {node}"))
    } else if is_handed_over(node) {
        Err("it still asks for its replacement".into())
    } else if is_due && !is_fenced(node) {
        Err("a faulty node is not fenced".into())
    } else if !is_due
        && (taints.len() > 1
            || metadata["labels"].as_object().unwrap().len() > 2
            || metadata["annotations"]["defib.dev/marks"].is_string())
    {
        Err(format!("marks were left behind: {node}"))
    } else {
        Ok(())
    }
}
