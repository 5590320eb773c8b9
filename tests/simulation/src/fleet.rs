//! The nodes, and the programs that are started again whenever they end.

use std::{
    collections::BTreeMap,
    sync::{Arc, LazyLock},
    time::Duration,
};

use clap::Parser;
use defib_agent::{
    daemon::{InProcessAgent, Injected},
    detect::Signatures,
    simulator::{Injection, Platform, Simulator},
};
use defib_common::{
    PciAddress,
    http::Observable,
    resources::{API_VERSION, HistoryRecord},
};
use serde_json::{Value, json};
use tokio::{task::AbortHandle, time::sleep};

use crate::{
    api,
    process::Process,
    rules,
    world::{CLOCK_STEP_DELAY, World, some_time},
};

/// The GPUs of a small Intel host. The first has VFs. The second shares its slot with a disk.
pub const CARDS: [PciAddress; 2] = [PciAddress::new(0, 3, 0, 0), PciAddress::new(0, 0x21, 0, 0)];
pub(crate) const FIRMWARE: &str = "BMG__21.1182\n";
static SIGNATURES: LazyLock<Arc<Signatures>> = LazyLock::new(|| Signatures::built_in().unwrap().into());
static AGENT: LazyLock<defib_agent::daemon::Options> = LazyLock::new(|| parse(&["--simulate"]));

fn parse<T: clap::Args>(flags: &[&str]) -> T {
    #[derive(Parser)]
    struct Line<T: clap::Args> {
        #[command(flatten)]
        options: T,
    }
    Line::parse_from(["program"].iter().chain(flags)).options
}

pub const ZONE: &str = "topology.kubernetes.io/zone";

pub(crate) fn node(name: &str, zone: &str) -> Value {
    json!({
        "metadata": { "name": name, "labels": { "monitor": "on", ZONE: zone } },
        "spec": { "taints": [{ "key": "theirs", "effect": "PreferNoSchedule" }] },
        "status": { "conditions": [{ "type": "Ready", "status": "True" }] },
    })
}

/// Asks an agent to end, as SIGTERM would.
type Stop = Box<dyn Fn() + Send>;

pub(crate) struct Host {
    pub simulator: Simulator,
    pub cards: Vec<PciAddress>,
    /// Its agent is not started again.
    pub is_gone: bool,
    pub agent: Option<(Arc<Process>, Stop)>,
    /// The most that its agent stays down for.
    pub downtime: Duration,
    /// Seconds that its clock is ahead, and how long it takes to follow a step of the API server's.
    pub clock_error: (i64, Duration),
    /// Its agent dies at the next write but so many halves: just before it, then just after.
    pub fuse: Option<u32>,
    pub is_disk_full: bool,
    /// One hardware write in so many fails.
    pub failure_odds: u32,
    pub has_failed_a_write: bool,
    pub injected_at: BTreeMap<PciAddress, Duration>,
    /// Since when each card has computed wrongly.
    pub wrong_since: BTreeMap<PciAddress, Duration>,
    pub last_checkpoint: Duration,
    /// The cards that may be broken with no event: a person said so, or every record of them is gone.
    pub dismissed: Vec<PciAddress>,
    pub has_dismissed_part: bool,
    pub has_lost_state: bool,
    /// Its state folder was lost during a repair, so what that repair took down stays down.
    pub has_lost_repair: bool,
    pub has_had_bad_driver: bool,
    /// One card's fault may rightly show on its peers.
    pub has_had_fault_of_all_cards: bool,
    /// Its last save was lost, and with it perhaps the word that a service had been stopped.
    pub was_damaged: bool,
}

pub struct Fleet {
    pub(crate) world: Arc<World>,
    pub nodes: Vec<String>,
    budget: usize,
    leaders: BTreeMap<String, (AbortHandle, Arc<dyn Observable>)>,
}

impl Fleet {
    /// Each host has the two `CARDS`.
    pub fn start(world: &Arc<World>, size: usize, budget: usize, plan: Value) -> Self {
        Self::of_hosts(world, (0..size).map(|_| Simulator::small(Platform::Intel)).collect(), budget, plan)
    }

