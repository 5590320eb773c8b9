//! A simulated card's firmware, and the reboot that loads it.
//!
//! Any text file is an image, and its first line is its version. With `brick` on another line it leaves the card in
//! survivability mode; with `reject`, the card will not take it.

use std::{collections::BTreeMap, io::Read, time::Duration};

use serde::{Deserialize, Serialize};

use super::{
    layout::new_boot_id,
    machine::{Depth, Fault, Function, Machine, Symptom},
    ring::Ring,
    timers::Later,
};

const FACTORY: [(&str, &str); 6] = [
    ("GFX", "BMG__21.1137"),
    ("GFX_DATA", "0xcb"),
    ("AMC", "6.8.0.0"),
    ("OPROM_CODE", "23.1051.0.0"),
    ("OPROM_DATA", "23.1051.0.0"),
    ("NIC", "28.39.1002"),
];

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Chip {
    /// By part, where it is not the factory's.
    running: BTreeMap<String, String>,
    staged: BTreeMap<String, Image>,
    pub lacks_amc: bool,
    /// In survivability mode it takes an FDO flash, and no other.
    pub offers_override: bool,
    pub flashes: u32,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Image {
    pub version: String,
    bricks: bool,
    is_rejected: bool,
}

impl Image {
    pub fn of(version: &str) -> Self {
        Self { version: version.into(), bricks: false, is_rejected: false }
    }

    pub fn read(path: &str) -> Option<Self> {
        let mut start = Vec::new();
        std::fs::File::open(path).and_then(|file| file.take(4096).read_to_end(&mut start)).ok()?;
        let text = String::from_utf8_lossy(&start);
        let says = |word| text.lines().any(|line| line == word);
        let version = text.lines().next().filter(|line| line.bytes().all(|byte| byte.is_ascii_graphic()))?;
        Some(Self { version: version.into(), bricks: says("brick"), is_rejected: says("reject") })
    }
}

impl Chip {
    pub fn version(&self, part: &str) -> &str {
        let factory = FACTORY.iter().find(|(name, _)| *name == part).map_or("", |(_, version)| version);
        if part == "AMC" && self.lacks_amc { "" } else { self.running.get(part).map_or(factory, String::as_str) }
    }

    pub fn staged_version(&self, part: &str) -> Option<&str> {
        self.staged.get(part).map(|image| image.version.as_str())
    }

    /// With one from the factory. The count of flashes is the slot's.
    pub fn replace(&mut self) {
        *self = Self { flashes: self.flashes, ..Self::default() };
    }

    /// Returns whether the card took it.
    pub fn flash(&mut self, part: &str, image: &Image) -> bool {
        self.flashes += 1;
        self.staged.extend((!image.is_rejected).then(|| (part.into(), image.clone())));
        !image.is_rejected
    }
}

impl Function {
    pub fn load_firmware(&mut self, depth: Depth) {
        let is_network_card = self.class >> 16 == 2;
        if depth < if is_network_card { Depth::Power } else { Depth::Bus } {
            return;
        }
        for (part, image) in std::mem::take(&mut self.chip.staged) {
            if image.bricks {
                self.fault = Some(Fault { symptom: Symptom::Survivability, cure: Depth::Never });
            } else if part == "GFX" {
                self.fault.take_if(|fault| fault.symptom == Symptom::Survivability);
            }
            self.chip.running.insert(part, image.version);
        }
    }
}

impl Machine {
    pub fn boot(&mut self) {
        let ports: Vec<_> =
            self.functions.iter().filter(|(_, found)| found.parent.is_none()).map(|(port, _)| *port).collect();
        ports.iter().for_each(|&port| self.remove(port));
        self.functions.keys().copied().collect::<Vec<_>>().into_iter().for_each(|address| {
            self.treat(address, Depth::Power);
            self.update(address, |function| (function.bridge_control, function.is_unlinked) = (0, false));
        });
        self.slots.iter_mut().for_each(|slot| slot.enabled = true);
        self.services.values_mut().for_each(|service| service.running = true);
        (self.boot_id, self.is_going_down, self.log) = (new_boot_id(), false, Ring::default());
        (self.processes, self.tools.job) = (Vec::new(), None);
        self.tools.boots += 1;
        self.driver_wants_reboot = false;
        self.timers
            .extend(self.driver_container_seconds.map(|seconds| (Duration::from_secs(seconds), Later::DriverLoads)));
        self.restart_dpus();
        for port in ports {
            self.add(port, true);
            self.rescan(port);
        }
        self.start_daemons();
    }
}
