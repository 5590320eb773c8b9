//! The simulated Intel host's hardware: eight Battlemage cards, each with its own switch and audio function.
//!
//! The first card has two of its three VFs enabled. The seventh card's slot cannot cut power. The eighth shares a
//! riser, and so a slot, with an NVMe disk. A ninth slot holds a ConnectX-7 with two ports.

use defib_common::{PciAddress, PciId, resources::DeviceIds};

use super::machine::{Function, GPU_DRIVER, Machine, Service, Slot};

const INTEL: u16 = 0x8086;
const BROADCOM: u16 = 0x1000;
const NETWORK_BUS: u8 = 0x30;

/// The address of a device's function 0, in domain 0.
pub fn at(bus: u8, device: u8) -> PciAddress {
    PciAddress::new(0, bus, device, 0)
}

/// A healthy function with an x8 link, which the kernel has not listed yet.
pub fn function(parent: Option<PciAddress>, (vendor, device): (u16, u16), class: u32, driver: &str) -> Function {
    let ids = DeviceIds {
        vendor_id: PciId(vendor),
        device_id: PciId(device),
        sub_vendor_id: PciId(vendor),
        sub_device_id: PciId(0x1100),
    };
    Function {
        parent,
        ids,
        class,
        native_driver: Some(driver.into()),
        link_width: 8,
        vf_autoprobe: true,
        ..Function::default()
    }
}

impl Machine {
    /// Puts a bridge at `address`, with `bus` below it. Returns `address`.
    pub fn plug_bridge(
        &mut self,
        address: PciAddress,
        parent: Option<PciAddress>,
        ids: (u16, u16),
        bus: u8,
    ) -> PciAddress {
        self.functions
            .insert(address, Function { secondary_bus: Some(bus), ..function(parent, ids, 0x06_04_00, "pcieport") });
        address
    }

    /// Puts an Intel card below `port`. The card takes four buses, from `bus` on.
    fn plug_card(&mut self, port: PciAddress, bus: u8, index: u8) {
        let upstream = Some(self.plug_bridge(at(bus, 0), Some(port), (INTEL, 0xe2ff), bus + 1));
        let to_gpu = Some(self.plug_bridge(at(bus + 1, 1), upstream, (INTEL, 0xe2f0), bus + 2));
        let to_audio = Some(self.plug_bridge(at(bus + 1, 2), upstream, (INTEL, 0xe2f1), bus + 3));
        let gpu = Function {
            drm_minor: index.into(),
            serial: Some(0x5e_00_00_00_00_0d_ef_b0 + u64::from(index)),
            reset_methods: "flr bus".into(),
            ..function(to_gpu, (INTEL, 0xe20b), 0x03_00_00, GPU_DRIVER)
        };
        if index == 0 {
            for number in 1..=3 {
                let vf = Function {
                    physical: Some(at(bus + 2, 0)),
                    drm_minor: 7 + u32::from(number),
                    serial: None,
                    ..gpu.clone()
                };
                self.functions.insert(PciAddress::new(0, bus + 2, 0, number), vf);
            }
        }
        self.functions.insert(at(bus + 2, 0), gpu);
        self.functions.insert(at(bus + 3, 0), function(to_audio, (INTEL, 0xe2f7), 0x04_03_00, "snd_hda_intel"));
    }
}

pub fn new_boot_id() -> String {
    format!("{:032x}", fastrand::u128(..))
}

/// An Intel host with only these of its eight cards, counted from 0, and no network card.
pub fn with_cards(cards: impl Iterator<Item = u8>) -> Machine {
    let mut machine = Machine { boot_id: new_boot_id(), ..Machine::default() };
    for index in cards {
        let bus = 1 + 4 * index;
        let port = machine.plug_bridge(at(0, 1 + index), None, (INTEL, 0x352a), bus);
        machine.slots.push(Slot {
            name: (1 + index).to_string(),
            port,
            has_power_controller: index != 6,
            enabled: true,
        });
        if index < 7 {
            machine.plug_card(port, bus, index);
        } else {
            let riser = Some(machine.plug_bridge(at(bus, 0), Some(port), (BROADCOM, 0xc010), bus + 1));
            let to_card = machine.plug_bridge(at(bus + 1, 0), riser, (BROADCOM, 0xc010), bus + 2);
            let to_disk = machine.plug_bridge(at(bus + 1, 1), riser, (BROADCOM, 0xc010), bus + 6);
            machine.plug_card(to_card, bus + 2, index);
            machine.functions.insert(at(bus + 6, 0), function(Some(to_disk), (0x144d, 0xa80a), 0x01_08_02, "nvme"));
        }
        machine.add(port);
        machine.rescan(port);
    }
    // Enable two VFs of the first card. The layout above provides for them, unless that card was left out.
    let _ = machine.set_vfs(at(3, 0), 2);
    machine.services.insert("xpumd".into(), Service { running: true, holds: None });
    machine
}

pub fn eight_gpus() -> Machine {
    let mut machine = with_cards(0..8);
    let port = machine.plug_bridge(at(0, 9), None, (INTEL, 0x352a), NETWORK_BUS);
    machine.slots.push(Slot { name: "9".into(), port, has_power_controller: true, enabled: true });
    for number in 0..2 {
        let network = function(Some(port), (0x15b3, 0x1021), 0x02_00_00, "mlx5_core");
        machine.functions.insert(PciAddress::new(0, NETWORK_BUS, 0, number), network);
    }
    machine.add(port);
    machine.rescan(port);
    machine
}
