//! Keeps the table of kernel messages that no signature knows. Such a message can be evidence, but never a fault.

use std::{sync::atomic::AtomicBool, time::Duration};

use defib_common::{
    PciAddress, clock,
    resources::{BaselineSource, MessageTemplate, NodeStatus, StateReason},
};
use defib_signatures::unknown::{Baseline, Context, Message, Table};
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

/// How long a change to the table may wait to be saved, so that a chatty driver does not cost a write for each line.
const SAVE_PAUSE: Duration = Duration::from_secs(60);
/// How long the status may list old templates when no notice calls for a write to the API server anyway.
const LIST_PAUSE: Duration = Duration::from_secs(600);

/// What to do about an unknown message that is new or frequent.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Mode {
    /// Only add the message to the table.
    Learn,
    /// Also log the message, and list it in the status.
    Report,
}

/// The table of unknown messages, and the file that it is saved in.
pub struct UnknownMessages {
    table: Table,
    journal: Journal<Table>,
    /// When the table is next saved, on the host's steady clock. Absent while the file is up to date.
    save_at: Option<Duration>,
    /// The templates as the status lists them.
    listed: Vec<MessageTemplate>,
    /// When `listed` is next brought up to date, on the host's steady clock. Absent while it is.
    list_at: Option<Duration>,
}

impl UnknownMessages {
    /// The table can be learnt again, so a damaged one is begun afresh without a warning.
    pub fn new(opened: Opened<Table>) -> Self {
        let listed = opened.state.templates();
        Self { table: opened.state, journal: opened.journal, save_at: None, listed, list_at: None }
    }

    /// Has the table saved and listed in a while.
    fn note_change(&mut self, clock: Duration) {
        self.save_at.get_or_insert(clock + SAVE_PAUSE);
        self.list_at.get_or_insert(clock + LIST_PAUSE);
    }

    /// Has the table saved and listed at once.
    fn note_urgent_change(&mut self, clock: Duration) {
        self.save_at = Some(clock);
        self.list_at = Some(clock);
    }

    /// Notes which templates have led up to a device's new fault.
    pub(super) fn note_fault(&mut self, node: &NodeState, device: PciAddress, now: Timestamp) {
        if self.table.note_fault(device, now) {
            self.note_urgent_change(node.clock());
        }
    }

    pub(super) fn report(&self, status: &mut NodeStatus) {
        status.unknown_messages = self.table.notices(clock::now());
        status.message_templates = self.listed.clone();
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
    const WAITING_MESSAGE: &str = "fetching the baseline";
    const LONGEST_PAUSE: Duration = Retry::LONGEST_LOGIN_PAUSE;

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
    /// Asks for the baseline of each device's plan to be fetched.
    pub fn want_baselines(node: &NodeState, wanted: &mut Wanted) {
        for fetch in FetchBaseline::all(node) {
            wanted.add(fetch);
        }
    }

    /// Why a plan's baseline could not be fetched or read, if one could not.
    pub fn baseline_error(node: &NodeState) -> Option<String> {
        let mut causes = FetchBaseline::all(node).filter_map(|fetch| node.preflights.output(&fetch).err());
        let failure = causes.find(|cause| cause.reason != StateReason::Preparing)?;
        Some(format!("a plan's health.baseline is not in use: {}", failure.message))
    }

    /// Adds the unknown messages among `observations` to the table. Returns whether there is anything to publish.
    pub(super) fn note_unknown_messages(
        &mut self,
        node: &mut NodeState,
        observations: &[Observation],
        mode: Mode,
        now: Timestamp,
    ) -> bool {
        let mut should_publish = false;
        for observation in observations {
            if let Observation::Unknown { address, message, severity } = observation {
                should_publish |= self.note_unknown_message(node, *address, message, *severity, mode, now);
            }
        }
        should_publish
    }

    fn note_unknown_message(
        &mut self,
        node: &mut NodeState,
        named_address: Option<PciAddress>,
        text: &str,
        severity: u8,
        mode: Mode,
        now: Timestamp,
    ) -> bool {
        let Some(address) = managed_device_for(node, named_address) else { return false };
        let fetch = FetchBaseline::of(node, address);
        let no_baseline = Baseline::default();
        let baseline = fetch.and_then(|fetch| node.preflights.output(&fetch).ok()).unwrap_or(&no_baseline);
        // What a driver says because of a reset is not worth reporting.
        let is_by_repair = if named_address.is_some() { node.is_taken_down(address) } else { node.repair.is_some() };
        let context = if mode == Mode::Learn || is_by_repair {
            Context::Learning
        } else if node.events.has_fault(address) {
            Context::Faulty
        } else {
            Context::Healthy
        };
        let messages = &mut self.unknown_messages;
        let notice = messages.table.observe(&Message { device: address, text, severity, context }, now, baseline);
        // The first start learns a whole log, and the status has yet to be written.
        if notice.is_some() || mode == Mode::Learn {
            messages.note_urgent_change(node.clock());
        } else {
            messages.note_change(node.clock());
        }
        let Some(notice) = notice else { return false };
        tracing::warn!(device = %address, "a kernel message is unknown and {}: {}", notice.reason, notice.example);
        // A message that names no device may be about any GPU, so it is no evidence against this one.
        if named_address.is_some() {
            let signal = Signal {
                address,
                reaches_below: false,
                source: "kmsg",
                text: format!("unknown and {}: {}", notice.reason, notice.example),
                fault: None,
                phase: None,
                flags: Default::default(),
            };
            self.add_evidence(node, address, &signal, now);
        }
        true
    }

    /// Lists and saves the table if that is due. Returns whether it was saved.
    pub fn save_unknown_messages(&mut self, node: &NodeState) -> bool {
        let messages = &mut self.unknown_messages;
        if messages.list_at.take_if(|due| node.clock() >= *due).is_some() {
            messages.listed = messages.table.templates();
        }
        let is_due = messages.save_at.take_if(|due| node.clock() >= *due || node.is_stopping).is_some();
        if is_due {
            messages.journal.save(&messages.table);
        }
        is_due
    }
}

/// The managed device whose card has the named function. A message of NVIDIA's driver that names no function goes to
/// that driver's first GPU.
fn managed_device_for(node: &NodeState, named_address: Option<PciAddress>) -> Option<PciAddress> {
    let mut devices = node.devices.iter().map(|device| &device.info);
    let owner = match named_address {
        Some(address) if node.devices.contains(address) => return Some(address),
        Some(address) => devices.find(|info| info.card.endpoints.iter().any(|function| function.address == address)),
        None => devices.find(|info| info.last_driver.as_deref() == Some("nvidia")),
    };
    owner.map(|info| info.address())
}
