//! The simulated NVIDIA and AMD hosts. Their PCI trees have the shape of real servers'.

use defib_common::PciAddress;
use serde::{Deserialize, Serialize};

use super::{
    amdgpu,
    layout::{at, eight_gpus, function, new_boot_id, with_cards},
    machine::{Function, Machine, Service, Slot},
    nvidia,
};

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, clap::ValueEnum)]
pub enum Platform {
    /// Eight Arc cards and a network card
    #[default]
    Intel,
    /// An HGX board: eight H100 and four NVSwitches
    Nvidia,
    /// Eight Instinct MI210, in two XGMI hives
    Amd,
    /// Two Arc cards and two BlueField-3
    Bluefield,
}

impl Platform {
    pub(super) fn build(self) -> Machine {
        match self {
            Self::Intel => with_parts(eight_gpus()),
            Self::Nvidia => with_parts(hgx(8)),
            Self::Amd => with_parts(instinct(8)),
            Self::Bluefield => {
                let mut machine = with_cards(0..2);
                for bus in [0x40, 0x50] {
                    machine.plug_bluefield(bus);
                }
                machine
            }
        }
    }

    /// The platform with two of its GPUs, which is cheaper to simulate.
    pub(super) fn build_small(self) -> Machine {
        match self {
            Self::Intel => with_cards([0, 7].into_iter()),
            Self::Nvidia => hgx(2),
            Self::Amd => instinct(2),
            Self::Bluefield => self.build(),
        }
    }
}

fn with_parts(mut machine: Machine) -> Machine {
    machine.parts.are_visible = true;
    machine
}

impl Machine {
    /// A host with no devices yet, and without xpu-smi.
    fn server(platform: Platform) -> Self {
        let mut machine = Self { platform, boot_id: new_boot_id(), ..Self::default() };
        machine.tools.xpu_smi = None;
        machine
    }

    /// A root port with a switch below it. Returns the switch's upstream port, which takes the bus `bus`.
    fn plug_switch(&mut self, bus: u8, ids: (u16, u16)) -> PciAddress {
        let number = self.functions.values().filter(|function| function.parent.is_none()).count() as u8 + 1;
        let root = self.plug_bridge(at(0, number), None, (0x8086, 0x352a), bus);
        self.plug_bridge(at(bus, 0), Some(root), ids, bus + 1)
    }

    /// Puts a device at `bus`, below a new downstream port of a switch. Returns that port.
    fn plug_below(&mut self, upstream: PciAddress, bus: u8, ids: (u16, u16), device: Function) -> PciAddress {
        let number = self.functions.values().filter(|function| function.parent == Some(upstream)).count() as u8;
        let inner_bus = self.functions[&upstream].secondary_bus.unwrap_or_default();
        let port = self.plug_bridge(at(inner_bus, number), Some(upstream), ids, bus);
        let serial = Some(0x5e_00_00_00_00_0d_ef_00 + u64::from(bus));
        self.functions
            .insert(at(bus, 0), Function { parent: Some(port), serial, reset_methods: "flr bus".into(), ..device });
        port
    }

    fn add_slot(&mut self, port: PciAddress, has_power_controller: bool) {
        self.slots.push(Slot { name: (self.slots.len() + 1).to_string(), port, has_power_controller, enabled: true });
    }

    /// Lists and probes every function, as the kernel does at boot.
    pub(super) fn enumerate(&mut self) {
        let roots = self.functions.iter().filter(|(_, function)| function.parent.is_none());
        for root in roots.map(|(address, _)| *address).collect::<Vec<_>>() {
            self.add(root);
            self.rescan(root);
        }
    }

    fn install_services(&mut self, units: &[&str]) {
        self.services.extend(units.iter().map(|&unit| (unit.into(), Service { running: true, holds: None })));
        self.start_daemons();
    }
}

/// Each GPU shares a PEX890xx switch with a network card and a disk, and no GPU's slot can cut power. The NVSwitches
/// share a switch of their own.
fn hgx(gpus: usize) -> Machine {
    const PEX: (u16, u16) = (0x1000, 0xc030);
    const SWITCHTEC: (u16, u16) = (0x11f8, 0x4128);

    let mut machine = Machine::server(Platform::Nvidia);
    machine.tools.has_nvidia_smi = true;
    // Minors do not follow addresses on a real board either.
    for (bus, drm_minor) in
        [0x18, 0x2a, 0x3a, 0x5d, 0x9a, 0xab, 0xba, 0xdb].into_iter().zip([2, 3, 0, 1, 6, 7, 4, 5]).take(gpus)
    {
        let switch = machine.plug_switch(bus - 2, PEX);
        let gpu = Function { drm_minor, ..function(None, (0x10de, 0x2330), 0x03_02_00, nvidia::DRIVER) };
        let port = machine.plug_below(switch, bus, PEX, gpu);
        machine.add_slot(port, false);
        machine.plug_below(switch, bus + 1, PEX, function(None, (0x15b3, 0x1021), 0x02_07_00, "mlx5_core"));
        machine.plug_below(switch, bus + 2, PEX, function(None, (0x1344, 0x51c3), 0x01_08_02, "nvme"));
    }
    let switch = machine.plug_switch(0x03, SWITCHTEC);
    for (bus, drm_minor) in (0x05..=0x08).zip(0..).take(gpus / 2) {
        let nvswitch = Function { drm_minor, ..function(None, (0x10de, 0x22a3), 0x06_80_00, nvidia::SWITCH_DRIVER) };
        machine.plug_below(switch, bus, SWITCHTEC, nvswitch);
    }
    machine.enumerate();
    machine.install_services(&["nvidia-persistenced", "nvidia-dcgm", nvidia::FABRIC_MANAGER_UNIT]);
    machine
}

/// Each card has a switch of its own, whose inner link is x16 whatever the slot gives.
fn instinct(gpus: usize) -> Machine {
    let mut machine = Machine::server(Platform::Amd);
    for (bus, drm_minor) in [0x05, 0x26, 0x46, 0x65, 0x85, 0xa6, 0xc6, 0xe5].into_iter().zip(0..).take(gpus) {
        let hive = Some(0x4d1_0000 + u64::from(drm_minor / 4));
        let gpu = Function {
            drm_minor,
            hive,
            link_width: 16,
            ..function(None, (0x1002, 0x740f), 0x03_80_00, amdgpu::DRIVER)
        };
        let switch = machine.plug_switch(bus - 2, (0x1022, 0x14c7));
        machine.plug_below(switch, bus, (0x1022, 0x14c8), gpu);
        if let Some(root) = machine.functions[&switch].parent {
            machine.add_slot(root, true);
        }
    }
    machine.enumerate();
    machine.install_services(&["amd-metrics-exporter"]);
    machine
}
