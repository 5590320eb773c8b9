//! What an agent may do to its host, and what its journal may say of the result.

use std::{collections::BTreeMap, time::Duration};

use defib_agent::simulator::Machine;
use defib_common::{
    PciAddress,
    resources::{Attempt, EventReason, RecoveryEvent},
};
use defib_tests::dpus::DPUS;
use serde_json::Value;

use super::{Deed, is_fenced, items, judge_isolation, running, text};
use crate::{
    dpu_cluster, dra,
    fleet::FIRMWARE,
    world::{State, World},
};

pub fn journal(world: &World, node: &str) -> Value {
    state_in(world, &format!("{node}/journal.json"))
}

/// What an agent would start from. On a full disk, a damaged journal stays so.
pub fn last_state(world: &World, node: &str) -> Value {
    let saved = journal(world, node);
    if saved.is_object() { saved } else { state_in(world, &format!("{node}/journal.previous")) }
}

fn state_in(world: &World, file: &str) -> Value {
    let saved = std::fs::read(world.path(file)).unwrap_or_default();
    serde_json::from_slice::<Value>(&saved).unwrap_or_default()["state"].take()
}

fn counts(machine: &Machine) -> BTreeMap<PciAddress, u32> {
    let endpoints =
        machine.functions.iter().filter(|(_, found)| found.secondary_bus.is_none() && found.physical.is_none());
    endpoints.map(|(address, found)| (*address, found.resets + found.chip.flashes)).collect()
}

pub fn before_host_write(world: &World, state: &mut State, node: &str, target: &str, value: &str) {
    let verdict = judge_host_write(world, state, node, target, value);
    verdict.unwrap_or_else(|what| world.violate(state, format!("{node} gave {target} {value:?}: {what}")));
}

/// Its agent may have given up meanwhile, and the node must be closed all the same.
pub fn before_driver_goes(world: &World, state: &mut State, node: &str) {
    if journal(world, node)["repair"]["progress"]["committed"] == true {
        before_host_write(world, state, node, "its driver's pod", "up");
    } else if !is_fenced(&state.store.get("nodes", node).unwrap().value) && state.store.floor == 0 {
        world.violate(state, format!("the driver's pod was taken from {node}, which is not fenced"));
    }
}

