//! Stands in for BlueField-3 cards, their rshim devices and the tools that restart them.
//!
//! Like the real installer, the simulated one says "Installation finished" after a failed firmware update, and goes on
//! without a bf.cfg that it cannot parse.

use std::{
    collections::VecDeque,
    io::{self, Write},
    time::Duration,
};

use defib_common::{PciAddress, PciId, bf_cfg::FIRST_BOOT_DONE};
use nix::errno::Errno;
use serde::{Deserialize, Serialize};

use super::{
    firmware::Image,
    layout::{at, function},
    machine::{Function, Machine, Slot},
    tools::{ToolOutput, flag_value},
};
use crate::host::rshim::{self, Install, Port};

/// The host's network bridge, to which the first VF of each card is attached.
pub const BRIDGE: &str = "br-dpu";
const NEW_FIRMWARE: &str = "32.43.1014";
const VFS: u8 = 16;

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Dpu {
    pub card: Option<PciAddress>,
    #[serde(rename = "mishap")]
    pub injected_failure: Option<InstallFailure>,
    pub installs: u32,
    /// The bf.cfg of the system on the card's disk.
    pub config: String,
    /// The card's first VF is attached to `BRIDGE`.
    pub is_bridged: bool,
    log: Vec<String>,
    /// What the card has yet to log, a line for each read.
    script: VecDeque<String>,
    /// `DISPLAY_LEVEL` is 2, so the `misc` file includes the log.
    shows_log: bool,
    clears_on_read: bool,
}

/// The ways in which an install, or a step around it, can go wrong.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum InstallFailure {
    Fails,
    InvalidConfig,
    FirmwareFails,
    CriticalError,
    Panics,
    Stalls,
    BootsOldSystem,
    FirstBootFails,
    NeedsPowerCycle,
    KeepsOldFirmware,
    /// The `boot` file cannot be opened, as while another push is under way.
    Busy,
    PushTimesOut,
    /// rshim ignores `CLEAR_ON_READ`.
    NeverClears,
    NicMode,
    DropMode,
    NeverShutsDown,
}

impl Dpu {
    /// A read of the rshim device's `misc` file.
    fn misc(&mut self) -> String {
        let has = |injected_failure| self.injected_failure == Some(injected_failure);
        let settings = [
            ("DISPLAY_LEVEL", format!("{} (0:basic, 1:advanced, 2:log)", 2 * u8::from(self.shows_log))),
            ("BF_MODE", if has(InstallFailure::NicMode) { "NIC mode" } else { "DPU mode" }.into()),
            ("DROP_MODE", format!("{} (0:normal, 1:drop)", u8::from(has(InstallFailure::DropMode)))),
            ("DEV_NAME", format!("pcie-{}.2", self.card.map(PciAddress::device).unwrap_or_default())),
            ("DEV_INFO", "BlueField-3(Rev 1)".into()),
        ];
        let mut text: String = settings.iter().map(|(key, value)| format!("{key:16}{value}\n")).collect();
        if self.shows_log {
            if let Some(line) = self.script.pop_front() {
                self.log.push(line);
            }
            text += &format!("{0}\n             Log Messages\n{0}\n", "-".repeat(39));
            text.extend(self.log.iter().map(|line| format!(" {line}\n")));
            if self.clears_on_read && self.injected_failure != Some(InstallFailure::NeverClears) {
                self.log.clear();
            }
        }
        text
    }

    /// A write to the rshim device's `misc` file.
    fn set(&mut self, setting: &str) -> Result<(), Errno> {
        match setting.split_once(' ') {
            Some(("DISPLAY_LEVEL", level)) => self.shows_log = level == "2",
            Some(("CLEAR_ON_READ", clears)) => self.clears_on_read = clears == "1",
            _ => return Err(Errno::EINVAL),
        }
        Ok(())
    }

