//! What must be so once the trouble has stopped: every event has finished, or names a person's part in it.

use std::time::Duration;

use defib_agent::simulator::Machine;
use defib_common::resources::*;
use serde_json::json;

use crate::{
    Fleet, dra,
    fleet::Host,
    rules::{is_fenced, is_handed_over, items, text},
    world::State,
};

const LOOK: Duration = Duration::from_secs(10);
/// Several times what a queue of every node's repairs takes, with each running into its deadlines.
const LIMIT: Duration = Duration::from_secs(900);
/// How long the reconciler has to put a Node right, once a heartbeat has corrected its cache.
const AFTER_HEARTBEAT: Duration = Duration::from_secs(30);

/// Waits until all is as it should be, and nothing is being written.
pub async fn settle(fleet: &Fleet) {
    let (world, began) = (&fleet.world, fleet.world.elapsed());
    let mut problem = "the API server is still being written to".to_owned();
    let mut longest = LIMIT;
    loop {
        let version = world.state().store.version;
        tokio::time::sleep(LOOK).await;
        let mut state = world.state();
        if state.store.version == version {
            match judge(&state) {
                Ok(()) => return,
                Err(what) => problem = what,
            }
        }
        longest = longest.max(limit(&state));
        if world.elapsed() > began + longest + world.time_repeated() {
            // A limit in safety.md: the reconciler believes a late answer until the Node is next written.
            let late_nodes = std::mem::take(&mut state.record.late_nodes);
            if late_nodes.is_empty() {
                return world.violate(&mut state, format!("at the end, {problem}"));
            }
            drop(state);
            late_nodes.iter().for_each(|node| fleet.send_heartbeat(node));
            longest += AFTER_HEARTBEAT;
        }
    }
}

fn limit(state: &State) -> Duration {
    let mut limit = LIMIT;
    let updates = state.store.list("gpufirmwareupdates");
    // An update gives a node that it has flashed half an hour to read its cards again, and only then fails it.
    if updates
        .iter()
        .any(|update| update.value["status"]["silentSince"].as_object().is_some_and(|nodes| !nodes.is_empty()))
    {
        limit += Duration::from_secs(1800);
    }
    // An agent that dies just before it asks for a reboot does not ask again. With no plan, it waits the default time.
    if state.record.has_lost_plan {
        limit += Duration::from_secs(1800);
    }
    // An agent that has yet to die may do so just as amdgpu's time for a recovery is up, which starts that time again.
    if state.hosts.values().any(|host| host.fuse.is_some()) {
        limit += Duration::from_secs(600);
    }
    limit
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
            _ if event.state == EventState::AwaitingPart => true,
            reason => event.state == EventState::Failed && reason != Overdue && event.attempt_to_retry().is_none(),
        };
        if !is_a_persons || event.state_message.is_empty() {
            return Err(format!("{} is {} ({}): {}", event.id, event.state, event.state_reason, event.state_message));
        }
    }
    let host = &state.hosts[name];
    host.simulator.inspect(|machine| judge_hardware(machine, &status, host))?;
    judge_history(state, name, &status)?;
    judge_marks(state, name, &status)
}

/// Each event that succeeded has one record, unless etcd was rolled back since.
fn judge_history(state: &State, name: &str, status: &NodeStatus) -> Result<(), String> {
    let histories = state.store.list("devicehistories");
    for event in status.events.iter().filter(|event| event.state == EventState::Succeeded) {
        let records = histories.iter().flat_map(|history| items(&history.value["spec"]["nodes"][name]));
        let count =
            records.filter(|record| record["id"] == event.id.as_str() && record["outcome"] == "succeeded").count();
        if count > 1 || (count == 0 && state.store.floor == 0) {
            return Err(format!("{} succeeded, and has {count} such records in the history", event.id));
        }
    }
    Ok(())
}

fn judge_hardware(machine: &Machine, status: &NodeStatus, host: &Host) -> Result<(), String> {
    let Host { has_failed_a_write, was_damaged, ref dismissed, .. } = *host;
    if host.has_lost_repair {
        // Nobody knows what to put back. `rules` has checked that the loss was reported.
        return Ok(());
    }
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
    for &card in &host.cards {
        let function = &machine.functions[&card];
        let has_event =
            status.open_events().any(|event| event.part.is_none() && event.device.is_none_or(|own| own == card));
        let is_known = has_event || dismissed.contains(&card);
        let is_unwatched = status.unwatched.iter().any(|unwatched| unwatched.source == "nvidia-smi");
        let is_hot = function.slow_faults.is_hot && !is_unwatched;
        if (function.fault.is_some() || function.driver.is_none() || is_hot) && !is_known {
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

fn judge_marks(state: &State, name: &str, status: &NodeStatus) -> Result<(), String> {
    let node = &state.store.get("nodes", name).unwrap().value;
    let (metadata, spec) = (&node["metadata"], &node["spec"]);
    let due: Vec<_> = status.open_events().filter(|event| event.reason.is_fault() || event.unproven).collect();
    let is_due = !due.is_empty();
    let is_card_closed = |event: &&RecoveryEvent| event.device.is_some_and(|card| dra::is_closed(state, name, card));
    let is_theirs = metadata["annotations"]["cordoned"] == "yes";
    let taints: Vec<_> = items(&spec["taints"]).map(|taint| &taint["key"]).collect();
    if is_theirs != (spec["unschedulable"] == true)
        || !taints.contains(&&json!("theirs"))
        || metadata["labels"]["monitor"] != "on"
    {
        Err(format!("someone else's marks were changed: {node}"))
    } else if is_handed_over(node) {
        Err("it still asks for its replacement".into())
    } else if !is_fenced(node) && !due.iter().all(is_card_closed) {
        Err("a faulty node is not fenced".into())
    } else if !is_due && !dra::tainted_cards(state, name).is_empty() {
        Err("a DeviceTaintRule was left behind".into())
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
