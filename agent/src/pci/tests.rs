//! The rules for what a reset takes down, what a card is, and how config space is read, on simulated hosts.

use std::{
    collections::BTreeMap,
    io,
    path::{Path, PathBuf},
    sync::atomic::{AtomicUsize, Ordering},
    time::Duration,
};

use defib_common::{
    PciAddress, PciId,
    resources::RecoveryType::{self, Amc, Flr, Rebind, Reboot, Sbr},
};
use proptest::{collection::vec, prelude::*, sample::select, test_runner::RngSeed};

use super::{Card, Conditions, DeviceInfo, Function, Method, Scope, Slot, Tree, Waking, config, options, scope};
use crate::{
    host::{
        Control, DeviceNode, Entry, Exit, Grant, Host, Job, JobKind, OpenNode, Process, Source, Uevent, Wake, rshim,
    },
    simulator::{Injection, Machine, Platform, Simulator},
};

const SLOT: RecoveryType = RecoveryType::Slot;

const fn at(bus: u8, device: u8, function: u8) -> PciAddress {
    PciAddress::new(0, bus, device, function)
}

// The Intel host's second card, in slot 2: the host's port, the card's own switch, and its two endpoints.
const PORT: PciAddress = at(0x00, 2, 0);
const UPSTREAM: PciAddress = at(0x05, 0, 0);
const DOWNSTREAM: PciAddress = at(0x06, 1, 0);
const GPU: PciAddress = at(0x07, 0, 0);
const AUDIO: PciAddress = at(0x08, 0, 0);

const GPU_WITH_VFS: PciAddress = at(0x03, 0, 0);
const GPU_IN_UNSWITCHED_SLOT: PciAddress = at(0x1b, 0, 0);
const GPU_ON_RISER: PciAddress = at(0x21, 0, 0);
const NETWORK_CARD: PciAddress = at(0x30, 0, 0);

const H100: PciAddress = at(0x2a, 0, 0);
const NVSWITCH: PciAddress = at(0x06, 0, 0);
const INSTINCT: PciAddress = at(0x26, 0, 0);
const INSTINCT_PEER: PciAddress = at(0x46, 0, 0);

fn host(platform: Platform, change: impl FnOnce(&mut Machine)) -> Simulator {
    let host = Simulator::new(platform);
    host.change(change);
    host
}

fn survey(host: &dyn Host, address: PciAddress) -> DeviceInfo {
    let tree = Tree::read(host).unwrap();
    DeviceInfo::survey(host, &tree, tree.get(address).unwrap(), None)
}

fn scope_under(
    host: &dyn Host,
    device: &DeviceInfo,
    kind: RecoveryType,
    conditions: Conditions<'_>,
) -> Result<Scope, String> {
    scope(host, &Tree::read(host).unwrap(), device, kind, conditions)
}

/// The scope for a device that was surveyed before the host came to be as it is now.
fn scope_of_known(host: &dyn Host, device: &DeviceInfo, kind: RecoveryType) -> Result<Scope, String> {
    scope_under(host, device, kind, Conditions::new(Waking::Allowed))
}

fn scope_of(host: &dyn Host, address: PciAddress, kind: RecoveryType) -> Result<Scope, String> {
    scope_of_known(host, &survey(host, address), kind)
}

#[track_caller]
fn assert_refused(scope: Result<Scope, String>, reason: &str) {
    assert!(scope.as_ref().is_err_and(|why| why.contains(reason)), "{scope:?} is not refused with {reason:?}");
}

fn endpoints(card: &Card) -> Vec<PciAddress> {
    card.endpoints.iter().map(|endpoint| endpoint.address).collect()
}

fn by_function(method: &str) -> Method {
    Method::Function { method: method.into() }
}