    /// The nodes are in zones `0` and `1` by turns.
    pub fn of_hosts(world: &Arc<World>, simulators: Vec<Simulator>, budget: usize, plan: Value) -> Self {
        let nodes = (0..simulators.len()).map(|index| format!("node{index}")).collect();
        let mut fleet = Self { world: world.clone(), nodes, budget, leaders: BTreeMap::new() };
        std::fs::create_dir_all(world.path("firmware/new")).unwrap();
        std::fs::write(world.path("firmware/new/gfx.bin"), FIRMWARE).unwrap();
        world.state().record.budget = budget;
        world.state().record.plan = serde_json::from_value(plan.clone()).unwrap();
        fleet.apply("GPURecoveryPlan", "plan", plan);
        fleet.lead("leader0");
        for (index, (name, simulator)) in fleet.nodes.iter().zip(simulators).enumerate() {
            let cards = simulator.inspect(|machine| {
                let gpus =
                    machine.functions.iter().filter(|(_, found)| found.class >> 16 == 3 && found.physical.is_none());
                gpus.map(|(address, _)| *address).collect()
            });
            let host = Host {
                simulator,
                cards,
                is_gone: false,
                agent: None,
                downtime: Duration::from_secs(1),
                clock_error: (fastrand::i64(-20..20), CLOCK_STEP_DELAY + some_time(Duration::from_secs(120))),
                fuse: None,
                is_disk_full: false,
                failure_odds: 0,
                has_failed_a_write: false,
                injected_at: BTreeMap::new(),
                wrong_since: BTreeMap::new(),
                last_checkpoint: Duration::ZERO,
                dismissed: Vec::new(),
                has_dismissed_part: false,
                has_lost_state: false,
                has_lost_repair: false,
                has_had_bad_driver: false,
                has_had_fault_of_all_cards: false,
                was_damaged: false,
            };
            let node = node(name, &(index % 2).to_string());
            world.state().hosts.insert(name.clone(), host);
            world.state().store.create(world, "nodes", node).unwrap();
            tokio::spawn(supervise(world.clone(), name.clone()));
        }
        fleet
    }

    /// One that exists already stays as it is.
    pub fn apply(&self, kind: &str, name: &str, spec: Value) {
        let object = json!({ "apiVersion": API_VERSION, "kind": kind, "metadata": { "name": name }, "spec": spec });
        drop(self.world.state().store.create(&self.world, &format!("{}s", kind.to_lowercase()), object));
    }

    pub fn edit(&self, plural: &str, name: &str, change: impl FnOnce(&mut Value)) {
        self.world.state().store.edit(&self.world, plural, name, change);
    }

    /// The object stays for as long as it has finalizers.
    pub fn delete(&self, plural: &str, name: &str) {
        self.world.state().store.delete(&self.world, plural, name, false);
    }

    /// Starts a reconciler, in place of any other of its name.
    pub fn lead(&mut self, name: &str) {
        let (client, options) =
            (api::client(&self.world, name), parse(&["--max-unavailable", &self.budget.to_string()]));
        let (world, caller) = (self.world.clone(), name.to_owned());
        let connect = Box::new(move |_| Ok(api::dpu_cluster_client(&world, &caller)));
        let (metrics, work) = defib_reconciler::run_unelected(client, connect, options);
        let task = tokio::task::spawn_local(work);
        self.depose(name);
        self.leaders.insert(name.into(), (task.abort_handle(), metrics));
    }

    pub(crate) fn lead_unless_led(&mut self, name: &str) {
        if !self.leaders.contains_key(name) {
            self.lead(name);
        }
    }

    pub(crate) fn depose(&mut self, name: &str) {
        if let Some((task, _)) = self.leaders.remove(name) {
            task.abort();
        }
    }

    /// What Prometheus would scrape from the first reconciler.
    pub fn metrics(&self) -> String {
        self.leaders["leader0"].1.metrics().unwrap()
    }

    /// An object as the API server has it, or null.
    pub fn object(&self, plural: &str, name: &str) -> Value {
        self.world.state().store.get(plural, name).map(|object| object.value.clone()).unwrap_or_default()
    }