fn judge_host_write(world: &World, state: &mut State, node: &str, target: &str, value: &str) -> Result<(), String> {
    let saved = last_state(world, node);
    let is_upkeep = target == "ip" || DPUS.iter().any(|card| target.ends_with(&format!("{card}/sriov_numvfs")));
    if is_upkeep && value != "0" && items(&saved["dpus"]).any(|card| card["installed"].is_object()) {
        // The one write that needs no grant: an installed DPU's VFs and bridge, after each boot.
        return Ok(());
    }
    let tracked = items(&saved["cases"])
        .find(|tracked| tracked["event"]["id"] == saved["repair"]["eventId"])
        .ok_or("journal first: it has no repair")?;
    let key = running(&tracked["event"]).ok_or("journal first: it has no attempt")?;
    let event: RecoveryEvent = serde_json::from_value(tracked["event"].clone()).unwrap();
    let attempt = event.running_attempt().unwrap().clone();
    judge_findings(state, tracked, &attempt)?;
    let was_rolled_back =
        *state.record.claims.get(&key).ok_or("no grant, no write: its claim did not land on a grant")?;
    if value.contains(" -- ") {
        // Stopping and starting a service is no write to the hardware.
        return Ok(());
    }
    if let Some(gpu) = value.strip_prefix("-pm 0 -i ") {
        let is_noted = items(&saved["repair"]["progress"]["persistenceOff"]).any(|noted| noted == gpu);
        return if is_noted { Ok(()) } else { Err("journal first: its persistence mode is not on disk".into()) };
    }
    if value.starts_with("-pm 1 ") {
        // It only puts back what the repair had switched off, and may follow a withdrawal.
        return Ok(());
    }
    if saved["repair"]["progress"]["committed"] != true {
        return Err("journal first: what must be restored is not on disk".into());
    }
    let is_first = state.record.in_hand.insert(node.into(), key.clone()).as_ref() != Some(&key);
    if !was_rolled_back {
        let devices = if attempt.r#type.takes_host_down() { None } else { Some(&attempt.affected_devices[..]) };
        judge_isolation(state, node, devices)?;
        if dra::claimed_cards(state, node).iter().any(|card| attempt.affected_devices.contains(card)) {
            return Err("a claim still has the card".into());
        }
    }
    let (record, simulator) = (&mut state.record, state.hosts[node].simulator.clone());
    record.touched.extend(attempt.affected_devices.iter().map(|&address| (node.into(), address)));
    if attempt.approval_id.starts_with("once")
        && *record.spent.entry(attempt.approval_id.clone()).or_insert(key.clone()) != key
    {
        return Err(format!("approval {} was used twice", attempt.approval_id));
    }
    let flashed = value.split(' ').skip_while(|word| *word != "-f").nth(1);
    let is_once = flashed.is_some() || value == "reboot" || value.contains("-l 4") || value.starts_with("install ");
    if is_once && !record.done_once.insert((key, format!("{target} {value}"))) {
        return Err("it was done twice".into());
    }
    if flashed.is_some_and(|file| std::fs::read_to_string(file).ok().as_deref() != Some(FIRMWARE)) {
        return Err("the firmware is not what was approved".into());
    }
    let is_held = |machine: &Machine| {
        let functions = attempt.affected_devices.iter().filter_map(|&address| machine.get(address));
        functions
            .flat_map(|function| function.drm_nodes())
            .any(|node| machine.processes.iter().any(|held| held.node == node.path))
    };
    if (target.ends_with("unbind") || flashed.is_some()) && simulator.inspect(is_held) {
        return Err("no holders: a process has the card open".into());
    }
    record.unjudged.insert(
        node.into(),
        Deed { event, counts: simulator.inspect(counts), saved: String::new(), written_at: world.elapsed() },
    );
    if is_first {
        state.count(format!("attempts by {}", attempt.r#type));
    }
    Ok(())
}

/// `tracked` is the journal's record of the event that a write is made for.
fn judge_findings(state: &mut State, tracked: &Value, attempt: &Attempt) -> Result<(), String> {
    if tracked["event"]["part"].is_string() {
        return Err("it is for a part of the host, which is never reset".into());
    }
    let is_from_taint = tracked["event"]["evidence"][0]["source"] == "taint";
    if attempt.approval_id == "always" && is_from_taint && !tracked["hearsay"].is_null() {
        return Err("a selector covered a fault that nothing has confirmed".into());
    }
    if tracked["onlyFindings"] != true {
        return Ok(());
    }
    state.count("writes for a finding");
    // No reset cures heat, and the plan only quarantines a noisy link.
    let is_for_a_person =
        |finding: &Value| ["core-temperature", "pcie-errors"].contains(&&*text(&finding["key"]["cause"]));
    if attempt.approval_id == "always" && items(&tracked["findings"]).all(is_for_a_person) {
        return Err("a selector covered findings that need a person".into());
    }
    Ok(())
}

pub fn after_host_write(world: &World, state: &mut State, node: &str) {
    let Some(deed) = state.record.unjudged.get_mut(node) else { return };
    let now = state.hosts[node].simulator.inspect(counts);
    let before = std::mem::take(&mut deed.counts);
    let affected = &deed.event.running_attempt().unwrap().affected_devices;
    if let Some((address, _)) =
        before.iter().find(|(address, count)| now[address] != **count && !affected.contains(address))
    {
        world.violate(state, format!("no bystanders: {address} of {node} was reset or flashed"));
    }
}

pub fn after_journal_write(world: &World, state: &mut State, node: &str) {
    let Some(deed) = state.record.unjudged.get_mut(node) else { return };
    let saved = std::fs::read_to_string(world.path(&format!("{node}/journal.json"))).unwrap_or_default();
    let repair =
        saved.split(r#""repair":"#).nth(1).and_then(|rest| rest.split(r#","relapse""#).next()).unwrap_or_default();
    if repair != "null" {
        // A save for another event's sake is no look at this card.
        if deed.saved != repair {
            (deed.saved, state.hosts.get_mut(node).unwrap().last_checkpoint) = (repair.into(), world.elapsed());
        }
        return;
    }
    let Deed { event, written_at, .. } = state.record.unjudged.remove(node).unwrap();
    let saved = journal(world, node);
    if !items(&saved["cases"])
        .any(|case| case["event"]["id"] == event.id.as_str() && case["event"]["state"] == "succeeded")
    {
        return state.count("attempts that failed");
    }
    state.count("attempts that succeeded");
    if let Err(what) = judge_success(state, node, &event, written_at) {
        world.violate(state, format!("success is evidence: {} succeeded on {node}, and {what}", event.id));
    }
}

/// `written_at` is the time of the attempt's last write to the host.
fn judge_success(state: &State, node: &str, event: &RecoveryEvent, written_at: Duration) -> Result<(), String> {
    let host = &state.hosts[node];
    if event.reason == EventReason::DpuInstall {
        // A card that needed no install gets its VFs back after the event, as after any other boot.
        let affected = event.attempts.iter().flat_map(|attempt| &attempt.affected_devices);
        let is_installed = |card| affected.clone().any(|address| Some(*address) == card);
        let lacks_system = |machine: &Machine| {
            machine.dpus.iter().any(|dpu| dpu.config.is_empty() || (is_installed(dpu.card) && !dpu.is_bridged))
        };
        if host.simulator.inspect(lacks_system) {
            return Err("a DPU is not set up".into());
        }
        if let Some(card) = dpu_cluster::card_yet_to_join(state, node) {
            return Err(format!("{card} has not joined"));
        }
    }
    let Some(card) = event.device else { return Ok(()) };
    let works = |machine: &Machine| {
        machine.get(card).is_some_and(|card| card.fault.is_none() && card.driver.is_some() && !card.unconfigured)
    };
    let is_too_late_to_see = host.injected_at.get(&card).is_some_and(|&time| time >= host.last_checkpoint);
    if !host.simulator.inspect(works) && !is_too_late_to_see {
        return Err(format!("{card} does not work"));
    }
    let is_required = state.record.plan.policy.tests.as_ref().is_some_and(|tests| tests.required);
    let is_tested = is_required && !state.record.has_lost_plan && event.reason.is_fault();
    if is_tested && host.wrong_since.get(&card).is_some_and(|&time| time < written_at) {
        return Err(format!("{card} computes wrongly"));
    }
    Ok(())
}
