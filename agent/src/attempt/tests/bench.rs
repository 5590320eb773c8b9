//! A test bench that runs a repair on the simulator, under an agent that can be made to die.

use std::{
    cell::{Cell, RefCell},
    panic::{AssertUnwindSafe, catch_unwind, resume_unwind},
};

use defib_common::{
    PciAddress,
    resources::{Policy, RecoveryType},
};

use crate::{
    attempt::*,
    pci::{self, Baseline, Conditions, DeviceInfo, Tree, Waking},
    secrets::Secrets,
    simulator::{Injection, Simulator},
    state::Target,
};

pub struct Bench {
    pub host: Simulator,
    pub journal: RefCell<Record>,
    /// The point at which the agent dies. Each checkpoint has two such points: before it is saved, and after.
    pub dies_at: Cell<Option<usize>>,
    /// The host's configuration before the repair.
    before: Vec<String>,
}

impl Supervisor for Bench {
    fn checkpoint(&self, checkpoint: Checkpoint) -> Acknowledgement {
        self.maybe_die();
        self.journal.borrow_mut().progress = checkpoint.progress;
        self.maybe_die();
        Acknowledgement::default()
    }
}

pub fn access() -> Access {
    Access { secrets: Secrets::new("/nonexistent".as_ref()), node_name: "n".into(), is_simulated: true }
}

/// All that a repair must leave as it found it.
fn configuration(host: &Simulator) -> Vec<String> {
    host.change(|machine| {
        let functions = machine.functions.iter().map(|(address, found)| {
            let settings =
                (&found.driver, &found.driver_override, &found.reset_methods, found.vf_autoprobe, found.bridge_control);
            format!("{address} {} {settings:?}", found.listed)
        });
        let slots = machine.slots.iter().map(|slot| format!("slot {} {}", slot.name, slot.enabled));
        let services = machine.services.iter().map(|(name, service)| format!("{name} {}", service.running));
        let partitions = machine.functions.iter().map(|(address, gpu)| {
            format!(
                "{address} has {} partitions and {} MIG instances",
                gpu.extra_partitions,
                gpu.nvidia.mig_instances.len()
            )
        });
        functions.chain(slots).chain(services).chain(partitions).collect()
    })
}

impl Bench {
    /// A bench with a grant to repair `gpu`, which is surveyed before it is given the fault.
    pub fn granted(host: Simulator, gpu: PciAddress, kind: RecoveryType, fault: Injection, paused: &[&str]) -> Self {
        host.change(|machine| machine.skipped_time = Some(Duration::ZERO));
        let tree = Tree::read(&host).unwrap();
        let device = DeviceInfo::survey(&host, &tree, tree.get(gpu).unwrap(), None);
        let mut baseline = Baseline::default();
        baseline.follow(&device);
        let read = |function: &pci::Function| {
            Some((function.address, crate::vendor::of(&function.ids)?.read_state(&host, function).unwrap()?))
        };
        let gpu_states = tree.functions().filter(|function| function.is_accelerator()).filter_map(read).collect();
        host.inject(gpu, fault).unwrap();
        let mut policy = Policy::default();
        policy.pause.services = paused.iter().map(ToString::to_string).collect();
        let record = Record {
            event_id: "evt-test".parse().unwrap(),
            r#type: kind,
            scope: pci::scope(
                &host,
                &tree,
                &device,
                kind,
                Conditions { paused: &policy.pause.services, ..Conditions::new(Waking::Allowed) },
            )
            .unwrap(),
            policy,
            claimed: true,
            restarts: 0,
            rebooted: false,
            standalone: None,
            progress: Progress { gpu_states, ..Progress::new(Vec::new()) },
            target: Target::Card(CardWork { device, baseline, flash: None, capture_before_reset: None }.into()),
        };
        Self { before: configuration(&host), host, journal: record.into(), dies_at: Cell::new(None) }
    }

    fn maybe_die(&self) {
        let left = self.dies_at.take();
        self.dies_at.set(left.and_then(|left| left.checked_sub(1)));
        if left == Some(0) {
            resume_unwind(Box::new("the agent dies"));
        }
    }

    /// Runs the attempt from the journal, as a newly started agent would. Returns `None` if the agent died.
    pub fn run(&self) -> Option<Outcome> {
        let record = self.journal.borrow().clone();
        let grant = Grant::from_journal(&record).unwrap();
        let access = access();
        let outcome = catch_unwind(AssertUnwindSafe(|| {
            let environment = Environment {
                host: &self.host,
                grant: &grant,
                hooks: &Hooks::default(),
                access: &access,
                evidence_folder: std::path::Path::new("unused"),
                supervisor: self,
            };
            let work = record.card().unwrap().clone();
            crate::attempt::run(environment, record, work)
        }));
        self.journal.borrow_mut().restarts += 1;
        outcome.map_err(|panic| assert_eq!(panic.downcast_ref(), Some(&"the agent dies"))).ok()
    }

    /// Runs the attempt, and once more if the agent dies. Returns the outcome, and whether the agent died.
    pub fn run_with_restart(&self) -> (Outcome, bool) {
        match self.run() {
            Some(outcome) => (outcome, false),
            None => (self.run().unwrap(), true),
        }
    }

    pub fn writes(&self) -> usize {
        self.host.change(|machine| machine.writes)
    }

    pub fn work(&self) -> std::cell::RefMut<'_, CardWork> {
        std::cell::RefMut::map(self.journal.borrow_mut(), |record| match &mut record.target {
            Target::Card(work) => &mut **work,
            other => panic!("{other:?} is no card"),
        })
    }

    /// The endpoints that have been reset, each as often as it was.
    pub fn resets(&self) -> Vec<PciAddress> {
        self.host.change(|machine| {
            let endpoints = machine.functions.iter().filter(|(_, found)| found.secondary_bus.is_none());
            endpoints.flat_map(|(address, found)| vec![*address; found.resets as usize]).collect()
        })
    }

    /// Asserts that only the card and its peers were reset, that the outcome is truthful, and that the host's
    /// configuration is as it was.
    #[track_caller]
    pub fn assert_left_whole(&self, outcome: &Outcome, context: &str) {
        let record = self.journal.borrow().clone();
        let device = record.card().unwrap().device.clone();
        let scope = record.scope;
        let is_cured = self.host.change(|machine| machine.functions[&device.address()].fault.is_none());
        let endpoints = device.card.endpoints.iter().map(|endpoint| endpoint.address);
        let allowed_buses: Vec<_> = endpoints.chain(scope.peers).map(PciAddress::bus).collect();
        assert!(
            self.resets().iter().all(|reset| allowed_buses.contains(&reset.bus())),
            "{context}: {:?}",
            self.resets()
        );
        assert!(is_cured || outcome.result != AttemptResult::Succeeded, "{context}: a false success");
        assert!(outcome.touched_hardware || self.writes() == 0, "{context}");
        let after = configuration(&self.host);
        let changed: Vec<_> = after.iter().zip(&self.before).filter(|(after, before)| after != before).collect();
        assert!(changed.is_empty(), "{context}: {outcome:?} left {changed:#?}");
    }
}