#[test]
fn a_rebind_or_an_flr_takes_down_the_device_and_its_vfs_and_spares_its_audio() {
    let host = Simulator::default();
    let affected = vec![GPU_WITH_VFS, at(0x03, 0, 1), at(0x03, 0, 2)];
    assert_eq!(scope_of(&host, GPU_WITH_VFS, Rebind), Ok(Scope::new(Method::Rebind, affected.clone())));
    assert_eq!(scope_of(&host, GPU_WITH_VFS, Flr), Ok(Scope::new(by_function("flr"), affected)));
}

#[test]
fn a_reset_of_the_whole_card_is_made_at_the_hosts_port_and_takes_down_every_endpoint_and_vf() {
    let host = Simulator::default();
    let port = at(0x00, 1, 0);
    let affected = vec![GPU_WITH_VFS, at(0x03, 0, 1), at(0x03, 0, 2), at(0x04, 0, 0)];
    for (kind, method) in [
        (Sbr, Method::Subordinate { port }),
        (SLOT, Method::Slot { name: "1".into(), port }),
        (Amc, Method::Amc { port }),
    ] {
        assert_eq!(scope_of(&host, GPU_WITH_VFS, kind), Ok(Scope::new(method, affected.clone())));
    }
}

#[test]
fn a_reset_that_would_take_down_a_disk_is_refused() {
    let host = Simulator::default();
    assert_refused(scope_of(&host, GPU_ON_RISER, SLOT), "slot 8 also powers 0000:23:00.0 (NVMe disk)");
    // The riser has a port for the card alone.
    let below_the_riser = Method::Subordinate { port: at(0x1e, 0, 0) };
    assert_eq!(scope_of(&host, GPU_ON_RISER, Sbr), Ok(Scope::new(below_the_riser, vec![GPU_ON_RISER, at(0x22, 0, 0)])));
}

#[test]
fn a_disk_on_the_cards_own_switch_bars_every_reset_of_the_whole_card() {
    let host = host(Platform::Intel, |machine| machine.update(AUDIO, |function| function.class = 0x01_08_02));
    for kind in [Sbr, Amc] {
        assert_refused(scope_of(&host, GPU, kind), "port 0000:00:02.0 also leads to 0000:08:00.0 (NVMe disk)");
    }
    assert_refused(scope_of(&host, GPU, SLOT), "slot 2 also powers 0000:08:00.0 (NVMe disk)");
    assert_eq!(scope_of(&host, GPU, Flr).unwrap().affected, [GPU]);
}

#[test]
fn another_model_at_the_devices_address_is_not_reset_in_its_place() {
    let host = Simulator::default();
    let device = survey(&host, GPU);
    host.change(|machine| machine.update(GPU, |gpu| gpu.ids.device_id = PciId(0xe20c)));
    assert_refused(scope_of_known(&host, &device, Flr), "does not answer");
    assert_refused(scope_of_known(&host, &device, Sbr), "also leads to 0000:07:00.0 (GPU)");
}

#[test]
fn a_device_that_reads_all_ones_can_be_reset_only_from_above() {
    let host = Simulator::default();
    host.inject(GPU, Injection::AllOnes).unwrap();
    for kind in [Rebind, Flr, Amc] {
        assert_refused(scope_of(&host, GPU, kind), "does not answer on the bus");
    }
    assert_eq!(scope_of(&host, GPU, Sbr).unwrap().method, Method::Reenumerate { port: PORT, by_hand: false });
    assert_eq!(scope_of(&host, GPU, SLOT).unwrap().method, Method::Slot { name: "2".into(), port: PORT });
}

#[test]
fn a_wiped_config_space_is_never_saved_and_restored() {
    let host = host(Platform::Intel, |machine| machine.update(GPU, |gpu| gpu.unconfigured = true));
    for kind in [Rebind, Flr] {
        assert_refused(scope_of(&host, GPU, kind), "wiped the device's config space");
    }
    assert_eq!(scope_of(&host, GPU, Sbr).unwrap().method, Method::Reenumerate { port: PORT, by_hand: false });
}

