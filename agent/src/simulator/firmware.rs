//! A simulated card's firmware, and the reboot that loads it.
//!
//! Any text file is an image, and its first line is its version. With `brick` on another line it leaves the card in
//! survivability mode; with `reject`, the card will not take it.

use std::{collections::BTreeMap, io::Read};

use serde::{Deserialize, Serialize};

use super::{
    layout::new_boot_id,
    machine::{Depth, Fault, Function, Machine, Symptom},
    ring::Ring,
    timers::TimerEvent,
};

/// The version of each part of the firmware on a new card.
const FACTORY: [(&str, &str); 6] = [
    ("GFX", "BMG__21.1137"),
    ("GFX_DATA", "0xcb"),
    ("AMC", "6.8.0.0"),
    ("OPROM_CODE", "23.1051.0.0"),
    ("OPROM_DATA", "23.1051.0.0"),
    ("NIC", "28.39.1002"),
];

/// A card's flash chip, which holds a version for each part of the firmware.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Chip {
    /// The running version of each part that has been flashed since the factory.
    running: BTreeMap<String, String>,
    /// The images that have been flashed, and that wait for a reset to load them.
    staged: BTreeMap<String, Image>,
    pub lacks_amc: bool,
    /// In survivability mode the card takes an FDO (flash descriptor override) flash, and no other.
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
    /// A sound image of this version.
    pub fn of(version: &str) -> Self {
        Self { version: version.into(), bricks: false, is_rejected: false }
    }

    pub fn read(path: &str) -> Option<Self> {
        let mut start = Vec::new();
        std::fs::File::open(path).and_then(|file| file.take(4096).read_to_end(&mut start)).ok()?;
        let text = String::from_utf8_lossy(&start);
        let has_line = |word| text.lines().any(|line| line == word);
        let version = text.lines().next().filter(|line| line.bytes().all(|byte| byte.is_ascii_graphic()))?;
        Some(Self { version: version.into(), bricks: has_line("brick"), is_rejected: has_line("reject") })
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

    /// Gives the chip the firmware of a new card. The count of flashes is kept, since it belongs to the slot.
    pub fn restore_factory_firmware(&mut self) {
        *self = Self { flashes: self.flashes, ..Self::default() };
    }

    /// Stages the image. Returns whether the card accepted it.
    pub fn flash(&mut self, part: &str, image: &Image) -> bool {
        self.flashes += 1;
        if image.is_rejected {
            return false;
        }
        self.staged.insert(part.into(), image.clone());
        true
    }
}

impl Function {
    /// Loads the staged images if the reset goes deep enough: a power cycle for a network card, else a bus reset.
    pub fn load_firmware(&mut self, depth: Depth) {
        let is_network_card = self.class >> 16 == 2;
        let is_deep_enough = match depth {
            Depth::Rebind | Depth::Function => false,
            Depth::Bus => !is_network_card,
            Depth::Power | Depth::Never => true,
        };
        if !is_deep_enough {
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
    /// Power-cycles the whole host, and brings its devices and daemons up again.
    pub fn boot(&mut self) {
        let ports: Vec<_> =
            self.functions.iter().filter(|(_, function)| function.parent.is_none()).map(|(port, _)| *port).collect();
        for &port in &ports {
            self.remove(port);
        }
        let addresses: Vec<_> = self.functions.keys().copied().collect();
        for address in addresses {
            self.apply_remedy(address, Depth::Power);
            self.update(address, |function| {
                function.bridge_control = 0;
                function.is_unlinked = false;
            });
        }
        for slot in &mut self.slots {
            slot.enabled = true;
        }
        for service in self.services.values_mut() {
            service.running = true;
        }
        self.boot_id = new_boot_id();
        self.is_going_down = false;
        self.log = Ring::default();
        self.processes.clear();
        self.tools.job = None;
        self.tools.boots += 1;
        self.driver_wants_reboot = false;
        self.tools.nvidia_smi_hangs = false;
        self.parts.dimm_errors = 0;
        if let Some(seconds) = self.driver_container_seconds {
            self.schedule(seconds, TimerEvent::DriverLoads);
        }
        self.restart_dpus();
        for port in ports {
            self.add(port);
            self.rescan(port);
        }
        self.start_daemons();
    }
}
