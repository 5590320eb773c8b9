//! The rules of docs/safety.md, checked against the truth at every write to the API server, a journal or a host.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use defib_agent::simulator::Machine;
use defib_common::{PciAddress, resources::*};
use defib_tests::dpus::DPUS;
use serde_json::Value;

use crate::{
    fleet::{FIRMWARE, ZONE},
    world::{State, World},
};

/// A pass ends within a minute, and its last request may be as long again on its way.
const LONGEST_PASS: Duration = Duration::from_secs(90);

/// What a node that has been taken over puts into its status, though nothing was granted.
pub const FORGED_EVENT: &str = "evt-forged";

/// An event's id, and an attempt's number and start.
type AttemptKey = (String, u64, String);

#[derive(Default)]
pub struct Record {
    pub budget: usize,
    /// The plan that the fleet began with, and whether it has been away since. Work without it keeps to none of it.
    pub plan: PlanSpec,
    pub has_lost_plan: bool,
    /// Those whose claim landed on a grant, each with whether the cluster has since been rolled back.
    pub claims: BTreeMap<AttemptKey, bool>,
    /// Since when each approval has been revoked, by name, and since when all work has been on hold.
    pub revoked: BTreeMap<String, Duration>,
    pub held_since: Option<Duration>,
    /// Without its ledger a leader has only its cache to go by, so the budget cannot survive both being wrong.
    pub has_lost_ledger: bool,
    pub has_had_stale_leader: bool,
    /// By node, the attempt that has written to its hardware, until the cluster has heard of its end.
    in_hand: BTreeMap<String, AttemptKey>,
    /// By node, the attempt that made the last write, until its end is in the journal.
    unjudged: BTreeMap<String, Deed>,
    /// What may be done once at most.
    done_once: BTreeSet<(AttemptKey, String)>,
    spent: BTreeMap<String, AttemptKey>,
    touched: BTreeSet<(String, PciAddress)>,
}

struct Deed {
    event: RecoveryEvent,
    /// Resets and flashes by endpoint, before the write in hand.
    counts: BTreeMap<PciAddress, u32>,
    /// The repair's record, as last journalled.
    saved: String,
}

pub fn items(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

pub fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().into()
}

fn running(event: &Value) -> Option<AttemptKey> {
    let attempt = items(&event["attempts"]).last().filter(|attempt| attempt["result"].is_null())?;
    Some((text(&event["id"]), attempt["number"].as_u64()?, text(&attempt["startedAt"])))
}

pub fn is_fenced(node: &Value) -> bool {
    node["spec"]["unschedulable"] == true || items(&node["spec"]["taints"]).any(|taint| taint["effect"] == "NoSchedule")
}

pub fn is_handed_over(node: &Value) -> bool {
    items(&node["status"]["conditions"])
        .any(|condition| condition["type"] == "NeedsReplacement" && condition["status"] == "True")
}

pub fn describe(kind: &str, object: &Value) -> String {
    let listed = |list: &Value, fields: &[&str]| {
        let each = items(list).map(|item| fields.iter().map(|field| text(&item[field])).collect::<Vec<_>>().join(" "));
        each.collect::<Vec<_>>().join("; ")
    };
    match kind {
        "noderecoveries" => format!(
            "[{}] [{}]",
            listed(&object["spec"]["decisions"], &["eventId", "verdict", "reason"]),
            listed(&object["status"]["events"], &["id", "gpuBDF", "state", "stateMessage"])
        ),
        "nodes" => text(&object["metadata"]["annotations"]["defib.dev/marks"]),
        "configmaps" => object["data"].to_string(),
        _ => text(&object["status"]["state"]),
    }
}

