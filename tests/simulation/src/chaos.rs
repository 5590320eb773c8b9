//! Makes a schedule from a seed: faults, people's orders and every kind of failure, at all distances from each other.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use defib_agent::simulator::Injection;
use defib_tests::dpus::DPUS;
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

use crate::{
    CARDS, Fleet, Successor, ZONE,
    api::{Object, Weather},
    rules::{self, is_fenced, items, text},
    settle,
    world::{World, one_in, some_time},
};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Step {
    Fault,
    Finding,
    Approve,
    Revoke,
    Hold,
    Request,
    Dismiss,
    Update,
    Driver,
    Dpus,
    Pod,
    Job,
    Holder,
    Cordon,
    Crash,
    Fuse,
    Stop,
    PowerCut,
    FailingHardware,
    FlashHangs,
    FullDisk,
    TruncateJournal,
    DeleteJournal,
    LoseState,
    ForgeStatus,
    SecondLeader,
    LeaderCrash,
    Weather,
    Outage,
    SilentWatch,
    Delete,
    DeletePlan,
    DeleteLedger,
    RestoreObject,
    RollBack,
}

#[rustfmt::skip]
const OPTIONAL: &[Step] = {
    use Step::*;
    &[
        Revoke, Hold, Request, Dismiss, Update, Pod, Holder, Cordon, Crash, Fuse, Fuse, Stop, PowerCut, FailingHardware,
        FlashHangs, FullDisk, TruncateJournal, LoseState, SecondLeader, SecondLeader, LeaderCrash, Weather, Weather,
        Weather, Outage, SilentWatch, Delete, DeletePlan, DeleteLedger, RestoreObject, RollBack, Driver, Dpus,
        DeleteJournal, ForgeStatus, Finding, Finding,
    ]
};

#[rustfmt::skip]
const FAULTS: &[Injection] = {
    use Injection::*;
    &[Wedged, Wedged, Wedged, WedgedSoft, WedgedHard, Dead, AllOnes, Vanished, AerFatal, Survivability, Stuck, BadLanes, Hang, Forged]
};

struct Chaos {
    fleet: Fleet,
    world: Arc<World>,
    plan: Value,
    backups: Vec<BTreeMap<(String, String), Arc<Object>>>,
    serial: u32,
}

fn pick<T: Clone>(choices: &[T]) -> T {
    choices[fastrand::usize(..choices.len())].clone()
}

/// What a plan adds for a fleet that nobody watches.
fn unattended() -> Value {
    json!({
        "escalation": pick(&[json!(["replace-node"]), json!(["slot", "replace-node"])]),
        "replaceCondition": { "type": "NeedsReplacement", "status": "True" },
        "topologyBudgets": [{ "label": ZONE, "maxUnavailable": 1 }],
        "drain": { "when": "idle", "idleTimeoutSeconds": pick(&[None, Some(30)]) },
        "timeouts": { "replaceSeconds": 60 },
    })
}

fn job_length() -> Duration {
    Duration::from_secs(fastrand::u64(..150))
}

