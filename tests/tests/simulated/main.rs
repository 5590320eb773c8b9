//! The real programs, with the agent on a simulated host.

mod approvals;
mod bf_cfg;
mod clocks;
mod commands;
mod config_folder;
mod context;
mod convert;
mod docs;
mod dpus;
mod drain3;
mod explain;
mod faults;
mod health;
mod history;
mod hooks;
mod incidents;
mod interface;
mod load_tests;
mod mixed_fleet;
mod opencl;
mod packed_logs;
mod pinned;
mod reboots;
mod reflashes;
mod restarts;
mod returns;
mod site_rules;
mod slow_faults;
mod stored_state;
mod structure;
mod type_names;
mod updates;
mod vendor_tools;

use defib_agent::{
    host::DeviceNode,
    simulator::{Injection, Simulator},
};
use defib_common::PciAddress;
use defib_tests::contract::{self, Layout, World};

/// The first card has VFs; the last shares its slot with a disk.
const FIRST: &str = "0000:03:00.0";
const GPU: &str = "0000:07:00.0";
const AUDIO: &str = "0000:08:00.0";
const OTHER: &str = "0000:0b:00.0";
const NONE: [&str; 0] = [];
const ALWAYS: &str = "approvals: [{id: always, selector: {}, persistent: true}]";

struct Injected(Simulator);

impl World for Injected {
    fn wedge(&self, gpu: PciAddress) {
        self.0.inject(gpu, Injection::Wedged).unwrap();
    }

    fn open(&self, gpu: PciAddress, _: &DeviceNode) {
        self.0.inject(gpu, Injection::Held).unwrap();
    }

    fn log_from_user_space(&self, gpu: PciAddress) {
        self.0.inject(gpu, Injection::Forged).unwrap();
    }

    fn overflow_the_log(&self, gpu: PciAddress) {
        (0..1000).for_each(|_| self.0.inject(gpu, Injection::Hang).unwrap());
    }
}

#[test]
fn the_simulator_keeps_the_contract() {
    let at = |address: &str| address.parse().unwrap();
    let layout = Layout {
        gpu: at(GPU),
        edge: at("05:00.0"),
        port: at("00:02.0"),
        slot: "2",
        neighbour: at(OTHER),
        slot_without_power_controller: "7",
        sriov: (at(FIRST), at("03:00.1")),
    };
    let simulator = Simulator::default();
    contract::check(&simulator, &Injected(simulator.clone()), &layout);
}
