//! Runs every health source once, for `defib scan`.

use std::{collections::BTreeMap, sync::atomic::AtomicBool, time::Duration};

use defib_common::{
    PciAddress,
    resources::{Device, Expected, Health, HealthAction, HealthCause, HealthFinding, Unwatched},
};
use defib_signatures::health::{FindingKey, Findings, LoadedLink, Part};

use crate::{
    detect::{
        HealthMonitor,
        sources::{Context, HealthSource, Sample, SourceId},
    },
    host::Host,
    state::Board,
};

/// The pause before a problem that may be only a moment's is looked at again.
const SECOND_LOOK: Duration = Duration::from_secs(1);
/// A BMC that is slower than this is left unread, since Slurm gives a health check only a minute.
const BMC_LIMIT: Duration = Duration::from_secs(40);
/// For this long after a boot, the GPUs may still be joining their fabric, and the ports coming up.
const BOOT_SECONDS: f64 = 600.0;

/// What the sources have found on a host.
pub struct HealthScan {
    context: Context,
    monitor: HealthMonitor,
    boards: BTreeMap<PciAddress, Board>,
    links: Vec<LoadedLink>,
    active_ports: u32,
    has_just_booted: bool,
}

impl HealthScan {
    pub fn run(host: &dyn Host, context: Context) -> Self {
        let ids = SourceId::all(context.cards.iter().map(|card| &card.info));
        let mut sources: Vec<_> = ids.into_iter().map(|id| (id, id.open())).collect();
        let monitor = HealthMonitor::new(Findings::within(2));
        let uptime = host.read("/proc/uptime").ok().and_then(|text| text.split(' ').next()?.parse().ok());
        let mut scan = Self {
            context: Context { bmc_limit: Some(BMC_LIMIT), ..context },
            monitor,
            boards: BTreeMap::new(),
            links: Vec::new(),
            active_ports: 0,
            has_just_booted: uptime.is_some_and(|seconds: f64| seconds < BOOT_SECONDS),
        };
        scan.sample(host, &mut sources);
        if scan.monitor.findings.has_unconfirmed() {
            host.sleep(SECOND_LOOK);
            // The BMC is slow, and its first answer counts.
            sources.retain(|(id, _)| *id != SourceId::Bmc);
            scan.sample(host, &mut sources);
        }
        scan
    }

    /// Reads the sources side by side.
    fn sample(&mut self, host: &dyn Host, sources: &mut [(SourceId, Box<dyn HealthSource>)]) {
        let mut samples: Vec<_> = sources.iter().map(|_| Sample::default()).collect();
        let context = &self.context;
        std::thread::scope(|scope| {
            for ((_, source), sample) in sources.iter_mut().zip(&mut samples) {
                scope.spawn(|| *sample = source.sample(host, context, &AtomicBool::new(false)));
            }
        });
        for ((id, _), sample) in sources.iter().zip(samples) {
            for (address, board) in &sample.boards {
                self.boards.entry(*address).or_default().update(board.clone());
            }
            self.links.extend(sample.readings.iter().filter_map(|(_, reading)| reading.loaded_link));
            if let Some((_, active)) = sample.ports {
                self.active_ports = active;
            }
            self.monitor.add_sample(*id, sample, &self.context, host.elapsed());
        }
    }

    fn action_for(&self, key: &FindingKey) -> HealthAction {
        let card = if let Part::Card(address) = key.part { self.context.card(address) } else { None };
        card.map_or(&self.context.host_policy.health, |card| &card.limits).action_for(key.cause)
    }

    /// The parts for which an agent would raise an event.
    pub fn faulty_parts(&self) -> Vec<Part> {
        let may_be_starting =
            |cause| self.has_just_booted && matches!(cause, HealthCause::FabricState | HealthCause::MissingPorts);
        let keys = self.monitor.findings.iter().map(|finding| finding.key).filter(|key| !may_be_starting(key.cause));
        keys.filter(|key| self.monitor.calls_for_event(key, self.action_for(key))).map(|key| key.part).collect()
    }

    /// Adds what the card's driver calls it, and its findings unless it has a graver fault.
    pub fn add_to(&self, device: &mut Device) {
        if let Some(board) = self.boards.get(&device.address) {
            *device = board.add_to(device.clone());
        }
        let is_faulty = self.faulty_parts().contains(&Part::Card(device.address));
        if let Some(findings) = self.monitor.describe_card(device.address)
            && device.health != Health::Faulty
            && (is_faulty || device.health == Health::Healthy)
        {
            device.health = if is_faulty { Health::Faulty } else { Health::Degraded };
            device.health_message = Some(findings);
        }
    }

    pub fn findings(&self) -> Vec<HealthFinding> {
        self.monitor.list_findings(|key| self.action_for(key))
    }

    pub fn unwatched(&self) -> Vec<Unwatched> {
        self.monitor.list_unwatched()
    }

    /// The `health.expect` that this host just meets. What an idle card does not show is left out.
    pub fn expected(&self) -> Expected {
        let (accelerators, nvswitches) = self.context.count_accelerators_and_switches();
        let unless_none = |count: u32| Some(count).filter(|count| *count > 0);
        Expected {
            accelerators: unless_none(accelerators),
            nvswitches: unless_none(nvswitches),
            active_ports: unless_none(self.active_ports),
            link_width: self.links.iter().map(|link| link.width).min(),
            // Any link has 2.5 GT/s.
            link_speed: self.links.iter().filter_map(|link| link.speed).min().filter(|speed| *speed >= 5),
        }
    }
}