pub async fn schedule(world: &Arc<World>) {
    let source = json!({ "volumeSource": { "name": "new" } });
    let actions = json!({
        "core-temperature": "repair", "pcie-errors": "quarantine", "link-width": "repair", "host-memory": "repair", "disk": "quarantine",
    });
    let mut plan = json!({ "maxUnavailable": "100%", "maxFaulty": "100%", "escalation": pick(&[json!([]), json!(["slot"]), json!(["slot", "reboot"])]),
        "drain": { "timeoutSeconds": 20 }, "firmware": { "file": "gfx.bin", "source": source },
        "pause": pick(&[json!({}), json!({ "services": ["xpumd"], "nodeLabels": { "monitor": "off" } })]),
        "timeouts": { "settleSeconds": 1, "resetSeconds": 10, "reflashSeconds": 20, "rebootSeconds": 20 },
        "health": { "checkIntervalSeconds": 10, "actions": actions },
    });
    let is_unattended = one_in(3);
    let fleet = if is_unattended {
        json_patch::merge(&mut plan, &unattended());
        let fleet = Fleet::start(world, pick(&[2, 3, 4]), pick(&[1, 2, 4]), plan.clone());
        if !one_in(4) {
            fleet.replace_nodes(Duration::from_secs(40), Successor::SameName);
        }
        fleet
    } else {
        Fleet::start(world, pick(&[2, 2, 2, 2, 3, 3, 3, 8]), pick(&[1, 1, 1, 2]), plan.clone())
    };
    if fastrand::bool() {
        let heaviest = if is_unattended { "replace-node" } else { "slot" };
        fleet.apply(
            "RecoveryApproval",
            "always",
            json!({ "selector": {}, "persistent": true, "escalateTo": heaviest }),
        );
    }
    // A few kinds of trouble at a time meet each other far more often than all kinds at once would.
    let mut steps = vec![Step::Fault, Step::Approve];
    steps.extend((0..fastrand::usize(2..8)).map(|_| pick(OPTIONAL)));
    if is_unattended {
        // A new machine would need the driver's pod and the DPUs of the old.
        steps.retain(|step| !matches!(step, Step::Driver | Step::Dpus));
        steps.extend([Step::Job, Step::Fault]);
        for node in fleet.nodes.iter().filter(|_| fastrand::bool()) {
            fleet.start_job(node, &format!("job-{node}"), job_length());
        }
    }
    if steps.contains(&Step::Finding) {
        fleet.nodes.iter().for_each(|node| fleet.simulator(node).change(|machine| machine.parts.are_visible = true));
    }
    if steps.contains(&Step::Driver) {
        fleet.run_driver();
    }
    if steps.contains(&Step::Dpus) {
        fleet.plug_dpus();
    }
    let mut chaos = Chaos { fleet, world: world.clone(), plan, backups: Vec::new(), serial: 0 };
    sleep(Duration::from_secs(1)).await;
    chaos.take(Step::Fault, None);
    for _ in 0..fastrand::usize(6..20) {
        chaos.backups.push(world.state().store.objects.clone());
        let node = if fastrand::bool() { chaos.await_action().await } else { None };
        sleep(some_time(if node.is_some() { Duration::from_millis(500) } else { Duration::from_secs(30) })).await;
        chaos.take(pick(&steps), node);
    }
    sleep(some_time(Duration::from_secs(200))).await;
    chaos.relent();
    settle(&chaos.fleet).await;
}

impl Chaos {
    /// The node that is next drained, granted or claimed, which is when a mishap does most harm.
    async fn await_action(&self) -> Option<String> {
        let next = async {
            loop {
                self.world.written.notified().await;
                let last = self.world.state().store.history.last().unwrap().object.clone();
                if items(&last.value["spec"]["decisions"]).any(|decision| decision["drainStartedAt"].is_string())
                    && one_in(2)
                {
                    return text(&last.value["metadata"]["name"]);
                }
            }
        };
        timeout(Duration::from_secs(3), next).await.ok()
    }

    fn take(&mut self, step: Step, node: Option<String>) {
        let node = node.unwrap_or_else(|| pick(&self.fleet.nodes));
        self.world.tell(&mut self.world.state(), &format!("== {step:?} on {node}"), String::new);
        self.world.state().count(format!("steps: {step:?}"));
        self.serial += 1;
        self.give_order(step, &node);
        self.trouble_host(step, &node);
        self.trouble_programs(step, &node);
        self.trouble_objects(step, &node);
        let forgets = matches!(step, Step::LoseState | Step::Delete | Step::RestoreObject | Step::RollBack);
        let is_unrecorded = |node: &str| step == Step::Fault && rules::journal(&self.world, node).is_null();
        self.fleet
            .nodes
            .iter()
            .filter(|node| forgets || is_unrecorded(node))
            .for_each(|node| self.write_off_forgotten_cards(node));
    }

    /// A card that has left the bus is known only to the journal and to the cluster.
    fn write_off_forgotten_cards(&self, node: &str) {
        let events = self.fleet.events(node);
        let is_on_record = |card| events.iter().any(|event| event.state.is_open() && event.device == Some(card));
        let is_deleted = self
            .world
            .state()
            .store
            .get("noderecoveries", node)
            .is_ok_and(|found| found.value["metadata"]["deletionTimestamp"].is_string());
        self.fleet.with_host(node, |host| {
            let is_gone =
                |card: &_| host.has_lost_state && host.simulator.inspect(|machine| machine.get(*card).is_none());
            let forgotten: Vec<_> =
                CARDS.into_iter().filter(is_gone).filter(|&card| is_deleted || !is_on_record(card)).collect();
            host.dismissed.extend(forgotten);
        });
    }