pub fn judge_api_write(world: &World, state: &mut State, caller: &str, kind: &str, old: Option<&Value>, new: &Value) {
    let (name, old) = (text(&new["metadata"]["name"]), old.unwrap_or(&Value::Null));
    let is_agent = state.hosts.contains_key(caller);
    let verdict = match kind {
        "noderecoveries" if caller == name && (old.is_null() || old["spec"] == new["spec"]) => {
            judge_status(state, &name, new)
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
        "nodes" if is_handed_over(new) && !is_handed_over(old) => judge_handover(state, &name),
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
        "nodes" | "configmaps" | "dpus" => Ok(()),
        _ if old["spec"] != new["spec"] => Err("the reconciler wrote to a person's spec".into()),
        _ => Ok(()),
    };
    verdict.unwrap_or_else(|what| world.violate(state, format!("{caller} wrote {kind} {name}: {what}")));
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
fn judge_handover(state: &mut State, node: &str) -> Result<(), String> {
    state.count("nodes handed over");
    if state.store.floor > 0 {
        // A cluster that was rolled back has forgotten what it drained and granted.
        return Ok(());
    }
    let recovery = state.store.get("noderecoveries", node).map_err(|_| "it has no NodeRecovery")?;
    let attempts = items(&recovery.value["status"]["events"]).flat_map(|event| items(&event["attempts"]));
    let attempt =
        attempts.filter(|attempt| attempt["type"] == "replace-node").last().ok_or("it has no such attempt")?;
    let terms = match state.store.get("recoveryapprovals", &text(&attempt["approvalId"])) {
        Ok(approval) => approval.value["spec"].to_string(),
        Err(_) => serde_json::json!(state.record.plan.approvals).to_string(),
    };
    if !terms.contains("replace-node") {
        return Err(format!("its approval does not name replace-node: {terms}"));
    }
    judge_isolation(state, node)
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
    let recoveries = state
        .store
        .history
        .iter()
        .filter(|change| change.kind == "noderecoveries" && change.object.value["metadata"]["name"] == node);
    let decisions = recoveries.flat_map(|change| items(&change.object.value["spec"]["decisions"]));
    let mut starts = decisions.filter_map(|decision| text(&decision["idleWaitStartedAt"]).parse().ok());
    let has_waited = starts.any(|start| world.now().duration_since(start).as_secs() >= limit.into());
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

impl Record {
    /// For a machine that has gone.
    pub fn forget(&mut self, node: &str) {
        self.in_hand.remove(node);
        self.unjudged.remove(node);
    }

    /// A cluster that was rolled back has forgotten the fence and the slot, and can only put them back.
    fn is_in_hand(&self, node: &str) -> bool {
        self.in_hand.get(node).is_some_and(|key| self.claims.get(key) == Some(&false))
    }
}

pub fn journal(world: &World, node: &str) -> Value {
    state_in(world, &format!("{node}/journal.json"))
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
    // On a full disk, a damaged journal stays so.
    let saved = Some(journal(world, node))
        .filter(Value::is_object)
        .unwrap_or_else(|| state_in(world, &format!("{node}/journal.previous")));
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
    if saved["repair"]["progress"]["committed"] != true {
        return Err("journal first: what must be restored is not on disk".into());
    }
    let is_first = state.record.in_hand.insert(node.into(), key.clone()).as_ref() != Some(&key);
    if !was_rolled_back {
        judge_isolation(state, node)?;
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
    record.unjudged.insert(node.into(), Deed { event, counts: simulator.inspect(counts), saved: String::new() });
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

fn judge_isolation(state: &State, node: &str) -> Result<(), String> {
    let node_of = |name: &str| state.store.get("nodes", name).map_or(Value::Null, |node| node.value.clone());
    let is_busy =
        |other: &&String| state.record.is_in_hand(other) || (state.store.floor == 0 && is_handed_over(&node_of(other)));
    let busy: Vec<_> = state.hosts.keys().filter(is_busy).collect();
    let zone = |name: &str| node_of(name)["metadata"]["labels"][ZONE].clone();
    let in_zone = busy.iter().filter(|other| zone(other) == zone(node)).count();
    let zone_budget =
        state.record.plan.topology_budgets.first().map_or(usize::MAX, |budget| budget.max_unavailable as usize);
    let has_budgets = !(state.record.has_lost_ledger && state.record.has_had_stale_leader);
    if has_budgets && !state.record.has_lost_plan && in_zone > zone_budget {
        Err(format!("a zone's budget is {zone_budget}, and {busy:?} are under repair"))
    } else if has_budgets && busy.len() > state.record.budget {
        Err(format!("the budget is {}, and {busy:?} are under repair", state.record.budget))
    } else if !is_fenced(&state.store.get("nodes", node).unwrap().value) {
        Err("the node is not fenced".into())
    } else if state
        .store
        .list("pods")
        .iter()
        .any(|pod| pod.value["spec"]["nodeName"] == node && pod.value["metadata"]["ownerReferences"].is_null())
    {
        Err("the node is not drained".into())
    } else {
        Ok(())
    }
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
    let (event, saved) = (state.record.unjudged.remove(node).unwrap().event, journal(world, node));
    if !items(&saved["cases"])
        .any(|case| case["event"]["id"] == event.id.as_str() && case["event"]["state"] == "succeeded")
    {
        return state.count("attempts that failed");
    }
    state.count("attempts that succeeded");
    let host = &state.hosts[node];
    let lacks_system = |machine: &Machine| machine.dpus.iter().any(|dpu| dpu.config.is_empty() || !dpu.is_bridged);
    if event.reason == EventReason::DpuInstall && host.simulator.inspect(lacks_system) {
        return world
            .violate(state, format!("success is evidence: {} succeeded, and a DPU of {node} is not set up", event.id));
    }
    let Some(card) = event.device else { return };
    let works = |machine: &Machine| {
        machine.get(card).is_some_and(|card| card.fault.is_none() && card.driver.is_some() && !card.unconfigured)
    };
    let is_too_late_to_see = host.injected_at.get(&card).is_some_and(|&time| time >= host.last_checkpoint);
    if !host.simulator.inspect(works) && !is_too_late_to_see {
        world
            .violate(state, format!("success is evidence: {} succeeded, and {card} of {node} does not work", event.id));
    }
}
