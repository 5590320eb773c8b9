//! What each reset takes down, and when it is refused.

use std::io;

use defib_common::{
    PciId,
    resources::RecoveryType::{self, Amc, Flr, Rebind, Reboot, Sbr},
};

use super::{
    patched_host::{PatchedHost, config_space},
    *,
};
use crate::{
    pci::{Conditions, Function, Method, Scope, Slot, Waking, options, scope},
    simulator::Injection,
};

const SLOT: RecoveryType = RecoveryType::Slot;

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
