//! What the agent relies on from a `Host`. The same checks run on the simulator and on the guest's kernel, which is
//! what makes a result on the simulator worth something.

use std::{
    io,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use defib_agent::host::*;
use defib_common::{
    PciAddress,
    resources::{Decision, NodeStatus},
};
use nix::errno::Errno;

use crate::eventually;

/// The parts of a host that the checks use.
pub struct Layout {
    /// A GPU behind its own switch, whose upstream port is `edge`, in `slot` below `port`.
    pub gpu: PciAddress,
    pub edge: PciAddress,
    pub port: PciAddress,
    pub slot: &'static str,
    pub neighbour: PciAddress,
    pub slot_without_power_controller: &'static str,
    /// A function that can have two VFs, and the first of them.
    pub sriov: (PciAddress, PciAddress),
}

/// What happens to a host without the agent's doing.
pub trait World {
    fn wedge(&self, gpu: PciAddress);
    fn open(&self, gpu: PciAddress, node: &DeviceNode);
    fn log_from_user_space(&self, gpu: PciAddress);
    fn overflow_the_log(&self, gpu: PciAddress);
}

struct Consent;

impl GrantStore for Consent {
    fn compare_and_claim(&mut self, _: &Decision, _: &NodeStatus) -> Result<(), String> {
        Ok(())
    }
}

struct Contract<'a> {
    host: &'a dyn Host,
    world: &'a dyn World,
    at: &'a Layout,
    grant: Grant,
}

macro_rules! checks {
    ($contract:ident: $($check:ident),* $(,)?) => {
        $($contract.$check(); println!("holds: {}", stringify!($check));)*
    };
}

/// A grant that no gate has given, for tests that write to a bed directly.
pub fn grant() -> Grant {
    let decision = serde_json::json!({
        "eventId": "evt-contract", "verdict": "grant", "reason": "Repairing", "message": "",
        "work": { "uid": "", "bootId": "", "attempt": 1, "type": "sbr", "affectedDevices": [], "approvalId": "" },
    });
    Grant::claim(&mut Consent, &serde_json::from_value(decision).unwrap(), &NodeStatus::default()).unwrap()
}

pub fn check(host: &dyn Host, world: &dyn World, at: &Layout) {
    let contract = Contract { host, world, at, grant: grant() };
    checks!(contract:
        files_describe_the_tree,
        drivers_come_and_go_with_uevents_and_the_kernels_errors,
        a_wedge_is_announced_and_outlasts_a_rebind_but_not_an_flr,
        reset_subordinate_reaches_the_card_and_no_neighbour,
        a_removed_card_is_reset_by_hand_and_found_by_a_rescan,
        slot_power_removes_the_card_and_forgets_its_override,
        a_slot_without_a_power_controller_only_pretends,
        vfs_need_their_driver,
        a_holder_is_found_and_ended,
        the_log_tells_user_space_apart_and_reports_an_overrun,
    );
}

fn drain<T>(source: &mut dyn Source<T>) -> Vec<T> {
    std::iter::from_fn(|| match source.next().unwrap() {
        Reading::Message(message) => Some(Some(message)),
        Reading::Overrun => Some(None),
        Reading::Empty => None,
    })
    .flatten()
    .collect()
}

fn errno<T>(result: io::Result<T>) -> Option<Errno> {
    result.err()?.raw_os_error().map(Errno::from_raw)
}