    pub fn now(&self) -> jiff::Timestamp {
        self.world.now()
    }

    /// Makes the API server's clock jump. Each program follows a minute or more later.
    pub fn step_clock(&self, seconds: i64) {
        self.world.step_clock(jiff::SignedDuration::from_secs(seconds));
    }

    /// How often something has happened so far.
    pub fn count_of(&self, what: &str) -> u64 {
        self.world.state().tally.get(what).copied().unwrap_or(0)
    }

    /// The records that the node's agent has stored in the cluster.
    pub fn history(&self, node: &str) -> Vec<HistoryRecord> {
        let objects = self.world.state().store.list("devicehistories");
        let lists = objects
            .iter()
            .filter_map(|object| serde_json::from_value::<Vec<_>>(object.value["spec"]["nodes"][node].clone()).ok());
        lists.flatten().filter(HistoryRecord::is_fault).collect()
    }

    /// Kills the node's agent for good.
    pub fn stop_agent(&self, node: &str) {
        self.with_host(node, |host| host.is_gone = true);
        self.kill(node);
    }

    /// Takes a snapshot of etcd. Returns a function that restores it, after which every watch begins again with a list.
    pub fn back_up(&self) -> impl FnOnce() {
        let objects = self.world.state().store.objects.clone();
        move || self.world.state().store.roll_back(&self.world, objects)
    }

    pub fn truncate_journal(&self, node: &str) {
        self.kill(node);
        self.with_host(node, |host| host.was_damaged = true);
        let journal = self.world.path(&format!("{node}/journal.json"));
        std::fs::File::options().write(true).open(journal).unwrap().set_len(fastrand::u64(..500)).unwrap();
    }

    /// Kills the node's agent, and deletes its state folder.
    pub fn lose_state(&self, node: &str) {
        self.kill(node);
        let was_repairing = rules::last_state(&self.world, node)["repair"].is_object();
        std::fs::remove_dir_all(self.world.path(node)).ok();
        self.world.state().record.lose_journal(node);
        self.with_host(node, |host| {
            host.has_lost_state = true;
            host.has_lost_repair |= was_repairing;
        });
    }

    pub fn cards(&self, node: &str) -> Vec<PciAddress> {
        self.world.state().hosts[node].cards.clone()
    }

    pub fn simulator(&self, node: &str) -> Simulator {
        self.world.state().hosts[node].simulator.clone()
    }

    pub fn inject(&self, node: &str, card: PciAddress, injection: Injection) {
        self.simulator(node).inject(card, injection).unwrap();
        self.with_host(node, |host| {
            use Injection::*;
            let is_fault_of_card = !matches!(
                injection,
                Held | Released | Hang | Forged | DimmFails | DiskWorn | PortDown | PortFlaps | FanSlow | HostMended
            );
            if is_fault_of_card {
                host.injected_at.insert(card, self.world.elapsed());
            }
            match injection {
                WrongAnswers => _ = host.wrong_since.entry(card).or_insert(self.world.elapsed()),
                SlowUnderLoad | HangsUnderLoad | FaultsUnderLoad | Swapped => _ = host.wrong_since.remove(&card),
                _ => {}
            }
            host.has_had_fault_of_all_cards |= matches!(
                injection,
                XidFallenOff | SmiHangs | AmdgpuResetFails | AmdgpuResetHangs | RasError | FabricLinkDown
            );
            host.agent.iter().for_each(|(process, _)| process.bell.notify_waiters());
        });
    }

    pub(crate) fn with_host(&self, node: &str, change: impl FnOnce(&mut Host)) {
        change(self.world.state().hosts.get_mut(node).unwrap());
    }

    pub fn light_fuse(&self, node: &str, halves: u32) {
        self.with_host(node, |host| host.fuse = Some(halves));
    }

    /// Kills the node's agent, which is then started again.
    pub fn kill(&self, node: &str) {
        self.with_host(node, |host| host.agent.iter().for_each(|(process, _)| process.kill()));
    }

