//! Runs each health source from time to time, on a background thread, and never twice at once.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use defib_common::{PciAddress, resources::HealthChecks};
use defib_signatures::health::Part;
use jiff::{SignedDuration, Timestamp};

use super::plan_of;
use crate::{
    background::{Job, Report},
    detect::{
        FaultDetector,
        sources::{Card, Context, HealthSource, Sample, SourceId},
    },
    node_state::NodeState,
    state::{DeviceRecord, KnownPorts, TrackedEvent},
    vendor::nvidia,
};

/// How many times longer a source rests after a sample in which it found nothing to judge.
const EMPTY_SAMPLE_PAUSE: u32 = 4;
const LONGEST_PAUSE: Duration = Duration::from_secs(6 * 3600);
/// A port that has been down or slow for this long, with no event, is taken to be so on purpose.
const PORT_MEMORY: SignedDuration = SignedDuration::from_hours(7 * 24);

/// A source comes back from its thread together with its sample.
type Sampled = (Box<dyn HealthSource>, Sample);

#[derive(Default)]
pub struct Samplers(BTreeMap<SourceId, Sampler>);

#[derive(Default)]
struct Sampler {
    /// Absent before the first sample, and while one is being taken.
    source: Option<Box<dyn HealthSource>>,
    /// The job, with what the source was told. The sample of a cancelled job is thrown away.
    running: Option<(Job<Sampled>, Arc<Context>)>,
    /// When the sample that is being taken began, or else when the last one ended, on the host's steady clock.
    since: Duration,
    /// How many of the source's periods it rests after that sample. It is 0 if another is due at once.
    periods: u32,
    must_reopen: bool,
    /// The kernel has dropped messages since the last sample began.
    has_missed_messages: bool,
    /// The last sample was taken early, because of such a gap.
    was_early: bool,
}

impl Sampler {
    /// Many rules count samples, so a flood that goes on must not make every sample early.
    fn is_due_early(&self) -> bool {
        self.has_missed_messages && !self.was_early
    }
}

impl Samplers {
    /// Throws away a sample that is being taken, and has another taken soon.
    pub fn repeat(&mut self, id: SourceId) {
        let Some(sampler) = self.0.get_mut(&id) else { return };
        sampler.periods = 0;
        if let Some((job, _)) = &sampler.running {
            job.cancel();
        }
    }

    /// Like `repeat`, and the source forgets what it has read.
    pub fn restart(&mut self, id: SourceId) {
        self.repeat(id);
        if let Some(sampler) = self.0.get_mut(&id) {
            sampler.must_reopen = true;
        }
    }

    /// Has the cards' own sources read soon, since they may show a fault whose message the kernel has dropped.
    pub fn note_missed_messages(&mut self) {
        for (id, sampler) in &mut self.0 {
            sampler.has_missed_messages |= matches!(id, SourceId::Card(_) | SourceId::NvidiaSmi);
        }
    }

    /// When the sample that is being taken began.
    pub fn running_since(&self, id: SourceId) -> Option<Duration> {
        self.0.get(&id).filter(|sampler| sampler.running.is_some()).map(|sampler| sampler.since)
    }

    fn is_due(&self, node: &NodeState, id: SourceId) -> bool {
        let Some(sampler) = self.0.get(&id) else { return true };
        let part = if let SourceId::Card(address) = id { Part::Card(address) } else { Part::Host(String::new()) };
        let interval = plan_of(node, &part).map(|named| named.policy.health.check_interval_seconds);
        let interval = interval.unwrap_or(HealthChecks::default().check_interval_seconds);
        let pause = Duration::from_secs(interval.into()) * id.checks_per_sample() * sampler.periods;
        sampler.running.is_none()
            && (sampler.is_due_early() || node.clock() >= sampler.since + pause.min(LONGEST_PAUSE))
    }

    fn start(&mut self, node: &NodeState, id: SourceId, context: &Arc<Context>) {
        let sampler = self.0.entry(id).or_default();
        if std::mem::take(&mut sampler.must_reopen) {
            sampler.source = None;
        }
        let mut source = sampler.source.take().unwrap_or_else(|| id.open());
        let host = node.setup.host.clone();
        let told = context.clone();
        let job = node.setup.background.start("sample", move |outbox| {
            let sample = source.sample(&*host, &told, outbox.cancel_flag());
            (source, sample)
        });
        sampler.running = job.ok().map(|job| (job, context.clone()));
        sampler.since = node.clock();
        sampler.periods = 1;
        sampler.was_early = sampler.is_due_early();
        sampler.has_missed_messages = false;
    }