#[test]
fn a_card_that_has_left_the_tree_is_reset_at_its_remembered_port() {
    let host = Simulator::default();
    let device = survey(&host, GPU);
    host.change(|machine| machine.remove(UPSTREAM));
    let rescan = Method::Reenumerate { port: PORT, by_hand: false };
    assert_eq!(scope_of_known(&host, &device, Sbr), Ok(Scope::new(rescan, vec![GPU, AUDIO])));
}

#[test]
fn a_remembered_port_that_has_gone_or_leads_to_another_bus_is_not_reset() {
    let host = Simulator::default();
    let device = survey(&host, GPU);
    host.change(|machine| {
        machine.remove(UPSTREAM);
        machine.update(PORT, |port| port.secondary_bus = Some(0x60));
    });
    assert_refused(scope_of_known(&host, &device, Sbr), "port 0000:00:02.0 is gone too");
    host.change(|machine| machine.remove(PORT));
    assert_refused(scope_of_known(&host, &device, Sbr), "port 0000:00:02.0 is gone too");
}

#[test]
fn a_rebind_needs_a_driver_that_the_device_has_had() {
    let host = Simulator::default();
    let bound = survey(&host, GPU);
    host.change(|machine| machine.unbind(GPU));
    assert_refused(scope_of(&host, GPU, Rebind), "has had no driver");

    let tree = Tree::read(&host).unwrap();
    let unbound = DeviceInfo::survey(&host, &tree, tree.get(GPU).unwrap(), Some(&bound));
    assert_eq!(scope_of_known(&host, &unbound, Rebind), Ok(Scope::new(Method::Rebind, vec![GPU])));
}

#[test]
fn an_amc_reset_needs_the_cards_own_driver() {
    for driver in [None, Some("vfio-pci")] {
        let host = host(Platform::Intel, |machine| machine.update(GPU, |gpu| gpu.driver = driver.map(String::from)));
        assert_refused(scope_of(&host, GPU, Amc), "the card's own driver");
    }
}

#[test]
fn an_flr_never_falls_back_to_another_reset_method() {
    let flr_among = |methods: &str| {
        let host = host(Platform::Intel, |machine| machine.update(GPU, |gpu| gpu.reset_methods = methods.into()));
        scope_of(&host, GPU, Flr)
    };
    assert_eq!(flr_among("acpi af_flr bus").unwrap().method, by_function("af_flr"));
    assert_refused(flr_among("pm bus"), "offers no FLR");
    assert_refused(flr_among(""), "offers no FLR");
}

#[test]
fn an_flr_is_made_by_the_vendors_tool_unless_that_does_not_find_the_gpu() {
    let host = Simulator::new(Platform::Nvidia);
    let device = survey(&host, H100);
    assert_eq!(scope_of_known(&host, &device, Flr).unwrap().method, Method::Tool { program: "nvidia-smi".into() });
    let conditions = Conditions { without_vendor_tool: true, ..Conditions::new(Waking::Allowed) };
    assert_eq!(scope_under(&host, &device, Flr, conditions).unwrap().method, by_function("flr"));
}

#[test]
fn a_device_on_a_root_bus_has_no_bus_or_slot_to_reset() {
    let host = host(Platform::Intel, |machine| machine.update(GPU, |gpu| gpu.parent = None));
    assert_refused(scope_of(&host, GPU, Sbr), "on a root bus");
    assert_refused(scope_of(&host, GPU, SLOT), "not in a hot-plug slot");
}

#[test]
fn a_model_whose_bus_reset_the_kernel_forbids_is_refused_one() {
    let host = Simulator::new(Platform::Nvidia);
    assert!(scope_of(&host, H100, Sbr).is_ok());
    host.change(|machine| machine.update(H100, |gpu| gpu.ids.device_id = PciId(0x2342)));
    assert_refused(scope_of(&host, H100, Sbr), "forbids a bus reset of this model");
}

