//! Gives the simulator the PCI trees and the nvidia-smi reports of real servers, from the folder `DEFIB_SHARED`.

use std::{collections::BTreeMap, sync::Arc};

use defib_common::{PciAddress, document::Documents, resources::RecoveryType};
use regex::Regex;

use super::{
    Platform, Simulator,
    layout::function,
    machine::{Function, Machine, Slot},
};
use crate::{
    detect::Signatures,
    pci,
    scan::{self, ScannedDevice},
    vendor::{self, GpuStates, VerifyError},
};

fn read(file: &str) -> String {
    let folder = std::env::var("DEFIB_SHARED").expect("DEFIB_SHARED does not name the data's folder");
    std::fs::read_to_string(format!("{folder}/data/machines/{file}")).unwrap()
}

/// The first group that `pattern` captures in `text`.
fn find<'a>(pattern: &str, text: &'a str) -> Option<&'a str> {
    Some(Regex::new(pattern).unwrap().captures(text)?.get(1)?.as_str())
}

fn hex(text: &str) -> u32 {
    u32::from_str_radix(text.trim_start_matches("0x"), 16).unwrap()
}

fn bus_of(address: PciAddress) -> u8 {
    hex(address.bus().rsplit(':').next().unwrap()) as u8
}

/// The address of function 0 of this bus and device, in the domain of `neighbour`.
fn in_domain_of(neighbour: PciAddress, bus: u8, device: usize) -> PciAddress {
    format!("{}:{bus:02x}:{device:02x}.0", neighbour.bus().split(':').next().unwrap()).parse().unwrap()
}

type Functions = BTreeMap<PciAddress, Function>;

/// A function with the driver that it would get. `class` is the base class and the subclass.
fn device(vendor: u32, id: u32, class: u32) -> Function {
    let driver = match (vendor, class) {
        (0x10de, 0x0302) => "nvidia",
        (0x10de, 0x0680) => "nvidia-nvswitch",
        (0x1002, _) => "amdgpu",
        _ => "other",
    };
    Function { reset_methods: "flr bus".into(), ..function(None, (vendor as u16, id as u16), class << 8, driver) }
}

fn parse_lspci(text: &str) -> Functions {
    const CLASSES: [(&str, u32); 7] = [
        ("PCI bridge", 0x0604),
        ("3D controller", 0x0302),
        ("Bridge", 0x0680),
        ("Ethernet", 0x0200),
        ("Infiniband", 0x0207),
        ("DMA controller", 0x0801),
        ("Non-Volatile", 0x0108),
    ];
    let starts: Vec<_> =
        Regex::new(r"(?m)^[0-9a-f:]+\.\d ").unwrap().find_iter(text).map(|found| found.start()).collect();
    let ids = Regex::new(r"\[(\w{4}):(\w{4})\]").unwrap();
    let secondary = Regex::new(r"secondary=(\w\w)").unwrap();
    let entry = |(index, &start): (usize, &usize)| {
        let block = &text[start..starts.get(index + 1).copied().unwrap_or(text.len())];
        let (address, title) = block.lines().next().unwrap().split_once(' ').unwrap();
        let class = CLASSES.iter().find(|(name, _)| title.starts_with(name)).map_or(0x0880, |(_, class)| *class);
        let (vendor, id) = match (ids.captures(title), title.split_once("NVIDIA Corporation Device ")) {
            (Some(ids), _) => (hex(&ids[1]), hex(&ids[2])),
            (None, Some((_, id))) => (0x10de, hex(&id[..4])),
            _ if title.contains("BlueField-3 integrated") => (0x15b3, 0xa2dc),
            _ if title.contains("Mellanox") => (0x15b3, 0xffff),
            _ => (0x1000, 0xffff),
        };
        let secondary_bus = secondary.captures(block).map(|bus| hex(&bus[1]) as u8);
        (address.parse().unwrap(), Function { secondary_bus, ..device(vendor, id, class) })
    };
    let mut functions: Functions = starts.iter().enumerate().map(entry).collect();
    // A short listing has no bus numbers. Firmware gives them out depth first.
    for root in functions.keys().copied().filter(|&address| bus_of(address) == 0).collect::<Vec<_>>() {
        number_buses(&mut functions, root);
    }
    functions
}

