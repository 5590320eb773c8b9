//! The steps that nobody wants: faults of the hosts, of the programs and of the cluster's objects.

use std::time::Duration;

use defib_agent::simulator::{Injection, Platform};

use serde_json::{Value, json};

use super::{Chaos, Step};
use crate::{
    api::Weather,
    rules::{self, is_fenced, text},
    world::{one_in, pick, some_time},
};

/// What the kernel's log or a probe shows.
#[rustfmt::skip]
fn faults(platform: Platform) -> &'static [Injection] {
    use Injection::*;
    match platform {
        Platform::Nvidia => &[XidReset, XidReset, XidReset, XidFallenOff, InitFails, Vanished, AllOnes],
        Platform::Amd => &[AmdgpuResetFails, AmdgpuResetFails, AmdgpuResetHangs, AmdgpuRecovers, Vanished, AllOnes],
        _ => &[
            Wedged, Wedged, Wedged, WedgedSoft, WedgedHard, Dead, AllOnes, Vanished, AerFatal, Survivability, Stuck,
            BadLanes, Hang, Forged,
        ],
    }
}

/// What only a health source shows.
#[rustfmt::skip]
fn findings(platform: Platform) -> &'static [Injection] {
    use Injection::*;
    match platform {
        Platform::Nvidia => &[
            Hot, EccUncorrected, RemapPending, RemapFails, FabricLinkDown, SmiUnknownError, PortDown, PortFlaps,
            DimmFails, HostMended,
        ],
        Platform::Amd => &[Hot, Narrow, RasError, RemapPending, RemapFails, FabricLinkDown, FanSlow, HostMended],
        _ => &[Hot, Narrow, Noisy, DimmFails, DiskWorn, HostMended],
    }
}

impl Chaos {
    pub(super) fn trouble_host(&self, step: Step, node: &str) {
        let (fleet, world) = (&self.fleet, &*self.world);
        let journal = world.path(&format!("{node}/journal.json"));
        match step {
            Step::Fault => {
                for node in fleet.nodes.iter().filter(|other| *other == node || one_in(4)) {
                    let (card, fault) = (pick(&fleet.cards(node)), pick(faults(self.platform)));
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
                let (card, fault) = (pick(&fleet.cards(node)), pick(findings(self.platform)));
                world.tell(&mut world.state(), &format!("{card} of {node} gets {fault:?}"), String::new);
                if fleet.simulator(node).inspect(|machine| machine.get(card).is_some()) {
                    fleet.inject(node, card, fault);
                }
            }
            Step::LoadFault => {
                use Injection::*;
                let fault = pick(&[WrongAnswers, WrongAnswers, SlowUnderLoad, HangsUnderLoad, FaultsUnderLoad]);
                fleet.inject(node, pick(&fleet.cards(node)), fault);
            }
            Step::Holder => fleet.inject(node, pick(&fleet.cards(node)), pick(&[Injection::Held, Injection::Released])),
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
            Step::LoseState => fleet.lose_state(node),
            _ => {}
        }
    }

    pub(super) fn trouble_programs(&mut self, step: Step, node: &str) {
        let (fleet, world) = (&mut self.fleet, &*self.world);
        let (victim, seconds) = (pick(&[node, node, "leader0", "leader1"]).to_owned(), Duration::from_secs);
        let is_staling = matches!(step, Step::Weather | Step::SilentWatch) && victim != node;
        world.state().record.has_had_stale_leader |= is_staling || matches!(step, Step::SecondLeader | Step::Outage);
        world.state().record.has_had_other_leader |= matches!(step, Step::SecondLeader | Step::LeaderCrash);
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
            Step::ClockJumps => fleet.step_clock(pick(&[-300, -30, 30, 600, 86_400])),
            Step::SecondLeader => fleet.lead("leader1"),
            Step::LeaderCrash if one_in(3) => fleet.depose("leader0"),
            Step::LeaderCrash => fleet.lead("leader0"),
            Step::Weather => {
                let (delay, lag) = (seconds(pick(&[0, 1, 1, 12])), some_time(seconds(pick(&[0, 2, 100]))));
                let weather = Weather { delay, lag, loss: pick(&[0, 4, 10]), ..Weather::default() };
                world.state().change_weather(|all| _ = all.insert(victim, weather));
            }
            Step::Outage => {
                let everyone = fleet.nodes.iter().cloned().chain(["leader0".into(), "leader1".into()]);
                let (is_cut_off, is_general) = (!one_in(3), fastrand::bool());
                for name in everyone.filter(|name| is_general || *name == victim) {
                    world.state().change_weather(|all| all.entry(name).or_default().is_cut_off = is_cut_off);
                }
            }
            Step::SilentWatch => {
                world.state().change_weather(|all| all.entry(victim).or_default().silenced_at = world.elapsed())
            }
            _ => {}
        }
    }

    pub(super) fn trouble_objects(&self, step: Step, node: &str) {
        let world = &*self.world;
        if matches!(step, Step::DeletePlan) && world.state().store.get("gpurecoveryplans", "plan").is_err() {
            return self.fleet.apply("GPURecoveryPlan", "plan", self.plan.clone());
        }
        if step == Step::HealthTaint {
            return self.fleet.toggle_health_taint(node, pick(&self.fleet.cards(node)));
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
            Step::DeleteTaintRules => {
                for rule in store.list("devicetaintrules") {
                    store.delete(world, "devicetaintrules", &text(&rule.value["metadata"]["name"]), true);
                }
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
                state.record.revoked.clear();
                state.record.held_since = None;
            }
            _ => {}
        }
    }
}