    /// The lines that the card will log during an install.
    fn install_log(&self) -> Vec<String> {
        use InstallFailure::*;
        let started = "Ubuntu installation started";
        let updated = format!("NIC firmware update done: {NEW_FIRMWARE}");
        let booted = ["Installation finished", "Rebooting...", "Linux up", "DPU is ready"];
        let lines = match self.injected_failure {
            Some(Fails) => vec![started, "ERR Installation failed", "Rebooting...", "Linux up"],
            Some(InvalidConfig) => [&["Invalid bf.cfg", started], &booted[..]].concat(),
            Some(FirmwareFails) => {
                [&[started, "ERR NIC firmware update failed"], &booted[..], &[FIRST_BOOT_DONE]].concat()
            }
            Some(CriticalError) => vec![started, "CRITICAL ERROR"],
            Some(Panics) => return vec!["PANIC(BL2): PC = 0x4017c4".into()],
            Some(Stalls) => vec![started],
            Some(BootsOldSystem) => booted[2..].into(),
            Some(FirstBootFails) => [&[started], &booted[..], &["ERR defib: first boot failed at: ovs"]].concat(),
            Some(NeedsPowerCycle) => {
                [&[started, &updated, "Host power cycle is required"], &booted[..], &[FIRST_BOOT_DONE]].concat()
            }
            _ => [&["Found bf.cfg", started, &updated], &booted[..], &[FIRST_BOOT_DONE]].concat(),
        };
        lines.into_iter().map(|line| format!("INFO[MISC]: {line}")).collect()
    }
}

/// A card's rshim device for the length of one install, with a clock of its own.
struct Session<'a> {
    dpu: &'a mut Dpu,
    /// The end of what was pushed, which is where bf.cfg is.
    tail: Vec<u8>,
    spent: Duration,
}

impl Write for Session<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.dpu.injected_failure == Some(InstallFailure::PushTimesOut) {
            return Err(Errno::ETIMEDOUT.into());
        }
        self.tail.drain(..self.tail.len().saturating_sub(1 << 18));
        self.tail.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Port for Session<'_> {
    fn read_misc(&mut self) -> io::Result<String> {
        Ok(self.dpu.misc())
    }

    fn write_misc(&mut self, setting: &str) -> io::Result<()> {
        Ok(self.dpu.set(setting)?)
    }

    fn open_boot(&mut self) -> io::Result<Box<dyn Write + '_>> {
        if self.dpu.injected_failure == Some(InstallFailure::Busy) {
            return Err(Errno::EBUSY.into());
        }
        self.dpu.installs += 1;
        self.dpu.script = self.dpu.install_log().into();
        Ok(Box::new(self))
    }

    fn sleep(&mut self, time: Duration) -> Duration {
        // The clock crawls while the card has lines to log, and then races, so that a stalled install times out soon.
        self.spent += if self.dpu.script.is_empty() { time * 400 } else { time / 100 };
        self.spent
    }
}

impl Machine {
    /// Adds a card with two ports, of which the first can have VFs. Its log ends in an earlier install's success.
    pub fn plug_bluefield(&mut self, bus: u8) {
        let number = self.slots.len() as u8 + 10;
        let port = self.plug_bridge(at(0, number), None, (0x8086, 0x352a), bus);
        self.slots.push(Slot { name: number.to_string(), port, has_power_controller: true, enabled: true });
        let network = Function {
            serial: Some(0xb83f_d203_0000 + u64::from(bus)),
            ..function(Some(port), (0x15b3, 0xa2dc), 0x02_00_00, "mlx5_core")
        };
        self.functions.extend((0..2).map(|index| (PciAddress::new(0, bus, 0, index), network.clone())));
        self.functions.insert(
            PciAddress::new(0, bus, 0, 2),
            Function { native_driver: None, ..function(Some(port), (0x15b3, 0xc2d5), 0x08_01_00, "") },
        );
        let vf =
            Function { physical: Some(at(bus, 0)), ..function(Some(port), (0x15b3, 0x101e), 0x02_00_00, "mlx5_core") };
        self.functions.extend((0..VFS).map(|index| (PciAddress::new(0, bus, 1 + index / 8, index % 8), vf.clone())));
        let log = ["Installation finished", FIRST_BOOT_DONE].map(|line| format!("INFO[MISC]: {line}")).into();
        // The rshim daemon's device numbers do not follow addresses.
        self.dpus.insert(0, Dpu { card: Some(at(bus, 0)), log, ..Dpu::default() });
        self.add(port);
        self.rescan(port);
    }

