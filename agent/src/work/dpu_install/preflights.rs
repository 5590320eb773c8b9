//! A DPU set's background work: before an install, and after each boot.

use std::{fs::File, io::BufReader, sync::atomic::AtomicBool};

use defib_common::{
    PciAddress,
    resources::{DpuTask, FirmwareSource, HostNetwork, Installed, StateReason, UrlSource},
};

use super::{bfb, bluefield, capacity, network};
use crate::{
    firmware::source::{FetchRequest, Fetched},
    grant::Grant,
    preflight::Preflight,
    setup::Setup,
};

/// Fetches a BFB, and validates it.
#[derive(PartialEq)]
pub struct FetchBfb(FetchRequest);

impl FetchBfb {
    pub fn of(task: &DpuTask) -> Option<Self> {
        let wanted = task.wanted.as_ref()?;
        let url_source = Some(UrlSource { url: wanted.url.clone() });
        let source = FirmwareSource { container_source: None, volume_source: None, url_source };
        Some(Self(FetchRequest { source, files: vec![(task.file_name.clone(), wanted.checksum.clone())] }))
    }
}

impl Preflight for FetchBfb {
    type Output = Fetched;
    const WAITING_MESSAGE: &str = "fetching the BFB";
    const FAILURE: StateReason = StateReason::NoFirmware;

    fn run(&self, setup: &Setup, progress: &dyn Fn(String), cancel: &AtomicBool) -> Result<Fetched, String> {
        let fetched = setup.store.fetch(&self.0, progress, cancel)?;
        let file = fetched.files.first().ok_or("nothing was fetched")?;
        File::open(&file.path)
            .map_err(|error| error.to_string())
            .and_then(|opened| bfb::validate(BufReader::with_capacity(1 << 16, opened)))
            .map_err(|why| format!("{} is not usable: {why}", file.name))?;
        Ok(fetched)
    }

    fn serves(&self, wanted: &Self, fetched: Option<&Fetched>) -> bool {
        fetched.map_or(self == wanted, |fetched| self.0.serves(&wanted.0, fetched))
    }
}

/// Checks that each of these cards has an rshim device that an install can go through.
#[derive(PartialEq)]
pub struct FindRshims(pub Vec<PciAddress>);

impl Preflight for FindRshims {
    type Output = ();
    const WAITING_MESSAGE: &str = "looking at the cards";

    fn run(&self, setup: &Setup, _: &dyn Fn(String), _: &AtomicBool) -> Result<(), String> {
        self.0.iter().try_for_each(|&card| bluefield::find_rshim(&*setup.host, card).map(drop))
    }
}

/// Checks that each of these cards is large enough for the flavor.
#[derive(PartialEq)]
pub struct CheckCapacity {
    cards: Vec<PciAddress>,
    needs: capacity::Needs,
}

impl CheckCapacity {
    /// Absent if the flavor asks for nothing.
    pub fn of(task: &DpuTask, cards: &[PciAddress]) -> Option<Self> {
        let needs = capacity::needs_of(task.flavor.as_ref()?);
        if needs.is_empty() { None } else { Some(Self { cards: cards.into(), needs }) }
    }
}

impl Preflight for CheckCapacity {
    type Output = ();
    const WAITING_MESSAGE: &str = "looking at the cards";

    fn run(&self, setup: &Setup, _: &dyn Fn(String), _: &AtomicBool) -> Result<(), String> {
        self.cards.iter().try_for_each(|&card| capacity::check(&*setup.host, card, &self.needs))
    }
}

/// Sets up the host's side of an installed card's network, which is lost at every boot.
#[derive(PartialEq)]
pub struct RestoreHostNetwork {
    pub ports: Vec<PciAddress>,
    pub network: HostNetwork,
    pub installed: Installed,
}

impl Preflight for RestoreHostNetwork {
    type Output = ();
    const WAITING_MESSAGE: &str = "looking at the cards";

    fn run(&self, setup: &Setup, _: &dyn Fn(String), _: &AtomicBool) -> Result<(), String> {
        network::set_up(&*setup.host, &Grant::for_installed(&self.installed), &self.ports, &self.network).map(drop)
    }
}