    fn give_order(&self, step: Step, node: &str) {
        let (fleet, world, serial) = (&self.fleet, &*self.world, self.serial);
        let open =
            |node: &str| fleet.events(node).into_iter().filter(|event| event.state.is_open()).collect::<Vec<_>>();
        let request = |spec| fleet.apply("RecoveryRequest", &format!("request{serial}"), spec);
        match step {
            Step::Approve => {
                for event in fleet.nodes.iter().flat_map(|node| open(node)).filter(|_| !one_in(4)) {
                    let kinds = ["rebind", "flr", "slot", "amc", "reflash", "reboot", "replace-node"];
                    let kind = one_in(3).then(|| json!({ "recoveryType": pick(&kinds) }));
                    fleet.apply(
                        "RecoveryApproval",
                        &format!("once{serial}-{}", event.id),
                        json!({ "eventId": event.id, "override": kind }),
                    );
                }
            }
            Step::Revoke => {
                let mut state = world.state();
                for approval in state.store.list("recoveryapprovals") {
                    let name = text(&approval.value["metadata"]["name"]);
                    state
                        .store
                        .edit(world, "recoveryapprovals", &name, |approval| approval["spec"]["revoked"] = true.into());
                    state.record.revoked.entry(name).or_insert(world.elapsed());
                }
            }
            Step::Job => _ = fleet.start_job(node, &format!("job{serial}"), job_length()),
            Step::Hold if world.state().store.get("recoveryrequests", "hold").is_ok() => self.lift_hold(),
            Step::Hold => {
                fleet.apply("RecoveryRequest", "hold", json!({ "action": "hold" }));
                world.state().record.held_since = Some(world.elapsed());
            }
            Step::Request if one_in(3) => {
                request(json!({ "action": "fault", "nodeName": node, "device": pick(&CARDS), "reason": "wrong sums" }))
            }
            Step::Request => request(json!({ "action": "repair", "nodeName": node, "device": pick(&CARDS) })),
            Step::Dismiss => {
                if let Some(event) = fastrand::choice(open(node)) {
                    fleet.with_host(node, |host| {
                        if event.part.is_some() {
                            host.has_dismissed_part = true;
                        } else {
                            host.dismissed.extend(event.device.map_or(CARDS.into(), |card| vec![card]));
                        }
                    });
                    request(json!({ "action": "dismiss", "eventId": event.id }));
                }
            }
            Step::Update => {
                let content = json!({ "source": self.plan["firmware"]["source"], "files": [{ "type": "GFX", "filename": "gfx.bin" }] });
                let spec = json!({
                    "pciDeviceID": "0xe20b", "content": content, "updateMethod": pick(&["canary", "direct"]), "soakSeconds": 5,
                    "activation": pick(&["reset", "reboot"]), "maxUnavailable": 2, "maxFailures": 1, "nodeTimeoutSeconds": 200,
                    "drain": self.plan["drain"],
                });
                fleet.apply("GPUFirmwareUpdate", "update", spec);
            }
            Step::Driver => {
                fleet.release_driver(&format!("{}{serial}", pick(&["good", "good", "good", "bad"])));
                fleet.order_upgrade();
            }
            Step::Dpus => {
                let injected_failure =
                    pick(&[Injection::InstallWorks, Injection::InstallWorks, Injection::InstallFails]);
                fleet.simulator(node).inject(DPUS[1].parse().unwrap(), injected_failure).unwrap();
                fleet.order_dpus(pick(&["first", "first", "second"]));
            }
            _ => {}
        }
    }

    fn lift_hold(&self) {
        let mut state = self.world.state();
        state.store.delete(&self.world, "recoveryrequests", "hold", true);
        state.record.held_since = None;
    }