    pub fn dpu(&mut self, card: PciAddress) -> Option<&mut Dpu> {
        self.dpus.iter_mut().find(|dpu| dpu.card == Some(card))
    }

    fn rshim(&mut self, device: &str) -> Result<&mut Dpu, Errno> {
        device
            .strip_prefix("rshim")
            .and_then(|number| self.dpus.get_mut(number.parse::<usize>().ok()?))
            .ok_or(Errno::ENOENT)
    }

    pub fn read_rshim(&mut self, device: &str) -> io::Result<String> {
        Ok(self.rshim(device)?.misc())
    }

    pub fn write_rshim(&mut self, device: &str, setting: &str) -> Result<(), Errno> {
        self.rshim(device)?.set(setting)
    }

    /// Runs the agent's own install procedure against the simulated card.
    pub fn run_install(&mut self, install: &Install) -> ToolOutput {
        let Ok(dpu) = self.rshim(&install.device) else { return (1, "no such device".into()) };
        let mut session = Session { dpu, tail: Vec::new(), spent: Duration::ZERO };
        let mut output = String::new();
        let code = rshim::run(&mut session, install, &mut |line| output += &format!("{line}\n"));
        let pushed = String::from_utf8_lossy(&session.tail).into_owned();
        let dpu = session.dpu;
        if let Some(start) = pushed.rfind("# bf.cfg") {
            dpu.config = pushed[start..].to_owned();
        }
        dpu.script.clear();
        if code == 0 && dpu.injected_failure != Some(InstallFailure::KeepsOldFirmware) {
            for port in self.network_ports(Some(&install.card.to_string())) {
                self.update(port, |port| _ = port.chip.flash("NIC", &Image::of(NEW_FIRMWARE)));
            }
        }
        (code, output)
    }

    /// Reboots the host at level 4, and otherwise shuts the card's system down.
    /// Like the real mstfwreset, it complains of a shutdown that has worked.
    pub fn mstfwreset(&mut self, arguments: &[&str]) -> ToolOutput {
        let Some(dpu) = flag_value(arguments, "-d").and_then(|address| self.dpu(address.parse().ok()?)) else {
            return (1, "-E- Failed to open the device".into());
        };
        if flag_value(arguments, "-l") == Some("4") {
            self.tools.reboots_asked += 1;
            self.is_going_down = true;
            return (0, "-I- Sending reboot command to machine -Done".into());
        }
        if dpu.injected_failure != Some(InstallFailure::NeverShutsDown) {
            dpu.log.push("INFO[BL31]: System Off".into());
        }
        (1, "-E- Failed to send Register MRSI: Method not supported (264).".into())
    }

    /// Stands in for `ip`, but only to attach a card's first VF to `BRIDGE`.
    pub fn ip(&mut self, arguments: &[&str]) -> ToolOutput {
        let is_named =
            |dpu: &&mut Dpu| dpu.card.is_some_and(|card| flag_value(arguments, "dev") == Some(&interface(card)));
        match self.dpus.iter_mut().find(is_named) {
            Some(dpu) if flag_value(arguments, "master") == Some(BRIDGE) => dpu.is_bridged = true,
            _ => return (1, "Cannot find device".into()),
        }
        (0, String::new())
    }

    pub fn restart_dpus(&mut self) {
        for dpu in &mut self.dpus {
            dpu.log = vec!["INFO[MISC]: DPU is ready".into()];
            dpu.is_bridged = false;
            dpu.shows_log = false;
        }
    }

    /// Replaces the card's three functions with the one, driverless function that it has in flash-recovery mode.
    pub fn enter_flash_recovery(&mut self, card: PciAddress) {
        for index in 0..3 {
            if let Ok(address) = card.to_string().replace(".0", &format!(".{index}")).parse() {
                self.remove(address);
            }
        }
        self.update(card, |function| {
            function.ids.device_id = PciId(0x021c);
            function.class = 0x05_80_00;
            function.native_driver = None;
        });
        self.add(card);
    }
}

/// The name of the network interface of the card's first VF.
pub fn interface(card: PciAddress) -> String {
    format!("enp{}v0", card.bus().replace("0000:", ""))
}
