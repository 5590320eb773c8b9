//! Keeps the table of kernel messages that no signature knows. What it notices is evidence, and never a fault.

use std::{sync::atomic::AtomicBool, time::Duration};

use defib_common::{
    PciAddress, clock,
    resources::{BaselineSource, StateReason, UnknownMessage},
};
use defib_signatures::unknown::{Baseline, Table};
use jiff::Timestamp;

use super::{FaultDetector, Observation, Signal};
use crate::{
    background::Retry,
    firmware::source::FetchRequest,
    journal::{Journal, Opened},
    node_state::NodeState,
    preflight::{Preflight, Wanted},
    setup::Setup,
};

/// A chatty driver must not cost a write for each line.
const SAVE_PAUSE: Duration = Duration::from_secs(60);

pub struct UnknownMessages {
    table: Table,
    journal: Journal<Table>,
    /// Absent while the file has it all.
    save_at: Option<Duration>,
}

impl UnknownMessages {
    /// The table can be learnt again, so a damaged one is begun afresh without a warning.
    pub fn new(opened: Opened<Table>) -> Self {
        Self { table: opened.state, journal: opened.journal, save_at: None }
    }
}

/// Fetches and reads a plan's baseline of harmless messages.
#[derive(PartialEq)]
struct FetchBaseline(FetchRequest);

impl FetchBaseline {
    fn of(node: &NodeState, address: PciAddress) -> Option<Self> {
        let BaselineSource { source, file, checksum } = node.policy_of(address)?.policy.health.baseline.clone()?;
        Some(Self(FetchRequest { source, files: vec![(file, Some(checksum))] }))
    }

    fn all(node: &NodeState) -> impl Iterator<Item = Self> {
        node.devices.iter().filter_map(|device| Self::of(node, device.info.address()))
    }
}

impl Preflight for FetchBaseline {
    type Output = Baseline;
    const DOING: &str = "fetching the baseline";
    const LONGEST_PAUSE: Duration = Retry::LOGIN;

    fn run(&self, setup: &Setup, _: &dyn Fn(String), cancel: &AtomicBool) -> Result<Baseline, String> {
        let fetched = setup.store.fetch(&self.0, &drop, cancel)?;
        let file = fetched.files.first().ok_or("nothing was fetched")?;
        Baseline::read(&file.path).map_err(|why| format!("{}: {why}", file.name))
    }

    fn log_success(&self) {
        for (name, _) in &self.0.files {
            tracing::info!("the baseline {name} is loaded");
        }
    }
}

impl FaultDetector {
    pub fn want_baselines(node: &NodeState, wanted: &mut Wanted) {
        for fetch in FetchBaseline::all(node) {
            wanted.add(fetch);
        }
    }

    pub fn baseline_error(node: &NodeState) -> Option<String> {
        let mut causes = FetchBaseline::all(node).filter_map(|fetch| node.preflights.output(&fetch).err());
        let failure = causes.find(|cause| cause.reason != StateReason::Preparing)?;
        Some(format!("a plan's health.baseline is not in use: {}", failure.message))
    }

    pub fn unknown_messages(&self) -> Vec<UnknownMessage> {
        self.unknown_messages.table.notices(clock::now())
    }

    /// Returns whether there is anything to publish.
    pub(super) fn mine_all(
        &mut self,
        node: &mut NodeState,
        observations: &[Observation],
        is_learning: bool,
        now: Timestamp,
    ) -> bool {
        let mut is_news = false;
        for observation in observations {
            if let Observation::Unknown { address, message } = observation {
                is_news |= self.mine(node, *address, message, is_learning, now);
            }
        }
        is_news
    }

    fn mine(
        &mut self,
        node: &mut NodeState,
        named: Option<PciAddress>,
        message: &str,
        is_learning: bool,
        now: Timestamp,
    ) -> bool {
        let Some(address) = listed_under(node, named) else { return false };
        let fetch = FetchBaseline::of(node, address);
        let no_baseline = Baseline::default();
        let baseline = fetch.and_then(|fetch| node.preflights.output(&fetch).ok()).unwrap_or(&no_baseline);
        // What a reset makes a driver say is no news.
        let is_by_repair = if named.is_some() { node.is_taken_down(address) } else { node.repair.is_some() };
        let messages = &mut self.unknown_messages;
        let notice = messages.table.observe(address, message, now, baseline, is_learning || is_by_repair);
        let save_at = node.clock() + if notice.is_some() { Duration::ZERO } else { SAVE_PAUSE };
        messages.save_at = Some(messages.save_at.map_or(save_at, |earlier| earlier.min(save_at)));
        let Some(notice) = notice else { return false };
        tracing::warn!(device = %address, "a kernel message is unknown and {}: {}", notice.reason, notice.example);
        // A message that names no device may be about any GPU, so it is no evidence against this one.
        if named.is_some() {
            let (text, flags) = (format!("unknown and {}: {}", notice.reason, notice.example), Default::default());
            let signal =
                Signal { address, reaches_below: false, source: "kmsg", text, fault: None, phase: None, flags };
            self.add_evidence(node, address, &signal, now);
        }
        true
    }

    /// Saves the table if that is due, and returns whether it was.
    pub fn save_unknown_messages(&mut self, node: &NodeState) -> bool {
        let messages = &mut self.unknown_messages;
        let is_due = messages.save_at.take_if(|due| node.clock() >= *due || node.is_stopping).is_some();
        if is_due {
            messages.journal.save(&messages.table);
        }
        is_due
    }
}

/// The managed device whose card has the function. A message of NVIDIA's driver that names none goes to its first GPU.
fn listed_under(node: &NodeState, named: Option<PciAddress>) -> Option<PciAddress> {
    let mut devices = node.devices.iter().map(|device| &device.info);
    let owner = match named {
        Some(address) if node.devices.contains(address) => return Some(address),
        Some(address) => devices.find(|info| info.card.endpoints.iter().any(|own| own.address == address)),
        None => devices.find(|info| info.last_driver.as_deref() == Some("nvidia")),
    };
    owner.map(|info| info.address())
}
