//! Tests this host's cards under load with no agent, for `defib test`.

use std::{collections::BTreeMap, sync::Arc};

use defib_common::{
    PciAddress, gate,
    resources::{GPURecoveryPlan, NamedPolicy, RequestedTest, RunningTest, TestResult, TestTrigger},
};

use crate::{
    detect::{self, Depth, Listener, SeenFault, Signatures},
    host::Host,
    link::standalone::this_node,
    load_test::{KernelLog, LoadTests, slowness},
    pci::{DeviceInfo, Tree},
};

pub struct LocalTests {
    host: Arc<dyn Host>,
    tree: Tree,
    listener: Listener,
    policies: Vec<NamedPolicy>,
    results: BTreeMap<PciAddress, TestResult>,
}

impl LocalTests {
    pub fn new(host: Arc<dyn Host>, plans: &[GPURecoveryPlan], signatures: Signatures) -> anyhow::Result<Self> {
        let tree = Tree::read(&*host).map_err(|error| anyhow::anyhow!("cannot read the PCI tree: {error}"))?;
        let listener = Listener::open(host.clone(), None, None, Some(Arc::new(signatures)))?;
        let node = this_node(&nix::unistd::gethostname()?.to_string_lossy(), String::new());
        Ok(Self { host, tree, listener, policies: gate::policies(plans, &node), results: BTreeMap::new() })
    }

    /// Blocks until the test has ended. `on_progress` is called several times a second.
    pub fn run(&mut self, address: PciAddress, test: RequestedTest, mut on_progress: impl FnMut(RunningTest)) {
        let host = &*self.host;
        let Some(card) = self.tree.get(address) else { return };
        let device = DeviceInfo::survey(host, &self.tree, card, None);
        let plan = self.policies.iter().find(|named| card.is_covered_by(&named.policy));
        let mut policy = plan.map(|named| named.policy.clone()).unwrap_or_default();
        if let Some(seconds) = test.seconds {
            policy.tests.get_or_insert_default().long_seconds = seconds;
        }
        // Only a fault from here on counts against the card.
        let listener = &mut self.listener;
        listener.catch_up();
        let overruns = listener.overruns();
        let mut fault = None;
        let mut look_for_fault = || {
            let messages = listener.catch_up();
            let logged = detect::signals_since_driver_start(&messages, &device).into_iter().find_map(|signal| {
                Some(SeenFault { text: signal.as_fault()?.text, is_own: !signal.flags.is_secondary })
            });
            fault = fault.take().or(logged);
            fault.clone()
        };
        let tests = LoadTests { card, kinds: &[test.kind], trigger: TestTrigger::Requested, policy: &policy };
        let mut run = tests.run(host, &mut |progress| {
            on_progress(progress);
            look_for_fault().map(|fault| fault.text)
        });
        let probed = || Some(SeenFault { text: detect::probe(host, card, Depth::Quick).ok()??.text, is_own: true });
        let fault = look_for_fault().or_else(probed);

        KernelLog::judge(fault, &overruns, &listener.overruns()).apply_to(&mut run);
        self.results.extend(run.results.into_iter().map(|result| (address, result)));
    }

    /// The card's result. With no past, it is slow only beside the siblings that have been tested so far.
    pub fn result(&self, address: PciAddress) -> Option<TestResult> {
        let result = self.results.get(&address)?.clone();
        let model = |address| self.tree.get(address).map(|card| card.ids);
        let siblings = self.results.iter().filter(|(other, _)| **other != address && model(**other) == model(address));
        let siblings: Vec<_> = siblings.filter_map(|(_, sibling)| sibling.figures).collect();
        Some(TestResult { slow: result.figures.and_then(|figures| slowness(&figures, &[], &siblings)), ..result })
    }
}