impl Contract<'_> {
    fn file(&self, address: PciAddress, name: &str) -> String {
        self.host.read(&attribute(address, name)).unwrap()
    }

    fn set(&self, address: PciAddress, name: &'static str, value: &str) -> io::Result<()> {
        self.host.write(&self.grant, Control::Device(address, name), value)
    }

    fn tell_driver(&self, driver: &str, verb: &'static str, address: PciAddress) -> io::Result<()> {
        self.host.write(&self.grant, Control::Driver(driver, verb), &address.to_string())
    }

    fn power(&self, slot: &str, value: &str) -> io::Result<()> {
        self.host.write(&self.grant, Control::SlotPower(slot), value)
    }

    fn driver(&self, address: PciAddress) -> Option<String> {
        self.host.link_name(&attribute(address, "driver")).ok()
    }

    fn is_listed(&self, address: PciAddress) -> bool {
        self.host.exists(&attribute(address, "vendor"))
    }

    fn render_node(&self, gpu: PciAddress) -> DeviceNode {
        let entries = self.host.list(&attribute(gpu, "drm")).unwrap();
        let name = entries.into_iter().find(|entry| entry.is_folder && entry.name.starts_with("renderD")).unwrap().name;
        let minor = name.trim_start_matches("renderD").parse().unwrap();
        let uevent = self.file(gpu, &format!("drm/{name}/uevent"));
        assert!(uevent.starts_with(&format!("MAJOR=226\nMINOR={minor}\nDEVNAME=dri/{name}")), "{uevent}");
        DeviceNode { path: format!("/dev/dri/{name}"), major: 226, minor }
    }

    fn is_wedged(&self, gpu: PciAddress) -> bool {
        let answer = errno(self.host.query_drm(&self.render_node(gpu)));
        assert!(matches!(answer, None | Some(Errno::ECANCELED)), "{answer:?}");
        answer.is_some()
    }

    /// Wedges the GPU, and says whether it works again after `treatment` between an unbind and a bind.
    fn cures(&self, treatment: impl FnOnce()) -> bool {
        self.world.wedge(self.at.gpu);
        self.tell_driver("xe", "unbind", self.at.gpu).unwrap();
        treatment();
        if self.driver(self.at.gpu).is_none() {
            self.tell_driver("xe", "bind", self.at.gpu).unwrap();
        }
        !self.is_wedged(self.at.gpu)
    }

    fn files_describe_the_tree(&self) {
        let Layout { gpu, edge, port, slot, .. } = *self.at;
        let folders = self.host.pci_devices().unwrap();
        let folder = folders.iter().find(|folder| folder.ends_with(gpu.to_string())).unwrap();
        assert!(folder.starts_with(format!("/sys/devices/pci0000:00/{port}/{edge}")), "{folder:?}");
        assert_eq!(["vendor", "device", "class"].map(|name| self.file(gpu, name)), ["0x8086", "0xe20b", "0x030000"]);
        assert_eq!(self.host.read_config(gpu, 0).unwrap(), 0xe20b_8086);
        assert_eq!(["driver_override", "power/runtime_status"].map(|name| self.file(gpu, name)), ["(null)", "active"]);
        assert!((1..=32).contains(&self.file(edge, "current_link_width").parse::<u8>().unwrap()));
        assert_eq!(self.host.list(&attribute(port, "pci_bus")).unwrap()[0].name, edge.bus());
        assert_eq!(self.host.read(&format!("{SLOTS}/{slot}/address")).unwrap(), edge.device());
        assert_eq!(errno(self.host.read(&attribute(gpu, "survivability_mode"))), Some(Errno::ENOENT));
        assert!(!self.host.exists(&attribute(gpu, "reset_subordinate")));
        assert!(!self.host.read(BOOT_ID).unwrap().is_empty());
    }

    fn drivers_come_and_go_with_uevents_and_the_kernels_errors(&self) {
        let gpu = self.at.gpu;
        let woken = Arc::new(AtomicBool::new(false));
        let bell = woken.clone();
        let mut uevents = self.host.uevents(Some(Arc::new(move || bell.store(true, Ordering::SeqCst)))).unwrap();
        let mut log = self.host.kernel_log(None).unwrap();
        drain(&mut *log);

        assert_eq!(errno(self.tell_driver("xe", "bind", gpu)), Some(Errno::EBUSY));
        assert_eq!(errno(self.tell_driver("snd_hda_intel", "unbind", gpu)), Some(Errno::ENODEV));
        self.tell_driver("xe", "unbind", gpu).unwrap();
        assert!(self.driver(gpu).is_none() && !self.host.exists(&attribute(gpu, "drm")));
        assert_eq!(errno(self.tell_driver("snd_hda_intel", "bind", gpu)), Some(Errno::ENODEV));
        self.host.write(&self.grant, Control::DriversProbe, &gpu.to_string()).unwrap();
        assert_eq!(self.driver(gpu).as_deref(), Some("xe"));

        eventually(|| woken.load(Ordering::SeqCst).then_some(()).ok_or("no wake-up".into()));
        let mut heard: Vec<_> =
            drain(&mut *uevents).iter().map(|uevent| format!("{} {}", uevent["SUBSYSTEM"], uevent["ACTION"])).collect();
        heard.dedup();
        assert_eq!(heard, ["drm remove", "pci unbind", "drm add", "pci bind"]);
        let started = format!(";[drm] Initialized xe 1.1.0 for {gpu} on minor ");
        assert!(drain(&mut *log).iter().any(|record| String::from_utf8_lossy(record).contains(&started)));
    }

    fn a_wedge_is_announced_and_outlasts_a_rebind_but_not_an_flr(&self) {
        let gpu = self.at.gpu;
        let (mut log, mut uevents) = (self.host.kernel_log(None).unwrap(), self.host.uevents(None).unwrap());
        assert!(!self.is_wedged(gpu));
        assert!(!self.cures(|| ()));

        let uevent = drain(&mut *uevents).into_iter().find(|uevent| uevent.contains_key("WEDGED")).unwrap();
        assert_eq!(["ACTION", "SUBSYSTEM", "WEDGED"].map(|key| &uevent[key]), ["change", "drm", "rebind,bus-reset"]);
        assert!(uevent["DEVPATH"].contains(&format!("/{gpu}/drm/card")));
        let mut records = drain(&mut *log).into_iter().map(|record| String::from_utf8(record).unwrap());
        let record = records.find(|record| record.contains("as wedged.\\x0aIOCTLs")).unwrap();
        assert!(
            record.starts_with("3,") && record.ends_with(&format!("\n SUBSYSTEM=pci\n DEVICE=+pci:{gpu}\n")),
            "{record}"
        );

        let methods = self.file(gpu, "reset_method");
        assert_eq!(errno(self.set(gpu, "reset_method", "no_such_method")), Some(Errno::EINVAL));
        assert!(
            self.cures(|| self.set(gpu, "reset_method", "flr").and_then(|()| self.set(gpu, "reset", "1")).unwrap())
        );
        self.set(gpu, "reset_method", &methods).unwrap();
        assert_eq!(self.file(gpu, "reset_method"), methods);
    }

    fn reset_subordinate_reaches_the_card_and_no_neighbour(&self) {
        self.world.wedge(self.at.neighbour);
        assert!(self.cures(|| {
            self.set(self.at.port, "reset_subordinate", "1").unwrap();
            assert!(self.is_listed(self.at.gpu) && self.driver(self.at.gpu).is_none());
        }));
        assert!(self.is_wedged(self.at.neighbour));
    }

    fn a_removed_card_is_reset_by_hand_and_found_by_a_rescan(&self) {
        let Layout { gpu, edge, port, .. } = *self.at;
        assert!(self.cures(|| {
            self.set(edge, "remove", "1").unwrap();
            assert_eq!(errno(self.host.read_config(gpu, 0)), Some(Errno::ENOENT));
            let control = (self.host.read_config(port, 0x3c).unwrap() >> 16) as u16;
            for value in [control | 0x40, control] {
                self.host.write_config(&self.grant, port, 0x3e, value).unwrap();
                assert_eq!((self.host.read_config(port, 0x3c).unwrap() >> 16) as u16, value);
            }
            self.set(port, "rescan", "1").unwrap();
            assert_eq!(self.driver(gpu).as_deref(), Some("xe"));
        }));
    }

    fn slot_power_removes_the_card_and_forgets_its_override(&self) {
        let Layout { gpu, slot, .. } = *self.at;
        let state = || ["power", "adapter"].map(|name| self.host.read(&format!("{SLOTS}/{slot}/{name}")).unwrap());
        self.set(gpu, "driver_override", "xe").unwrap();
        assert!(self.power(slot, "1").is_err());
        assert!(self.cures(|| {
            self.power(slot, "0").unwrap();
            assert!(state() == ["0", "1"] && !self.is_listed(gpu) && self.power(slot, "0").is_err());
            self.power(slot, "1").unwrap();
            assert_eq!(self.driver(gpu).as_deref(), Some("xe"));
        }));
        assert!(state() == ["1", "1"] && self.file(gpu, "driver_override") == "(null)");
    }

    fn a_slot_without_a_power_controller_only_pretends(&self) {
        let slot = self.at.slot_without_power_controller;
        self.power(slot, "0").unwrap();
        assert_eq!(self.host.read(&format!("{SLOTS}/{slot}/power")).unwrap(), "1");
        self.power(slot, "1").unwrap();
    }

    fn vfs_need_their_driver(&self) {
        let (physical, first) = self.at.sriov;
        let driver = self.driver(physical).unwrap();
        self.set(physical, "sriov_drivers_autoprobe", "0").unwrap();
        self.set(physical, "sriov_numvfs", "0").unwrap();
        assert_eq!(errno(self.set(physical, "sriov_numvfs", "9")), Some(Errno::ERANGE));
        self.set(physical, "sriov_numvfs", "2").unwrap();
        assert_eq!(errno(self.set(physical, "sriov_numvfs", "1")), Some(Errno::EBUSY));
        assert_eq!(self.host.link_name(&attribute(first, "physfn")).unwrap(), physical.to_string());
        assert_eq!((self.host.read_config(first, 0).unwrap() as u16, self.driver(first)), (0xffff, None));
        self.set(physical, "sriov_numvfs", "0").unwrap();
        assert!(!self.is_listed(first));
        self.tell_driver(&driver, "unbind", physical).unwrap();
        assert_eq!(errno(self.set(physical, "sriov_numvfs", "1")), Some(Errno::ENOENT));
    }

    fn a_holder_is_found_and_ended(&self) {
        let (node, other) = (self.render_node(self.at.gpu), self.render_node(self.at.neighbour));
        let holders = |node: &DeviceNode| self.host.holders(std::slice::from_ref(node)).unwrap();
        assert_eq!(holders(&node), []);
        self.world.open(self.at.gpu, &node);
        let process = eventually(|| holders(&node).pop().ok_or("no holder".into()));
        assert_eq!((&process.holder.node, holders(&other)), (&node.path, vec![]));
        self.host.terminate(&self.grant, &process, false).unwrap();
        eventually(|| holders(&node).is_empty().then_some(()).ok_or("still held".into()));
        self.host.terminate(&self.grant, &process, true).unwrap();
    }

    fn the_log_tells_user_space_apart_and_reports_an_overrun(&self) {
        let mut log = self.host.kernel_log(None).unwrap();
        drain(&mut *log);
        self.world.log_from_user_space(self.at.gpu);
        assert!(drain(&mut *log).iter().any(|record| record.starts_with(b"11,")));
        self.world.overflow_the_log(self.at.gpu);
        assert!(matches!(log.next().unwrap(), Reading::Overrun));
        assert!(matches!(log.next().unwrap(), Reading::Message(_)));
    }
}
