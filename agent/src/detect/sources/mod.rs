//! The health sources: what the agent reads from time to time, for the faults that the kernel does not announce.
//!
//! Each file here is one `HealthSource`, and `SourceId` lists them. What a source could not read gets no verdict,
//! since that is a sign neither of a fault nor of health.

mod bmc;
mod card;
mod disks;
mod edac;
mod inventory;
mod machine_checks;
mod nvidia_smi;
mod ports;

use std::{sync::atomic::AtomicBool, time::Duration};

use defib_common::{
    PciAddress,
    resources::{DrainScope, HealthChecks, Policy},
};
use defib_signatures::health::{CardReading, Verdict};
use jiff::Timestamp;

use crate::{
    firmware::Access,
    host::Host,
    pci::DeviceInfo,
    state::{Board, KnownPorts},
    vendor::{self, GpuStates},
};

/// One source of verdicts and readings. It is read off the main thread, since a driver or a tool may take long to
/// answer, or never do so. It may remember its earlier readings, to find the rate at which a counter rises.
pub trait HealthSource: Send {
    /// `cancel` is set once the sample is no longer wanted. A source that runs programs then starts no other.
    fn sample(&mut self, host: &dyn Host, context: &Context, cancel: &AtomicBool) -> Sample;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::Display)]
#[strum(serialize_all = "kebab-case")]
pub enum SourceId {
    /// Each card has a source of its own, so that a driver that never answers holds up no other card.
    Card(PciAddress),
    NvidiaSmi,
    Inventory,
    Ports,
    Disks,
    Edac,
    MachineChecks,
    Bmc,
}

impl SourceId {
    /// The sources of a host with these devices.
    pub fn all<'a>(devices: impl Iterator<Item = &'a DeviceInfo>) -> Vec<Self> {
        let mut sources = Self::of_cards(devices);
        sources.extend([Self::Inventory, Self::Ports, Self::Disks, Self::Edac, Self::MachineChecks, Self::Bmc]);
        sources
    }

    /// The sources that say anything of these devices themselves.
    pub fn of_cards<'a>(devices: impl Iterator<Item = &'a DeviceInfo>) -> Vec<Self> {
        let present: Vec<_> = devices.filter(|device| device.present).collect();
        let mut sources: Vec<_> = present.iter().map(|device| Self::Card(device.address())).collect();
        if present.iter().any(|device| vendor::nvidia::has_nvidia_driver(&device.function)) {
            sources.push(Self::NvidiaSmi);
        }
        sources
    }

    pub fn open(self) -> Box<dyn HealthSource> {
        match self {
            Self::Card(address) => Box::new(card::CardFiles::new(address)),
            Self::NvidiaSmi => Box::new(nvidia_smi::NvidiaSmi::default()),
            Self::Inventory => Box::new(inventory::Inventory),
            Self::Ports => Box::new(ports::Ports::default()),
            Self::Disks => Box::new(disks::Disks),
            Self::Edac => Box::new(edac::Edac::default()),
            Self::MachineChecks => Box::new(machine_checks::MachineChecks::default()),
            Self::Bmc => Box::new(bmc::BmcSensors),
        }
    }

    /// The time between two samples, in units of the plan's `checkIntervalSeconds`.
    pub fn checks_per_sample(self) -> u32 {
        match self {
            Self::Card(_) | Self::Ports => 6,
            Self::NvidiaSmi | Self::Inventory | Self::Disks | Self::Edac | Self::MachineChecks => 12,
            // A BMC takes many seconds over its sensors.
            Self::Bmc => 60,
        }
    }
}

/// What a source is told of the node.
#[derive(Default)]
pub struct Context {
    /// The managed devices, with those that have left the bus and still have an event.
    pub cards: Vec<Card>,
    /// The links that each GPU had when it was last healthy.
    pub gpu_states: GpuStates,
    /// The policy of the plan that the host's own parts come under.
    pub host_policy: Policy,
    pub known_ports: KnownPorts,
    /// Absent if there are no secrets to log in to a BMC with.
    pub access: Option<Access>,
    /// How long to wait for ipmitool, if not for as long as a slow BMC may take.
    pub bmc_limit: Option<Duration>,
    pub now: Timestamp,
}

impl Context {
    pub fn card(&self, address: PciAddress) -> Option<&Card> {
        self.cards.iter().find(|card| card.info.address() == address)
    }
}

pub struct Card {
    pub info: DeviceInfo,
    pub limits: HealthChecks,
    /// A drain for this card leaves the other cards' work running.
    pub is_drained_alone: bool,
    /// The most lanes that the card has had.
    pub widest_link: Option<u8>,
    /// The vendor's tool has listed the card before.
    pub was_listed: bool,
    /// The host lacks something that the driver needs to start the card.
    pub has_host_failure: bool,
    /// Why the card's last load test counts as slow, if it does.
    pub slowness: Option<String>,
}

impl Card {
    /// A card of which nothing is remembered.
    pub fn new(info: DeviceInfo, policy: &Policy) -> Self {
        Self {
            info,
            limits: policy.health.clone(),
            is_drained_alone: policy.drain.scope == DrainScope::Device,
            widest_link: None,
            was_listed: false,
            has_host_failure: false,
            slowness: None,
        }
    }

    /// The most lanes that the card has had, this reading included. Absent for a card that narrows its link by itself.
    pub fn widest_link_with(&self, reading: &CardReading) -> Option<u8> {
        let narrows_by_itself =
            vendor::of(&self.info.function.ids).is_some_and(|vendor| vendor.narrows_link_when_idle());
        if narrows_by_itself { None } else { self.widest_link.max(reading.link_width) }
    }
}

/// One reading of a source.
#[derive(Default)]
pub struct Sample {
    pub verdicts: Vec<Verdict>,
    /// The counters and sensors that every vendor's cards have, which `CardHealth` judges.
    pub readings: Vec<(PciAddress, CardReading)>,
    pub boards: Vec<(PciAddress, Board)>,
    /// The cards whose reset would interrupt no work now. A card need be listed only if its memory needs a reset.
    pub idle_cards: Vec<PciAddress>,
    /// From the source of ports: what is now known of them, and how many are active.
    pub ports: Option<(KnownPorts, u32)>,
    /// What could not be read, and why.
    pub unwatched: Option<String>,
}

impl Sample {
    fn unwatched(why: String) -> Self {
        Self { unwatched: Some(why), ..Self::default() }
    }

    /// Whether the source found nothing to judge.
    pub fn is_empty(&self) -> bool {
        self.verdicts.is_empty() && self.readings.is_empty()
    }
}

fn read_number(host: &dyn Host, path: &str) -> Option<u64> {
    host.read(path).ok()?.parse().ok()
}

/// The names in a folder, in order. A folder that cannot be read has none.
fn names_in(host: &dyn Host, folder: &str) -> Vec<String> {
    let mut names: Vec<_> = host.list(folder).unwrap_or_default().into_iter().map(|entry| entry.name).collect();
    names.sort();
    names
}