#[test]
fn without_reset_subordinate_the_kernels_bus_reset_serves_only_a_device_that_is_alone_below_the_port() {
    let lack_it = |machine: &mut Machine| machine.lacks_reset_subordinate = true;
    assert_eq!(scope_of(&host(Platform::Nvidia, lack_it), H100, Sbr).unwrap().method, by_function("bus"));

    // The Arc is behind its own switch, and the network card has two functions.
    let intel = host(Platform::Intel, lack_it);
    intel.change(|machine| machine.update(NETWORK_CARD, |card| card.reset_methods = "flr bus".into()));
    for (device, port) in [(GPU, PORT), (NETWORK_CARD, at(0x00, 9, 0))] {
        assert_eq!(scope_of(&intel, device, Sbr).unwrap().method, Method::Reenumerate { port, by_hand: true });
    }
}

#[test]
fn a_reset_by_hand_does_not_get_around_a_reset_method_file_that_lacks_bus() {
    let host = host(Platform::Intel, |machine| {
        machine.lacks_reset_subordinate = true;
        machine.update(GPU, |gpu| gpu.reset_methods = "flr".into());
    });
    assert_refused(scope_of(&host, GPU, Sbr), "does not allow a bus reset");
}

#[test]
fn lockdown_does_not_bar_a_bus_reset_that_the_kernel_makes() {
    let host = host(Platform::Nvidia, |machine| machine.locked_down = true);
    assert!(matches!(scope_of(&host, H100, Sbr).unwrap().method, Method::Subordinate { .. }));
    host.change(|machine| machine.lacks_reset_subordinate = true);
    assert_eq!(scope_of(&host, H100, Sbr).unwrap().method, by_function("bus"));
}

#[test]
fn a_slot_that_cannot_cut_power_is_refused_though_it_has_a_power_file() {
    let host = Simulator::default();
    assert!(host.exists(&Slot::file("7", "power")));
    assert_refused(scope_of(&host, GPU_IN_UNSWITCHED_SLOT, SLOT), "slot 7 has no power controller");
}

#[test]
fn a_slot_on_the_cards_own_switch_is_not_taken_for_the_cards_slot() {
    let host = host(Platform::Intel, |machine| machine.slots[1].port = DOWNSTREAM);
    assert_refused(scope_of(&host, GPU, SLOT), "not in a hot-plug slot");
}

#[test]
fn a_slot_without_a_power_file_is_refused() {
    let host = PatchedHost::with_file(Slot::file("2", "power"), None);
    assert_refused(scope_of(&host, GPU, SLOT), "no hot-plug driver controls slot 2");
}

#[test]
fn a_slot_counts_as_empty_only_if_its_card_does_not_answer_either() {
    let host = PatchedHost::with_file(Slot::file("2", "adapter"), Some("0"));
    let device = survey(&host, GPU);
    assert!(scope_of_known(&host, &device, SLOT).is_ok());
    host.simulator.change(|machine| machine.remove(UPSTREAM));
    assert_refused(scope_of_known(&host, &device, SLOT), "slot 2 is empty");
}

#[test]
fn a_slot_whose_capabilities_cannot_be_read_is_refused() {
    // A user other than root is given only the first 64 bytes.
    let mut header = config_space(&[(0x34, 0x40)]);
    header.truncate(16);
    assert_refused(scope_of(&PatchedHost::with_config(Ok(header)), GPU, SLOT), "only root can read");
    let failing = PatchedHost::with_config(Err(io::ErrorKind::TimedOut));
    assert_refused(scope_of(&failing, GPU, SLOT), "cannot read the capabilities of port 0000:00:02.0");
}

#[test]
fn a_slot_of_an_emulated_port_is_offered_only_when_virtual_slots_are_allowed() {
    let host = host(Platform::Intel, |machine| machine.update(PORT, |port| port.ids.vendor_id = PciId(0x1b36)));
    let device = survey(&host, GPU);
    assert_refused(scope_of_known(&host, &device, SLOT), "is a hypervisor's");
    let conditions = Conditions { allow_virtual_slots: true, ..Conditions::new(Waking::Allowed) };
    assert!(scope_under(&host, &device, SLOT, conditions).is_ok());
}