    /// Takes the API server away from these programs, and gives it back to all others.
    pub fn cut_off(&self, programs: &[&str]) {
        let weather = api::Weather { is_cut_off: true, ..api::Weather::default() };
        self.world
            .state()
            .change_weather(|all| *all = programs.iter().map(|name| (name.to_string(), weather)).collect());
    }

    /// From now on each way of the program's requests takes up to `delay` longer.
    pub fn slow_down(&self, program: &str, delay: Duration) {
        self.world.state().change_weather(|all| all.entry(program.into()).or_default().delay = delay);
    }

    /// The program's open watch of this kind says nothing more, until the program's limit on a read ends it.
    pub fn silence_watch(&self, program: &str, plural: &'static str) {
        self.world.state().change_weather(|all| {
            let weather = all.entry(program.into()).or_default();
            weather.silenced_at = self.world.elapsed();
            weather.silenced_kind = Some(plural);
        });
    }

    /// Creates the node's one pod, or changes whether a disruption budget protects it.
    pub fn protect_pod(&self, node: &str, is_protected: bool) {
        let labels = json!({ "protected": if is_protected { "yes" } else { "no" } });
        let metadata = json!({ "name": node, "namespace": "default", "labels": labels });
        let pod = json!({ "metadata": metadata, "spec": { "nodeName": node, "containers": [] } });
        let store = &mut self.world.state().store;
        if store.create(&self.world, "pods", pod).is_err() {
            store.edit(&self.world, "pods", node, |pod| pod["metadata"]["labels"] = labels);
        }
    }

    pub fn fill_disk(&self, node: &str, is_full: bool) {
        self.with_host(node, |host| host.is_disk_full = is_full);
    }

    /// Kills the node's agent, and deletes its last save.
    pub fn lose_last_save(&self, node: &str) {
        self.kill(node);
        self.with_host(node, |host| host.was_damaged = true);
        std::fs::remove_file(self.world.path(&format!("{node}/journal.json"))).unwrap();
    }

    pub fn cut_power(&self, node: &str) {
        self.simulator(node).change(|machine| machine.is_going_down = true);
        self.kill(node);
    }

    pub fn events(&self, node: &str) -> Vec<defib_common::resources::RecoveryEvent> {
        let object = self.world.state().store.get("noderecoveries", node).ok();
        object
            .and_then(|object| serde_json::from_value(object.value["status"]["events"].clone()).ok())
            .unwrap_or_default()
    }
}

async fn supervise(world: Arc<World>, node: String) {
    let mut options = AGENT.clone();
    (options.node_name, options.state_dir) = (Some(node.clone()), world.path(&node));
    (options.config_dir, options.firmware_root) = (world.path("config"), world.path("firmware"));
    while !world.state().hosts[&node].is_gone {
        let simulator = world.state().hosts[&node].simulator.clone();
        if simulator.inspect(|machine| machine.is_going_down) {
            simulator.change(|machine| machine.boot());
            world.tell(&mut world.state(), &format!("{node} boots"), String::new);
        }
        std::fs::create_dir_all(&options.state_dir).unwrap();
        let (process, in_process) = (Process::new(&world, &node), InProcessAgent::default());
        world.state().hosts.get_mut(&node).unwrap().agent = Some((process.clone(), Box::new(in_process.stopper())));
        let (tasks, own, options) = (process.clone(), process.clone(), options.clone());
        let injected = Injected {
            client: api::client(&world, &node),
            simulator: simulator.clone(),
            signatures: SIGNATURES.clone(),
            spawn: Box::new(move |task| tasks.spawn_task(task)),
        };
        process.spawn_thread(Box::new(move || {
            in_process.run(&options, &injected).unwrap();
            own.kill();
        }));
        let _presence = Presence(&world, &node);
        process.ended.notified().await;
        let downtime = world.state().hosts[&node].downtime;
        sleep(some_time(downtime)).await;
    }
}

/// The world refers to the process and the process to the world, so one of them has to let go.
struct Presence<'a>(&'a World, &'a str);

impl Drop for Presence<'_> {
    fn drop(&mut self) {
        self.0.state().hosts.get_mut(self.1).unwrap().agent = None;
    }
}
