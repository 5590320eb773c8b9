//! The agent's parts on a simulated host, for unit tests. It has no gate and no journal, and starts no process.

use std::{
    sync::{Arc, mpsc},
    time::Duration,
};

use defib_common::{PciAddress, clock, resources::*};

use crate::{
    attempt::Checks,
    background::{Background, Report},
    detect::{FaultDetector, Listener, UnknownMessages},
    firmware::{Access, source::Store},
    hooks::Hooks,
    journal::Journal,
    node_state::NodeState,
    secrets::Secrets,
    setup::Setup,
    simulator::{Injection, Platform, Simulator},
    state::{State, TrackedEvent},
    work::{self, Kinds, Review},
};

pub struct TestNode {
    pub host: Simulator,
    pub node: NodeState,
    pub detector: FaultDetector,
    pub kinds: Kinds,
    /// The firmware root.
    pub folder: tempfile::TempDir,
    inbox: mpsc::Receiver<Report>,
}

impl TestNode {
    pub fn new(platform: Platform) -> Self {
        let (host, folder, state) = (Simulator::new(platform), tempfile::tempdir().unwrap(), State::default());
        host.change(|machine| machine.skipped_time = Some(Duration::ZERO));
        let (sender, inbox) = mpsc::channel();
        let secrets = Secrets::new(folder.path());
        let setup = Setup {
            host: Arc::new(host.clone()),
            node_name: "node".into(),
            fault_injector: None,
            dry_run: false,
            standalone: true,
            allow_virtual_slots: false,
            hooks: Hooks::default(),
            evidence_folder: folder.path().join("evidence"),
            store: Store::new(folder.path().join("cache"), folder.path().into(), secrets.clone()),
            access: Access { secrets, node_name: "node".into(), is_simulated: true },
            wake: Arc::new(|| {}),
            background: Background::new(move |report| drop(sender.send(report))),
        };
        let listener = Listener::open(setup.host.clone(), None, None, None).unwrap();
        let unknown_messages = UnknownMessages::new(Journal::open(folder.path(), "messages").unwrap());
        let mut detector = FaultDetector::new(listener, unknown_messages, work::rollout_devices, &state, false);
        let mut node = NodeState::load(setup, Vec::new(), &state, false, clock::now());
        detector.start(&mut node, false, true, clock::now());
        Self { host, node, detector, kinds: Kinds::load(&state), folder, inbox }
    }

    pub fn gpu(&self, index: usize) -> PciAddress {
        let mut gpus = self.node.devices.iter().filter(|device| device.info.function.class >> 16 == 3);
        gpus.nth(index).unwrap().info.address()
    }

    pub fn inject(&mut self, address: PciAddress, injection: Injection) {
        self.host.inject(address, injection).unwrap();
        self.detector.catch_up(&mut self.node, clock::now());
    }

    pub fn pass_time(&self, time: Duration) {
        self.host.change(|machine| machine.skipped_time = machine.skipped_time.map(|skipped| skipped + time));
    }

    /// `spec` is a `NodeSpec`.
    pub fn set_rollouts(&mut self, spec: serde_json::Value) {
        self.node.spec.set_rollouts(&NodeSpec { uid: "uid".into(), ..serde_json::from_value(spec).unwrap() });
        self.detector.survey(&mut self.node, clock::now());
        self.kinds.on_new_rollouts(&mut self.node, clock::now());
        self.review();
    }

    pub fn review(&mut self) {
        let Self { node, detector, kinds, .. } = self;
        let (checks, now) = (&Checks::new(false), clock::now());
        kinds.before_review(node, detector, now);
        Review { node, kinds, detector, checks, journal_error: None, now }.refresh_all();
        kinds.after_review(node, now);
        Review { node, kinds, detector, checks, journal_error: None, now }.refresh_all();
    }

    pub fn next_report(&self) -> Report {
        self.inbox.recv_timeout(Duration::from_secs(60)).expect("no job has reported")
    }

    /// Reviews after each report of a preflight or a vendor's tool, until `is_done`.
    pub fn run_until(&mut self, is_done: impl Fn(&Self) -> bool) {
        while !is_done(self) {
            self.node.read_versions();
            let (mut report, clock) = (self.next_report(), self.node.clock());
            self.node.preflights.receive(&mut report, clock);
            self.node.devices.receive(&mut report, clock);
            self.review();
        }
    }

    pub fn only_open_event(&self) -> &TrackedEvent {
        let open: Vec<_> = self.node.events.open().collect();
        assert_eq!(open.len(), 1, "{open:#?}");
        open[0]
    }

    pub fn status(&self) -> NodeStatus {
        let mut status = NodeStatus::default();
        self.kinds.report(&self.node, &mut status);
        status
    }
}

/// What a gate would grant for the event's option of that type.
pub fn grant_for(event: &RecoveryEvent, r#type: RecoveryType) -> Work {
    let option = event.option(r#type).unwrap();
    Work {
        uid: String::new(),
        boot_id: String::new(),
        attempt: event.attempt_number(),
        r#type,
        affected_devices: option.affected_devices.clone(),
        firmware_digest: option.firmware_digest.clone(),
        plan: event.plan.clone(),
        approval_id: "approval".into(),
        by_name: true,
        approved_by: None,
    }
}