    fn trouble_host(&self, step: Step, node: &str) {
        let (fleet, world) = (&self.fleet, &*self.world);
        let journal = world.path(&format!("{node}/journal.json"));
        match step {
            Step::Fault => {
                for node in fleet.nodes.iter().filter(|other| *other == node || one_in(4)) {
                    let (card, fault) = (pick(&CARDS), pick(FAULTS));
                    // A driver that is not bound reports nothing.
                    if fleet.simulator(node).inspect(|machine| {
                        machine.get(card).is_some_and(|card| card.driver.is_some() && card.fault.is_none())
                    }) {
                        world.tell(&mut world.state(), &format!("{card} of {node} gets {fault:?}"), String::new);
                        fleet.inject(node, card, fault);
                    }
                }
            }
            Step::Finding => {
                use Injection::*;
                let (card, fault) = (pick(&CARDS), pick(&[Hot, Narrow, Noisy, DimmFails, DiskWorn, HostMended]));
                world.tell(&mut world.state(), &format!("{card} of {node} gets {fault:?}"), String::new);
                if fleet.simulator(node).inspect(|machine| machine.get(card).is_some()) {
                    fleet.inject(node, card, fault);
                }
            }
            Step::Holder => fleet.inject(node, pick(&CARDS), pick(&[Injection::Held, Injection::Released])),
            Step::PowerCut => fleet.cut_power(node),
            Step::FailingHardware => fleet.with_host(node, |host| host.failure_odds = pick(&[0, 3, 8])),
            Step::FlashHangs => fleet
                .simulator(node)
                .change(|machine| if machine.tools.hangs { machine.finish_job() } else { machine.tools.hangs = true }),
            Step::FullDisk => fleet.with_host(node, |host| host.is_disk_full ^= true),
            // Two in a row would take both copies, which is as good as losing the folder.
            Step::TruncateJournal if rules::journal(world, node).is_object() => fleet.truncate_journal(node),
            Step::DeleteJournal
                if rules::journal(world, node).is_object() && journal.with_extension("previous").exists() =>
            {
                fleet.lose_last_save(node);
            }
            // What a repair took down cannot be put back without its record.
            Step::LoseState if rules::journal(world, node).get("repair") == Some(&Value::Null) => {
                fleet.kill(node);

                std::fs::remove_dir_all(world.path(node)).unwrap();
                fleet.with_host(node, |host| host.has_lost_state = true);
            }
            _ => {}
        }
    }

    fn trouble_programs(&mut self, step: Step, node: &str) {
        let (fleet, world) = (&mut self.fleet, &*self.world);
        let (victim, seconds) = (pick(&[node, node, "leader0", "leader1"]).to_owned(), Duration::from_secs);
        let is_staling = matches!(step, Step::Weather | Step::SilentWatch) && victim != node;
        world.state().record.has_had_stale_leader |= is_staling || matches!(step, Step::SecondLeader | Step::Outage);
        match step {
            Step::Crash => {
                fleet.with_host(node, |host| host.downtime = seconds(pick(&[1, 200])));
                fleet.kill(node);
            }
            Step::Fuse => fleet.light_fuse(node, fastrand::u32(..50)),
            Step::Stop => fleet.with_host(node, |host| {
                host.agent.iter().for_each(|(process, stop)| {
                    stop();
                    process.bell.notify_waiters();
                });
            }),
            Step::SecondLeader => fleet.lead("leader1"),
            Step::LeaderCrash if one_in(3) => fleet.depose("leader0"),
            Step::LeaderCrash => fleet.lead("leader0"),
            Step::Weather => {
                let (delay, lag) = (seconds(pick(&[0, 1, 1, 12])), some_time(seconds(pick(&[0, 2, 100]))));
                world
                    .state()
                    .weather
                    .insert(victim, Weather { delay, lag, loss: pick(&[0, 4, 10]), ..Weather::default() });
            }
            Step::Outage => {
                let everyone = fleet.nodes.iter().cloned().chain(["leader0".into(), "leader1".into()]);
                let (is_cut_off, is_general) = (!one_in(3), fastrand::bool());
                for name in everyone.filter(|name| is_general || *name == victim) {
                    world.state().weather.entry(name).or_default().is_cut_off = is_cut_off;
                }
            }
            Step::SilentWatch => world.state().weather.entry(victim).or_default().silenced_at = world.elapsed(),
            _ => {}
        }
    }

