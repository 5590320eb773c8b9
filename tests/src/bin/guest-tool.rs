//! What the tests need done inside a guest that a shell cannot do. It refuses to run anywhere else.

use std::{fs, num::NonZeroUsize, os::unix::fs::FileExt, process::Command};

use defib_agent::host::{DeviceNode, Linux};
use defib_common::PciAddress;
use defib_tests::{
    contract::{self, Layout, World},
    pci,
};
use nix::sys::mman::{MapFlags, ProtFlags, mmap};

struct Kernel;

fn tell_module(command: &str) {
    fs::write("/sys/module/testbed/parameters/command", command).unwrap();
}

impl World for Kernel {
    fn wedge(&self, gpu: PciAddress) {
        tell_module(&format!("wedge {gpu}"));
    }

    fn open(&self, _: PciAddress, node: &DeviceNode) {
        Command::new("sh").args(["-c", &format!("sleep 1000 3<{} &", node.path)]).status().unwrap();
    }

    fn log_from_user_space(&self, gpu: PciAddress) {
        fs::write("/dev/kmsg", format!("<3>xe {gpu}: [drm] device wedged, needs recovery\n")).unwrap();
    }

    fn overflow_the_log(&self, gpu: PciAddress) {
        tell_module(&format!("flood {gpu} 10000"));
    }
}

/// Keeps a mapping of the node, and no descriptor.
#[expect(unsafe_code, reason = "mmap has no safe wrapper")]
fn map_and_wait(node: &str) {
    let file = fs::File::open(node).unwrap();
    // SAFETY: the kernel chooses the address, and the mapping is never touched.
    unsafe { mmap(None, NonZeroUsize::new(4096).unwrap(), ProtFlags::PROT_READ, MapFlags::MAP_SHARED, file, 0) }
        .unwrap();
    println!("mapped");
    loop {
        std::thread::park();
    }
}

/// Sets bits in a register of the PCI Express capability, or in the header if `express` is false.
fn set_bits(address: &str, express: bool, register: usize, bits: u16) {
    let path = format!("/sys/bus/pci/devices/{address}/config");
    let config = fs::read(&path).unwrap();
    let mut capabilities = std::iter::successors(Some(usize::from(config[0x34])), |&at| Some(config[at + 1].into()));
    let at = register + if express { capabilities.find(|&at| config[at] == 0x10).unwrap() } else { 0 };
    let value = u16::from_le_bytes([config[at], config[at + 1]]) | bits;
    fs::File::options().write(true).open(path).unwrap().write_all_at(&value.to_le_bytes(), at as u64).unwrap();
}

fn main() {
    let product = fs::read_to_string("/sys/class/dmi/id/product_name").unwrap_or_default();
    assert_eq!(product, "defib-testbed\n", "this program resets devices, and runs only in a test guest");
    let at = |address: &str| address.parse().unwrap();
    match &std::env::args().skip(1).collect::<Vec<_>>()[..] {
        [verb, node] if verb == "map" => map_and_wait(node),
        // Behind pciehp's back, so that the card stays listed and reads all ones.
        [verb, port] if verb == "cut-power" => set_bits(port, true, 0x18, 0x400),
        // QEMU delivers an error only from a device that has SERR and error reporting on.
        [verb, address] if verb == "report-errors" => {
            set_bits(address, false, 0x04, 0x100);
            set_bits(address, true, 0x08, 0xf);
        }
        // QEMU 7.2 delivers no corrected error, so it is the kernel's aer_inject that raises this one.
        [verb, address] if verb == "bad-tlp" => {
            let (mut error, number) = ([0; 32], |place| u8::from_str_radix(&address[place], 16).unwrap());
            (error[0], error[1], error[2], error[8]) = (number(5..7), number(8..10), number(11..12), 0x40);
            fs::write("/dev/aer_inject", error).unwrap();
        }
        [verb] if verb == "rshim" => defib_tests::rshim::serve(),
        [verb] if verb == "contract" => {
            let layout = Layout {
                gpu: at(pci::SWITCHED),
                edge: at(pci::SWITCHED_EDGE),
                port: at(pci::SWITCHED_PORT),
                slot: "2",
                neighbour: at(pci::PLAIN),
                slot_without_power_controller: "4",
                sriov: (at(pci::SRIOV), at("0b:00.1")),
            };
            contract::check(&Linux::new(Vec::new()), &Kernel, &layout);
        }
        _ => panic!("usage: guest-tool contract | rshim | map NODE | cut-power PORT | report-errors ADDRESS"),
    }
}
