//! The rules of docs/safety.md, checked against the truth at every write to the API server, a journal or a host.

mod api_writes;
mod host_writes;

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use defib_common::{PciAddress, resources::*};
use serde_json::Value;

pub use self::{
    api_writes::{before_job_is_evicted, judge_api_write},
    host_writes::{after_host_write, after_journal_write, before_driver_goes, before_host_write, journal, last_state},
};
use crate::{dra, fleet::ZONE, world::State};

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
    /// A leader makes a lost ledger again from its own last write and its caches. So the budget cannot survive a lost
    /// ledger, a place that another leader gave out, and a stale cache, all at once.
    pub has_lost_ledger: bool,
    pub has_had_other_leader: bool,
    pub has_had_stale_leader: bool,
    /// The Nodes of which an answer from before a restore of etcd arrived after the restore.
    pub late_nodes: BTreeSet<String>,
    /// By node, the attempt that has written to its hardware, until the cluster has heard of its end.
    in_hand: BTreeMap<String, AttemptKey>,
    /// By node, the attempt that made the last write, until its end is in the journal.
    unjudged: BTreeMap<String, Deed>,
    /// By node, the attempt that was in hand when its journal was lost, until the next agent reports.
    lost: BTreeMap<String, AttemptKey>,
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
    written_at: Duration,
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
            "[{}] [{}] [{}] [{}]",
            listed(&object["spec"]["decisions"], &["eventId", "verdict", "reason"]),
            listed(&object["spec"]["assignments"], &["id", "run", "stage"]),
            listed(&object["status"]["assignments"], &["id", "run"]),
            listed(&object["status"]["events"], &["id", "gpuBDF", "state", "stateMessage"])
        ),
        "nodes" => text(&object["metadata"]["annotations"]["defib.dev/marks"]),
        "configmaps" => object["data"].to_string(),
        _ => format!("{} {}", text(&object["status"]["state"]), text(&object["status"]["message"])),
    }
}

impl Record {
    /// For a machine that has gone.
    pub fn forget(&mut self, node: &str) {
        self.in_hand.remove(node);
        self.unjudged.remove(node);
    }

    pub fn lose_journal(&mut self, node: &str) {
        self.unjudged.remove(node);
        if let Some(key) = self.in_hand.get(node) {
            self.lost.insert(node.into(), key.clone());
        }
    }

    /// A cluster that was rolled back has forgotten the fence and the slot, and can only put them back.
    fn is_in_hand(&self, node: &str) -> bool {
        self.in_hand.get(node).is_some_and(|key| self.claims.get(key) == Some(&false))
    }
}

/// `devices` are those that the work takes down, unless it takes down the whole node.
fn judge_isolation(state: &State, node: &str, devices: Option<&[PciAddress]>) -> Result<(), String> {
    let node_of = |name: &str| state.store.get("nodes", name).map_or(Value::Null, |node| node.value.clone());
    let is_busy =
        |other: &&String| state.record.is_in_hand(other) || (state.store.floor == 0 && is_handed_over(&node_of(other)));
    let busy: Vec<_> = state.hosts.keys().filter(is_busy).collect();
    let zone = |name: &str| node_of(name)["metadata"]["labels"][ZONE].clone();
    let in_zone = busy.iter().filter(|other| zone(other) == zone(node)).count();
    let zone_budget =
        state.record.plan.topology_budgets.first().map_or(usize::MAX, |budget| budget.max_unavailable as usize);
    let is_in_scope = |pod: &Value| match (devices, dra::card_of(pod)) {
        (Some(devices), Some(card)) => devices.contains(&card),
        (Some(_), None) if state.record.plan.policy.drain.scope == DrainScope::Device => {
            pod["metadata"]["labels"]["job"] == "yes"
        }
        _ => true,
    };
    let is_in_the_way = |pod: &Value| {
        pod["spec"]["nodeName"] == node && pod["metadata"]["ownerReferences"].is_null() && is_in_scope(pod)
    };
    let record = &state.record;
    let has_budgets = !(record.has_lost_ledger && record.has_had_other_leader && record.has_had_stale_leader);
    if has_budgets && !state.record.has_lost_plan && in_zone > zone_budget {
        Err(format!("a zone's budget is {zone_budget}, and {busy:?} are under repair"))
    } else if has_budgets && busy.len() > state.record.budget {
        Err(format!("the budget is {}, and {busy:?} are under repair", state.record.budget))
    } else if !is_fenced(&state.store.get("nodes", node).unwrap().value) {
        Err("the node is not fenced".into())
    } else if state.store.list("pods").iter().any(|pod| is_in_the_way(&pod.value)) {
        Err("the node is not drained".into())
    } else {
        Ok(())
    }
}