    fn trouble_objects(&self, step: Step, node: &str) {
        let world = &*self.world;
        if matches!(step, Step::DeletePlan) && world.state().store.get("gpurecoveryplans", "plan").is_err() {
            return self.fleet.apply("GPURecoveryPlan", "plan", self.plan.clone());
        }
        let state = &mut *world.state();
        let store = &mut state.store;
        match step {
            Step::Pod if !is_fenced(&store.get("nodes", node).unwrap().value) => {
                let labels = json!({ "protected": pick(&["no", "no", "yes"]) });
                let metadata =
                    json!({ "name": format!("pod{}", self.serial), "namespace": "default", "labels": labels });
                store
                    .create(
                        world,
                        "pods",
                        json!({ "metadata": metadata, "spec": { "nodeName": node, "containers": [] } }),
                    )
                    .unwrap();
            }
            Step::Cordon => store.edit(world, "nodes", node, |node| {
                let is_cordoned = node["spec"]["unschedulable"] != true;
                node["spec"]["unschedulable"] = is_cordoned.into();
                node["metadata"]["annotations"]["cordoned"] = if is_cordoned { "yes" } else { "no" }.into();
            }),
            Step::ForgeStatus => store.edit(world, "noderecoveries", node, |recovery| {
                let attempt = json!({
                    "number": 1, "type": "sbr", "affectedDevices": [], "approvalId": "always", "startedAt": world.now(),
                    "result": "succeeded",
                });
                let event = json!({
                    "id": rules::FORGED_EVENT, "nodeName": "another", "reason": "requested", "recoveryType": {},
                    "state": "succeeded", "stateReason": "Verified", "stateMessage": "", "attempts": [attempt],
                    "detectedAt": world.now(), "lastUpdated": world.now(),
                });
                if let Some(Value::Array(events)) = recovery.pointer_mut("/status/events") {
                    events.push(event);
                }
            }),
            Step::Delete => store.delete(world, "noderecoveries", node, one_in(3)),
            Step::DeletePlan => {
                let (kind, name) = pick(&[
                    ("gpurecoveryplans", "plan"),
                    ("gpufirmwareupdates", "update"),
                    ("driverupgrades", "upgrade"),
                    ("dpusets", "set"),
                ]);
                store.delete(world, kind, name, true);
                state.record.has_lost_plan |= name == "plan";
            }
            Step::DeleteLedger => {
                store.delete(world, "configmaps", "defib-ledger", true);
                state.record.has_lost_ledger = true;
            }
            Step::RestoreObject => {
                let is_wanted = |(kind, name): &(String, String)| {
                    (kind == "noderecoveries" && name == node) || kind == "recoveryapprovals"
                };
                let keeps_status = fastrand::bool();
                for ((kind, name), object) in pick(&self.backups).into_iter().filter(|(key, _)| is_wanted(key)) {
                    let mut copy = object.value.clone();
                    copy["metadata"] = json!({ "name": name });
                    copy.as_object_mut().unwrap().retain(|field, _| keeps_status || field != "status");
                    store.delete(world, &kind, &name, true);
                    store.create(world, &kind, copy).unwrap();
                    state.record.revoked.remove(&name);
                }
            }
            Step::RollBack => {
                store.roll_back(world, pick(&self.backups));
                state.record.claims.values_mut().for_each(|was_rolled_back| *was_rolled_back = true);
                (state.record.revoked, state.record.held_since) = Default::default();
            }
            _ => {}
        }
    }

    /// Ends all that a person would have to end.
    fn relent(&mut self) {
        let world = self.world.clone();
        world.tell(&mut world.state(), "== the trouble stops", String::new);
        world
            .state()
            .weather
            .values_mut()
            .for_each(|weather| *weather = Weather { silenced_at: weather.silenced_at, ..Weather::default() });
        self.lift_hold();
        self.fleet.apply("GPURecoveryPlan", "plan", self.plan.clone());
        self.fleet.lead_unless_led("leader0");
        let pods = world.state().store.list("pods");
        for pod in pods {
            // A rollback may have brought back a job that has ended, and would not end again. A wait for an idle node
            // that has no deadline lasts until a person ends the other pods too.
            let drain = &self.plan["drain"];
            let is_awaited = drain["when"] == "idle" && drain["idleTimeoutSeconds"].is_null();
            let labels = &pod.value["metadata"]["labels"];
            if labels["job"] == "yes" || (is_awaited && text(&pod.value["metadata"]["name"]).starts_with("pod")) {
                world.state().store.delete(&world, "pods", &text(&pod.value["metadata"]["name"]), true);
            }
            let free = |pod: &mut Value| pod["metadata"]["labels"]["protected"] = "no".into();
            world.state().store.edit(&world, "pods", &text(&pod.value["metadata"]["name"]), free);
        }
        for node in &self.fleet.nodes {
            self.fleet.with_host(node, |host| (host.is_disk_full, host.failure_odds) = (false, 0));
            CARDS.into_iter().for_each(|card| self.fleet.inject(node, card, Injection::Released));
            self.fleet.simulator(node).change(|machine| {
                machine.finish_job();
                machine.release_hung_unbinds();
            });
        }
    }
}