#[test]
fn a_sleeping_card_and_port_are_woken_only_when_that_is_allowed() {
    let host = host(Platform::Intel, |machine| {
        machine.update(GPU, |gpu| gpu.asleep = true);
        machine.update(PORT, |port| port.asleep = true);
    });
    let device = survey(&host, GPU);
    let tree = Tree::read(&host).unwrap();
    let offered = |waking| -> Vec<RecoveryType> {
        let options = options(&host, &tree, &device, waking);
        options.iter().filter(|option| option.refusal.is_none()).map(|option| option.r#type).collect()
    };
    assert_eq!(offered(Waking::Forbidden), [Rebind, Flr, Sbr]);
    assert!(!Function::is_awake(&host, GPU) && !Function::is_awake(&host, PORT));
    assert_eq!(offered(Waking::Allowed), [Rebind, Flr, Sbr, SLOT]);
}

#[test]
fn an_nvswitch_is_never_reset() {
    let host = Simulator::new(Platform::Nvidia);
    for &kind in RecoveryType::RESETS {
        assert_refused(scope_of(&host, NVSWITCH, kind), "every GPU's links run through this switch");
    }
}

#[test]
fn a_hive_is_not_reset_while_a_peer_does_not_answer() {
    let host = Simulator::new(Platform::Amd);
    assert_eq!(scope_of(&host, INSTINCT, Flr).unwrap().peers, [at(0x05, 0, 0), INSTINCT_PEER, at(0x65, 0, 0)]);
    host.inject(INSTINCT_PEER, Injection::AllOnes).unwrap();
    assert_refused(scope_of(&host, INSTINCT, Flr), "peer 0000:46:00.0 would go down with it, and does not answer");
}

#[test]
fn a_repair_that_is_no_reset_has_no_scope() {
    assert_refused(scope_of(&Simulator::default(), GPU, Reboot), "cannot do it");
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

#[test]
fn each_method_names_its_type_of_reset_and_the_port_below_which_everything_goes_down() {
    let device = survey(&Simulator::default(), GPU);
    for (method, reset_type, port) in [
        (Method::Rebind, Some(Rebind), None),
        (by_function("flr"), Some(Flr), None),
        (by_function("af_flr"), Some(Flr), None),
        (by_function("bus"), Some(Sbr), Some(DOWNSTREAM)),
        (Method::Tool { program: "nvidia-smi".into() }, Some(Flr), None),
        (Method::Driver { file: "amdgpu_gpu_recover".into() }, Some(Flr), None),
        (Method::Subordinate { port: PORT }, Some(Sbr), Some(PORT)),
        (Method::Reenumerate { port: PORT, by_hand: true }, Some(Sbr), Some(PORT)),
        (Method::Slot { name: "2".into(), port: PORT }, Some(SLOT), Some(PORT)),
        (Method::Amc { port: PORT }, Some(Amc), Some(PORT)),
        (Method::Keep, None, None),
        (Method::Restart { by_bmc: true }, None, None),
    ] {
        assert_eq!((method.reset_type(), method.port(&device)), (reset_type, port), "{method:?}");
    }
}

#[test]
fn a_function_that_reads_all_ones_or_is_not_ready_does_not_answer() {
    for (ids, answers) in [(0x352a_8086, true), (u32::MAX, false), (0xffff_0001, false)] {
        let host = PatchedHost::with_config(Ok(vec![ids]));
        assert_eq!(config::answers(&host, PORT).unwrap(), answers, "{ids:08x}");
    }
}

#[test]
fn a_power_controller_counts_only_in_a_slot_that_is_implemented_and_hot_pluggable() {
    const WITH_SLOT: u32 = 0x0100_0010;
    const WITHOUT_SLOT: u32 = 0x0000_0010;

    for (express_header, slot_capabilities, expected) in
        [(WITH_SLOT, 0x42, true), (WITH_SLOT, 0x40, false), (WITH_SLOT, 0x02, false), (WITHOUT_SLOT, 0x42, false)]
    {
        // Power management comes first, and leads to PCI Express at 0x60. Both pointers have their reserved bits set.
        let space = config_space(&[(0x34, 0x43), (0x40, 0x6301), (0x60, express_header), (0x74, slot_capabilities)]);
        let found = config::has_power_controller(&PatchedHost::with_config(Ok(space)), PORT).unwrap();
        assert_eq!(found, expected, "{express_header:08x} {slot_capabilities:02x}");
    }
}

#[test]
fn a_serial_number_is_found_behind_other_capabilities_unless_it_is_blank() {
    let serial = |high, low| {
        // Advanced Error Reporting comes first, and leads to the serial number at 0x140.
        let space = config_space(&[(0x100, 0x1401_0001), (0x140, 0x0001_0003), (0x144, low), (0x148, high)]);
        config::serial(&PatchedHost::with_config(Ok(space)), PORT)
    };
    assert_eq!(serial(0x0123_4567, 0x89ab_cdef).as_deref(), Some("01-23-45-67-89-ab-cd-ef"));
    assert_eq!(serial(0, 0), None);
    assert_eq!(serial(u32::MAX, u32::MAX), None);
}

#[test]
fn a_list_of_capabilities_that_is_a_loop_is_given_up() {
    let host = PatchedHost::with_config(Ok(config_space(&[(0x34, 0x40), (0x40, 0x4001), (0x100, 0x1001_0001)])));
    assert!(!config::has_power_controller(&host, PORT).unwrap());
    assert_eq!(config::serial(&host, PORT), None);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    /// `PatchedHost` fails a walk that does not end, or that reads an unaligned word.
    #[test]
    fn the_capability_walks_end_and_never_panic_on_arbitrary_bytes(
        mut space in vec(any::<u32>(), CONFIG_WORDS),
        readable_words in select(vec![16, 64, CONFIG_WORDS, CONFIG_WORDS]),
    ) {
        space.truncate(readable_words);
        let host = PatchedHost::with_config(Ok(space));
        let power_controller = config::has_power_controller(&host, PORT);
        let serial = config::serial(&host, PORT);
        if readable_words == CONFIG_WORDS {
            prop_assert!(power_controller.is_ok());
        } else {
            prop_assert_eq!(serial, None);
        }
    }
}

const CONFIG_WORDS: usize = 1024;

/// A whole config space, with zeros except for these words at their byte offsets.
fn config_space(words: &[(usize, u32)]) -> Vec<u32> {
    let mut space = vec![0; CONFIG_WORDS];
    for &(offset, word) in words {
        space[offset / 4] = word;
    }
    space
}

/// A simulated Intel host with files, or a config space of `PORT`, that the simulator cannot produce. It is read-only.
struct PatchedHost {
    simulator: Simulator,
    /// Files by path, with `None` for a file that is missing.
    files: BTreeMap<String, Option<&'static str>>,
    port_config: Option<Result<Vec<u32>, io::ErrorKind>>,
    port_config_reads: AtomicUsize,
}

impl PatchedHost {
    fn new() -> Self {
        Self {
            simulator: Simulator::with_cards(&[0, 1]),
            files: BTreeMap::new(),
            port_config: None,
            port_config_reads: AtomicUsize::new(0),
        }
    }

    fn with_file(path: String, text: Option<&'static str>) -> Self {
        Self { files: [(path, text)].into(), ..Self::new() }
    }

    fn with_config(words: Result<Vec<u32>, io::ErrorKind>) -> Self {
        Self { port_config: Some(words), ..Self::new() }
    }
}

/// Defines methods that the code under test must not call.
macro_rules! never_called {
    ($($name:ident($($argument:ty),*) -> $output:ty;)*) => {
        $(fn $name(&self, $(_: $argument),*) -> $output {
            panic!("{} was called", stringify!($name))
        })*
    };
}

impl Host for PatchedHost {
    fn pci_devices(&self) -> io::Result<Vec<PathBuf>> {
        self.simulator.pci_devices()
    }

    fn read(&self, path: &str) -> io::Result<String> {
        match self.files.get(path) {
            Some(Some(text)) => Ok(text.to_string()),
            Some(None) => Err(io::ErrorKind::NotFound.into()),
            None => self.simulator.read(path),
        }
    }

    fn link_name(&self, path: &str) -> io::Result<String> {
        self.simulator.link_name(path)
    }

    fn list(&self, path: &str) -> io::Result<Vec<Entry>> {
        self.simulator.list(path)
    }

    fn exists(&self, path: &str) -> bool {
        self.files.get(path).map_or_else(|| self.simulator.exists(path), Option::is_some)
    }

    fn read_config(&self, address: PciAddress, offset: u16) -> io::Result<u32> {
        match &self.port_config {
            Some(Ok(words)) if address == PORT => {
                let earlier_reads = self.port_config_reads.fetch_add(1, Ordering::Relaxed);
                assert!(earlier_reads < 2 * CONFIG_WORDS, "the walk does not end");
                assert_eq!(offset % 4, 0, "the read is not aligned");
                words.get(usize::from(offset / 4)).copied().ok_or_else(|| io::ErrorKind::UnexpectedEof.into())
            }
            Some(Err(kind)) if address == PORT => Err((*kind).into()),
            _ => self.simulator.read_config(address, offset),
        }
    }

    never_called! {
        read_bytes(&str) -> io::Result<Vec<u8>>;
        start_test(crate::host::TestProgram<'_>) -> io::Result<Box<dyn crate::host::RunningProgram>>;
        read_rshim(&str) -> io::Result<String>;
        query_drm(&DeviceNode) -> io::Result<()>;
        nvme_critical_warning(&DeviceNode) -> io::Result<u8>;
        open_node(&DeviceNode) -> io::Result<OpenNode>;
        holders(&[DeviceNode]) -> io::Result<Vec<Process>>;
        kernel_log(Option<Wake>) -> io::Result<Box<dyn Source<Vec<u8>>>>;
        uevents(Option<Wake>) -> io::Result<Box<dyn Source<Uevent>>>;
        check_tool(&str, Option<&Path>) -> io::Result<()>;
        ask_tool(&str, &[&str], Duration) -> io::Result<Exit>;
        job() -> io::Result<Option<Job>>;
        write(&Grant, Control<'_>, &str) -> io::Result<()>;
        write_config(&Grant, PciAddress, u16, u16) -> io::Result<()>;
        terminate(&Grant, &Process, bool) -> io::Result<()>;
        run_tool(&Grant, &str, &[&str], Duration) -> io::Result<Exit>;
        start_job(&Grant, &str, JobKind, &str, &[String]) -> io::Result<()>;
        start_install(&Grant, &str, &rshim::Install) -> io::Result<()>;
        elapsed() -> Duration;
        sleep(Duration) -> ();
    }
}

#[test]
fn an_unbound_gpu_lacks_its_driver_if_that_is_loaded_and_no_override_keeps_it_away() {
    let host = Simulator::small(Platform::Intel);
    let lacks_driver = || Function::at(&host, GPU_ON_RISER).unwrap().lacks_its_driver(&host);
    assert!(!lacks_driver());
    host.change(|machine| machine.unbind(GPU_ON_RISER));
    assert!(lacks_driver());
    host.change(|machine| machine.update(GPU_ON_RISER, |gpu| gpu.driver_override = Some("none".into())));
    assert!(!lacks_driver());
    host.change(|machine| {
        for function in machine.functions.values_mut() {
            function.driver_override = None;
            function.native_driver = None;
        }
    });
    assert!(!lacks_driver());
}
