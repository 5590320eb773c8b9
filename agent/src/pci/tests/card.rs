//! Which functions and bridges make up a card.

use defib_common::PciId;

use super::*;
use crate::pci::{Card, Function};

fn endpoints(card: &Card) -> Vec<PciAddress> {
    card.endpoints.iter().map(|endpoint| endpoint.address).collect()
}

#[test]
fn a_cards_own_switch_belongs_to_it_and_a_risers_does_not() {
    let host = Simulator::default();
    let card = survey(&host, GPU).card;
    assert_eq!(card.edge, UPSTREAM);
    assert_eq!(card.bridges().collect::<Vec<_>>(), [DOWNSTREAM, UPSTREAM, PORT]);
    assert_eq!(endpoints(&card), [GPU, AUDIO]);

    let on_riser = survey(&host, GPU_ON_RISER).card;
    assert_eq!(on_riser.own_bridges, [at(0x20, 1, 0), at(0x1f, 0, 0)]);
    assert_eq!(on_riser.ports, [at(0x1e, 0, 0), at(0x1d, 0, 0), at(0x00, 8, 0)]);
}

#[test]
fn a_card_without_a_switch_is_its_own_edge_and_has_all_its_network_ports() {
    let host = Simulator::default();
    let card = survey(&host, NETWORK_CARD).card;
    assert_eq!(card.edge, NETWORK_CARD);
    assert_eq!(card.network_ports(), [NETWORK_CARD, at(0x30, 0, 1)]);
    assert!(survey(&host, GPU).card.network_ports().is_empty());
}

#[test]
fn a_vf_belongs_to_its_card_without_being_one_of_its_endpoints() {
    let host = Simulator::default();
    let vf = Function::at(&host, at(0x03, 0, 1)).unwrap();
    let card = survey(&host, GPU_WITH_VFS).card;
    assert_eq!(endpoints(&card), [GPU_WITH_VFS, at(0x04, 0, 0)]);
    assert!(card.has(&vf));
    assert!(!survey(&host, GPU).card.has(&vf));
}

#[test]
fn a_function_beside_a_gpu_is_part_of_its_card_only_with_its_vendor_and_a_class_that_gpus_carry() {
    const INTEL: u16 = 0x8086;
    const OTHER_VENDOR: u16 = 0x1022;

    let neighbour = at(0x07, 0, 1);
    for (vendor, class, is_part) in [
        (INTEL, 0x03_80_00, true),  // display
        (INTEL, 0x04_03_00, true),  // audio
        (INTEL, 0x0c_03_30, true),  // USB
        (INTEL, 0x0c_80_00, true),  // USB-C controller
        (INTEL, 0x02_00_00, false), // network
        (INTEL, 0x08_01_00, false), // DMA
        (OTHER_VENDOR, 0x0c_03_30, false),
    ] {
        let host = host(Platform::Intel, |machine| {
            let mut function = machine.functions[&GPU].clone();
            function.ids.vendor_id = PciId(vendor);
            function.class = class;
            machine.functions.insert(neighbour, function);
        });
        assert_eq!(endpoints(&survey(&host, GPU).card).contains(&neighbour), is_part, "{vendor:04x} {class:06x}");
    }
}
