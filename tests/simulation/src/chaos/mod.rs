//! Makes a schedule from a seed: faults, people's orders and every kind of failure, at all distances from each other.

mod orders;
mod site;
mod trouble;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use defib_agent::simulator::{Injection, Platform};
use serde_json::Value;
use tokio::time::{sleep, timeout};

use self::site::Site;
use crate::{
    Fleet,
    api::{Object, Weather},
    rules::{self, items, text},
    settle,
    world::{World, one_in, pick, some_time},
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Step {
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
    ClockJumps,
    JobWithClaim,
    HealthTaint,
    DeleteTaintRules,
    LoadFault,
    Test,
    Return,
}

struct Chaos {
    fleet: Fleet,
    platform: Platform,
    world: Arc<World>,
    plan: Value,
    backups: Vec<BTreeMap<(String, String), Arc<Object>>>,
    serial: u32,
}

fn job_length() -> Duration {
    Duration::from_secs(fastrand::u64(..150))
}

pub async fn schedule(world: &Arc<World>) {
    let Site { fleet, platform, plan, steps } = Site::start(world);
    let mut chaos = Chaos { fleet, platform, world: world.clone(), plan, backups: Vec::new(), serial: 0 };
    sleep(Duration::from_secs(1)).await;
    chaos.take(Step::Fault, None);
    for _ in 0..fastrand::usize(6..20) {
        chaos.backups.push(world.state().store.objects.clone());
        let node = if fastrand::bool() { chaos.await_action().await } else { None };
        sleep(some_time(if node.is_some() { Duration::from_millis(500) } else { Duration::from_secs(30) })).await;
        let node = chaos.take(pick(&steps), node);
        if world.settings.is_dense {
            chaos.take_burst(&steps, node).await;
        }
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

    /// Takes a few more steps, mostly on `node`. None is a fault, since repairs are what a schedule's time goes on.
    async fn take_burst(&mut self, steps: &[Step], node: String) {
        let steps: Vec<_> = steps.iter().copied().filter(|&step| step != Step::Fault).collect();
        for _ in 0..fastrand::usize(..6) {
            sleep(some_time(Duration::from_secs(2))).await;
            self.take(pick(&steps), if one_in(4) { None } else { Some(node.clone()) });
        }
    }

    /// Returns the node that the step was taken on, which is any node unless one is given.
    fn take(&mut self, step: Step, node: Option<String>) -> String {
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
        node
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
                host.cards.iter().copied().filter(is_gone).filter(|&card| is_deleted || !is_on_record(card)).collect();
            host.dismissed.extend(forgotten);
        });
    }

    /// Ends all that a person would have to end.
    fn relent(&mut self) {
        let world = self.world.clone();
        world.tell(&mut world.state(), "== the trouble stops", String::new);
        world.state().change_weather(|all| {
            for weather in all.values_mut() {
                *weather = Weather { silenced_at: weather.silenced_at, ..Weather::default() };
            }
        });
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
        let claims = world.state().store.list("resourceclaims");
        for claim in claims {
            world.state().store.delete(&world, "resourceclaims", &text(&claim.value["metadata"]["name"]), true);
        }
        for node in &self.fleet.nodes {
            self.fleet.with_host(node, |host| (host.is_disk_full, host.failure_odds) = (false, 0));
            for card in self.fleet.cards(node) {
                self.fleet.inject(node, card, Injection::Released);
            }
            self.fleet.simulator(node).change(|machine| {
                machine.finish_job();
                machine.release_hung_unbinds();
            });
        }
    }
}