    /// The sample in the report, if one of these jobs sent it and it is still wanted.
    fn open(&mut self, report: &mut Report, clock: Duration) -> Option<(SourceId, Sample, Arc<Context>)> {
        let mut samplers = self.0.iter_mut();
        let ((source, sample), id, sampler) =
            samplers.find_map(|(id, sampler)| Some((sampler.running.as_ref()?.0.open(report)?, *id, sampler)))?;
        sampler.source = Some(source);
        sampler.since = clock;
        let (_, context) = sampler.running.take().filter(|(job, _)| !job.is_cancelled())?;
        if sample.is_empty() {
            sampler.periods = EMPTY_SAMPLE_PAUSE;
        }
        Some((id, sample, context))
    }
}

/// The device's event, if its fault is one in which the driver may hang on any question.
fn blocking_event(node: &NodeState, address: PciAddress) -> Option<&TrackedEvent> {
    node.events.open_for(address).filter(|tracked| tracked.needs_proof() && !tracked.rests_on_findings())
}

impl FaultDetector {
    /// Starts a background job for each source whose sample is due. nvidia-smi runs only if `may_run_tools`.
    pub fn sample_due(&mut self, node: &NodeState, may_run_tools: bool, now: Timestamp) {
        if node.repair.is_some() || !node.spec.are_rollouts_known {
            return;
        }
        let sources = SourceId::all(node.devices.iter().map(|device| &device.info));
        self.samplers.0.retain(|id, sampler| sampler.running.is_some() || sources.contains(id));
        if !sources.contains(&SourceId::NvidiaSmi) {
            self.health.set_unwatched(SourceId::NvidiaSmi, None);
        }
        let mut context = None;
        for id in sources {
            if !self.samplers.is_due(node, id) {
                continue;
            }
            let may_start = match id {
                SourceId::Card(address) => !self.is_recovering(address) && blocking_event(node, address).is_none(),
                SourceId::NvidiaSmi => may_run_tools && self.may_ask_nvidia_smi(node),
                // A tree that cannot be read says nothing of what is in it.
                SourceId::Inventory => node.devices.tree_error().is_none(),
                _ => true,
            };
            if may_start {
                let context = context.get_or_insert_with(|| Arc::new(self.context(node, now)));
                self.samplers.start(node, id, context);
            }
        }
    }

    /// One GPU's fault makes the others report errors too, and may hang the tool.
    fn may_ask_nvidia_smi(&mut self, node: &NodeState) -> bool {
        let mut devices = node.devices.iter().filter(|device| device.info.function.ids.vendor_id == nvidia::VENDOR_ID);
        if let Some(tracked) = devices.find_map(|device| blocking_event(node, device.info.address())) {
            let why = format!("the state of NVIDIA's GPUs is not read while {} is open", tracked.event.id);
            self.health.set_unwatched(SourceId::NvidiaSmi, Some(why));
            return false;
        }
        !self.state_reader.is_running()
    }

    fn context(&mut self, node: &NodeState, now: Timestamp) -> Context {
        let mut card = |device: &DeviceRecord| Card {
            widest_link: device.widest_link,
            was_listed: device.board.uuid.is_some(),
            slowness: node.devices.slowness(device.info.address()),
            has_host_failure: self.health.card(device.info.address()).has_host_failure(),
            ..Card::new(device.info.clone(), &node.policy_or_default(device.info.address()))
        };
        Context {
            cards: node.devices.iter().map(&mut card).collect(),
            gpu_states: node.devices.gpu_states().clone(),
            host_policy: plan_of(node, &Part::Host(String::new()))
                .map(|named| named.policy.clone())
                .unwrap_or_default(),
            known_ports: self.known_ports.clone(),
            bmc_limit: None,
            access: Some(node.setup.access.clone()),
            now,
        }
    }

    pub(in crate::detect) fn receive_sample(&mut self, node: &mut NodeState, report: &mut Report, now: Timestamp) {
        let Some((id, mut sample, context)) = self.samplers.open(report, node.clock()) else { return };
        // A link that is being reset says nothing of the card.
        if node.repair.is_some() {
            return;
        }
        for (address, reading) in sample.readings.iter().filter(|(_, reading)| reading.link_width.is_some()) {
            if let Some(card) = context.card(*address) {
                node.devices.set_widest_link(*address, card.widest_link_with(reading));
            }
        }
        for (address, board) in std::mem::take(&mut sample.boards) {
            node.devices.update_board(address, board);
        }
        let ports = sample.ports.take();
        self.health.add_sample(id, sample, &context, node.clock());
        self.has_new_readings = true;
        if let Some((ports, _)) = ports {
            self.remember_ports(node, ports, now);
        }
    }

    fn remember_ports(&mut self, node: &NodeState, ports: KnownPorts, now: Timestamp) {
        self.known_ports = ports.clone();
        for (name, port) in ports {
            let has_event = node.events.open_for_part(&name).is_some();
            if !has_event && port.worse_since.is_some_and(|since| now.duration_since(since) > PORT_MEMORY) {
                self.forget_port(&name);
            }
        }
    }
}