/// Gives a bridge that has no secondary bus the next free one, and then does the same for the bridges below it.
fn number_buses(functions: &mut Functions, bridge: PciAddress) {
    if functions[&bridge].class >> 8 != 0x0604 || functions[&bridge].secondary_bus.is_some() {
        return;
    }
    let domain = functions.iter().filter(|(other, _)| in_domain_of(**other, 0, 0) == in_domain_of(bridge, 0, 0));
    let bus = domain.filter_map(|(_, other)| other.secondary_bus).max().unwrap_or(0) + 1;
    functions.get_mut(&bridge).unwrap().secondary_bus = Some(bus);
    let children: Vec<_> =
        functions.keys().copied().filter(|at| at.bus() == in_domain_of(bridge, bus, 0).bus()).collect();
    for child in children {
        number_buses(functions, child);
    }
}

fn parse_hwloc(text: &str) -> Functions {
    let object = Regex::new(r#"pci_busid="(.*?)" pci_type="(\w+) \[(\w+):(\w+)"#).unwrap();
    let range = Regex::new(r#"bridge_pci="\w+:\[(\w+)-"#).unwrap();
    let entry = |line: &str| {
        let found = object.captures(line)?;
        let secondary_bus = range.captures(line).map(|bus| hex(&bus[1]) as u8);
        Some((
            found[1].parse().ok()?,
            Function { secondary_bus, ..device(hex(&found[3]), hex(&found[4]), hex(&found[2])) },
        ))
    };
    text.lines().filter_map(entry).collect()
}

/// RCCL leaves out root ports and downstream ports, so each entry is given the port above it.
fn parse_rccl(text: &str) -> Functions {
    let entry =
        Regex::new(r#"<pci busid="(.*?)" class="(.*?)" vendor="(.*?)" device="(.*?)".*link_width="(\d+)""#).unwrap();
    let mut functions = Functions::new();
    // The entries that enclose the current line, the outermost first.
    let mut above = Vec::<PciAddress>::new();
    for line in text.lines() {
        if let Some(found) = entry.captures(line) {
            let address: PciAddress = found[1].parse().unwrap();
            let class = hex(&found[2]) >> 8;
            let (port_bus, vendor) =
                above.last().map_or((0, 0x1022), |up| (bus_of(*up) + 1, functions[up].ids.vendor_id.0));
            if bus_of(address) != 0 {
                let free = (0..32)
                    .map(|number| in_domain_of(address, port_bus, number))
                    .find(|at| !functions.contains_key(at));
                let port = Function { secondary_bus: Some(bus_of(address)), ..device(vendor.into(), 0xffff, 0x0604) };
                functions.insert(free.unwrap(), port);
            }
            let parsed = device(hex(&found[3]), hex(&found[4]), class);
            let secondary_bus = (class == 0x0604).then(|| bus_of(address) + 1);
            let link_width = found[5].parse().unwrap();
            let hive = (parsed.ids.vendor_id.0 == 0x1002).then_some(1);
            functions.insert(address, Function { secondary_bus, link_width, hive, ..parsed });
            above.push(address);
        }
        if line.contains("</pci>") || (line.contains("<pci ") && line.ends_with("/>")) {
            above.pop();
        }
    }
    functions
}

/// A simulator with the PCI tree in `file`. Every port has a slot that can cut power, so that whatever refuses a
/// `slot` reset is a rule of defib's.
fn machine(file: &str, change: impl FnOnce(&mut Machine)) -> Simulator {
    let text = read(&format!("pci/{file}"));
    let mut functions = if file.contains("lspci") {
        parse_lspci(&text)
    } else if file.contains("hwloc") {
        parse_hwloc(&text)
    } else {
        parse_rccl(&text)
    };
    let ports: BTreeMap<_, _> = functions
        .iter()
        .filter_map(|(at, bridge)| Some((in_domain_of(*at, bridge.secondary_bus?, 0).bus(), *at)))
        .collect();
    for (minor, (address, function)) in functions.iter_mut().enumerate() {
        function.parent = ports.get(&address.bus()).copied();
        function.drm_minor = minor as u32;
    }
    let host = Simulator::new(if file.contains("rccl") { Platform::Amd } else { Platform::Nvidia });
    host.change(|machine| {
        let slot =
            |port: &PciAddress| Slot { name: port.to_string(), port: *port, has_power_controller: true, enabled: true };
        machine.functions = functions;
        machine.slots = ports.values().map(slot).collect();
        change(machine);
        machine.enumerate();
        machine.start_daemons();
    });
    host
}

fn scanned(host: Simulator, plans: &Documents) -> Vec<ScannedDevice> {
    scan::scan(Arc::new(host), &plans.plans, Signatures::built_in().unwrap(), None).unwrap().devices
}

/// How many devices are offered each set of resets. A reset is given with the number of functions that it takes down.
fn offers(devices: &[ScannedDevice]) -> Vec<(usize, String)> {
    let mut counts = BTreeMap::new();
    for ScannedDevice { options, .. } in devices {
        let possible = options.iter().filter(|option| option.refusal.is_none());
        let words: Vec<_> =
            possible.map(|option| format!("{} {}", option.r#type, option.affected_devices.len())).collect();
        *counts.entry(words.join(", ")).or_default() += 1;
    }
    counts.into_iter().rev().map(|(words, count)| (count, words)).collect()
}

#[test]
#[ignore = "needs DEFIB_SHARED"]
fn each_real_servers_gpus_are_offered_the_resets_that_they_can_bear() {
    const ALONE: &str = "rebind 1, flr 1, sbr 1, slot 1";
    let servers: [(&str, &[(usize, &str)]); 9] = [
        ("hgx-h100.lspci-vvv", &[(8, ALONE), (4, "")]),
        ("gb200.lspci", &[(4, ALONE)]),
        ("azure-a100-vm.lspci-nn", &[(8, "flr 1"), (6, "")]),
        ("a10-vm.lspci-nn", &[(1, "rebind 1, flr 1, sbr 1")]),
        // The capture lists eleven of the board's twelve NVSwitches.
        ("dgx2.hwloc.xml", &[(16, "flr 16"), (11, "")]),
        ("power8-p100.hwloc.xml", &[(4, "flr 4")]),
        ("mi250.rccl.xml", &[(8, "flr 8")]),
        ("mi250-16.rccl.xml", &[(16, "flr 16")]),
        ("mi300x-vm.rccl.xml", &[(8, "")]),
    ];
    for (file, expected) in servers {
        let found = offers(&scanned(machine(file, |_| {}), &Documents::default()));
        assert_eq!(found.iter().map(|(count, words)| (*count, words.as_str())).collect::<Vec<_>>(), expected, "{file}");
    }
}

#[test]
#[ignore = "needs DEFIB_SHARED"]
fn a_real_instincts_link_is_the_outer_one_and_its_bus_reset_is_made_above_its_own_switch() {
    let host = machine("mi250-16.rccl.xml", |machine| machine.functions.values_mut().for_each(|gpu| gpu.hive = None));
    let first =
        scanned(host, &Documents::default()).into_iter().find(|found| bus_of(found.device.address) == 0x4e).unwrap();
    let sbr = first.options.iter().find(|option| option.r#type == RecoveryType::Sbr).unwrap();
    assert_eq!(
        (first.device.link.unwrap().width, sbr.method.as_deref()),
        (8, Some("reset the bus below port 0000:4a:00.0"))
    );
}

#[test]
#[ignore = "needs DEFIB_SHARED"]
fn a_real_bluefield_is_reset_with_its_management_function_and_without_the_disks_behind_its_switch() {
    let host = machine("gb200.lspci", |_| {});
    let tree = pci::Tree::read(&host).unwrap();
    let card = "0006:03:00.0".parse().unwrap();
    let device = pci::DeviceInfo::survey(&host, &tree, tree.get(card).unwrap(), None);
    let scope =
        pci::scope(&host, &tree, &device, RecoveryType::Sbr, pci::Conditions::new(pci::Waking::Allowed)).unwrap();
    assert_eq!(
        scope.affected.iter().map(ToString::to_string).collect::<Vec<_>>(),
        ["0006:03:00.0", "0006:03:00.1", "0006:03:00.2"]
    );
}

/// Each field of a query, with where `-q -x` and `-q` have its value.
const FIELDS: [(&str, &str, &str); 15] = [
    ("pstate", "<performance_state>", "Performance State"),
    ("temperature.gpu", "<gpu_temp>", "GPU Current Temp"),
    ("memory.total", r"<fb_memory_usage>\s*<total>", r"FB Memory Usage\s+Total"),
    ("mig.mode.current", "<current_mig>", r"MIG Mode\s+Current"),
    ("gpu_recovery_action", "<gpu_recovery_action>", "GPU Recovery Action"),
    ("reset_status.reset_required", "<reset_required>", "Reset Required"),
    ("reset_status.drain_and_reset_recommended", "<drain_and_reset_recommended>", "Drain and Reset Recommended"),
    ("remapped_rows.pending", "<remapped_row_pending>", r"Remapped Rows\s+Corr.*\s+Unc.*\s+Pending"),
    ("remapped_rows.failure", "<remapped_row_failure>", "Remapping Failure Occurred"),
    ("retired_pages.pending", "<pending_retirement>", "Pending Page Blacklist"),
    ("fabric.state", r"<fabric>\s*<state>", r"Fabric\s+State"),
    ("fabric.status", r"</state>\s*<status>", r"Fabric\s+State.*\s+Status"),
    ("clocks_throttle_reasons.hw_slowdown", "<clocks_event_reason_hw_slowdown>", "HW Slowdown"),
    ("clocks_throttle_reasons.hw_thermal_slowdown", "<clocks_event_reason_hw_thermal_slowdown>", "HW Thermal Slowdown"),
    (
        "clocks_throttle_reasons.hw_power_brake_slowdown",
        "<clocks_event_reason_hw_power_brake_slowdown>",
        "HW Power Brake Slowdown",
    ),
];

/// Proves a simulated GPU for which nvidia-smi gave the answers `before` when it was well, and now gives `after`.
fn prove(before: &[(&str, &str)], after: &[(&str, &str)]) -> Result<Option<String>, VerifyError> {
    let host = Simulator::new(Platform::Nvidia);
    let replay = |answers: &[(&str, &str)]| {
        host.change(|machine| machine.replayed = answers.iter().map(|&(key, text)| (key.into(), text.into())).collect())
    };
    let gpu = pci::Function::at(&host, PciAddress::new(0, 0x2a, 0, 0)).unwrap();
    let nvidia = vendor::of(&gpu.ids).unwrap();
    replay(before);
    let states = GpuStates::from([(gpu.address, nvidia.read_state(&host, &gpu).unwrap().unwrap())]);
    replay(after);
    nvidia.prove(&host, &gpu, &states)
}

#[test]
#[ignore = "needs DEFIB_SHARED"]
fn each_real_report_of_a_healthy_gpu_passes_and_no_other() {
    let reports = [
        ("a100.q-x.xml", None),
        ("h100.q-x.xml", None),
        ("gb200.q-x.xml", None),
        // Its one error, in the addressing mode, is a fault of that release and not of the GPU.
        ("rtx4090-unknown-error.q.txt", None),
        ("h100-power-brake.q.txt", Some("power brake")),
        ("h100-cut-short.q.txt", Some("gives no real")),
    ];
    for (file, error) in reports {
        let text = read(&format!("nvidia-smi/{file}"));
        let is_xml = file.ends_with("xml");
        let gpus: Vec<_> = text.split(if is_xml { "<gpu id=" } else { "\nGPU 0000" }).skip(1).collect();
        assert!(!gpus.is_empty(), "{file}");
        for gpu in gpus {
            let answers = FIELDS.map(|(field, tag, label)| {
                let pattern = if is_xml { format!("{tag}([^<]*)") } else { format!(r"(?m)^\s+{label}\s+: (.*)") };
                let value = find(&pattern, gpu).unwrap_or("[N/A]");
                (field, value.trim_end_matches(" MiB").trim_end_matches(" C"))
            });
            let found = prove(&answers, &answers).err().map(VerifyError::into_text);
            let is_right =
                error.map_or(found.is_none(), |words| found.as_ref().is_some_and(|text| text.contains(words)));
            assert!(is_right, "{file}: {found:?}");
        }
    }
    let warning = read("nvidia-smi/inforom-warning.txt");
    assert!(prove(&[], &[("summary", &warning)]).unwrap_err().text().contains("infoROM"));
}

#[test]
#[ignore = "needs DEFIB_SHARED"]
fn in_each_real_listing_the_links_that_are_down_are_named() {
    let down = |file: &str| {
        let text = read(&format!("nvidia-smi/{file}"));
        let gpus: Vec<_> = text.split("GPU ").filter(|gpu| gpu.contains("Link")).collect();
        let links = |gpu| prove(&[("nvlink", gpus[0])], &[("nvlink", gpu)]).err().map(VerifyError::into_text);
        gpus.iter()
            .map(|gpu| links(gpu).map(|text| text.rsplit(": ").next().unwrap().to_owned()).unwrap_or_default())
            .collect::<Vec<_>>()
    };
    assert_eq!(down("a100-nvlink-status.txt"), [""; 8]);
    assert_eq!(down("v100-nvlink-inactive.txt"), ["", "", "", "3, 5", "1", "0, 4", "1"]);
}

#[test]
#[ignore = "needs DEFIB_SHARED"]
fn a_real_hosts_ports_give_no_finding_though_their_counters_are_not_zero() {
    let host = Simulator::new(Platform::Nvidia);
    let listing = read("infiniband/sys-class-h100.tsv");
    let files = listing.lines().filter_map(|line| line.split_once('\t'));
    host.change(|machine| {
        machine.parts.are_visible = false;
        machine.replayed = files.map(|(path, text)| (format!("/sys/class/infiniband/{path}"), text.into())).collect();
    });
    let scan = scan::scan(Arc::new(host), &[], Signatures::built_in().unwrap(), None).unwrap();
    assert_eq!((scan.expected.active_ports, scan.findings), (Some(9), vec![]));
}
