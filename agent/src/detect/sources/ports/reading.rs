//! Reads the host's InfiniBand, RoCE and EFA ports from sysfs.

use std::{collections::BTreeMap, net::Ipv6Addr};

use defib_common::PciAddress;

use crate::{
    detect::sources::{names_in, read_number},
    host::{Host, attribute},
    pci::{self, Function},
};

const ADAPTERS: &str = "/sys/class/infiniband";
/// A port's first GIDs are its own addresses. Its table has hundreds of empty places after them.
const GIDS_READ: u8 = 8;

/// Each error counter with the rise in an hour that is too much. The limits are NVSentinel's.
const ERROR_COUNTERS: &[(&str, u32)] = &[
    ("counters/local_link_integrity_errors", 1),
    ("counters/excessive_buffer_overrun_errors", 1),
    ("counters/symbol_error", 120),
    ("counters/link_error_recovery", 300),
    ("counters/port_rcv_errors", 36_000),
];
/// An EFA port always says that it is active, and has counters of its own. AWS's agent allows one error a second.
const EFA_ERROR_COUNTERS: &[(&str, u32)] = &[
    ("hw_counters/rx_drops", 3600),
    ("hw_counters/rdma_read_wr_err", 3600),
    ("hw_counters/rdma_write_wr_err", 3600),
    ("hw_counters/unresponsive_remote_events", 3600),
    ("hw_counters/impaired_remote_conn_events", 3600),
    ("hw_counters/retrans_timeout_events", 3600),
];

#[derive(Clone, Debug, Default)]
pub struct PortReading {
    /// The port as people name it, such as `mlx5_3/1`.
    pub name: String,
    pub number: String,
    /// Absent for a port in software.
    pub adapter: Option<PciAddress>,
    /// The logical state, such as `ACTIVE`, `INIT` or `DOWN`.
    pub state: String,
    pub gigabits: Option<u32>,
    /// The width of the adapter's PCIe link.
    pub lanes: Option<u8>,
    /// Whether the port has a GID that other hosts can reach.
    pub has_gid: Option<bool>,
    /// How often the link has gone down.
    pub downs: Option<u64>,
    /// Each error counter's file, its limit for an hour, and its value.
    pub errors: Vec<(&'static str, u32, u64)>,
}

impl PortReading {
    pub fn is_active(&self) -> bool {
        self.state.starts_with("ACTIVE")
    }

    /// The port's name as a part of the host. Adapters are numbered as they are found, so one that is lost renames
    /// the others at the next boot. Their PCI addresses stay.
    pub fn part(&self) -> String {
        match self.adapter {
            Some(address) => format!("port {address}/{}", self.number),
            None => format!("port {}", self.name),
        }
    }
}

#[derive(Default)]
pub struct PortReader {
    /// Whether each adapter manages NVSwitches. Reading the product data that says so is slow.
    manages_switches: BTreeMap<PciAddress, bool>,
}

impl PortReader {
    /// Leaves out VFs and subfunctions, which come and go with workloads, and the functions that manage NVSwitches,
    /// whose driver floods the log when they are polled.
    pub fn read(&mut self, host: &dyn Host) -> Vec<PortReading> {
        let mut ports = Vec::new();
        for name in names_in(host, ADAPTERS) {
            let device = host.link_name(&format!("{ADAPTERS}/{name}/device")).unwrap_or_default();
            let adapter = device.parse().ok();
            if device.contains(".sf.") || adapter.is_some_and(|address| self.is_skipped(host, address)) {
                continue;
            }
            let mut numbers = names_in(host, &format!("{ADAPTERS}/{name}/ports"));
            // In switchdev mode an adapter has a port for each VF's representor, after its own.
            if numbers.len() > 2 {
                numbers.truncate(1);
            }
            ports.extend(numbers.into_iter().filter_map(|number| read_port(host, &name, number, adapter)));
        }
        ports
    }

    fn is_skipped(&mut self, host: &dyn Host, adapter: PciAddress) -> bool {
        let manages_switches = || host.read(&attribute(adapter, "vpd")).is_ok_and(|data| data.contains("SMDL=SW_MNG"));
        host.exists(&attribute(adapter, "physfn"))
            || *self.manages_switches.entry(adapter).or_insert_with(manages_switches)
    }
}

fn read_port(host: &dyn Host, name: &str, number: String, adapter: Option<PciAddress>) -> Option<PortReading> {
    let folder = format!("{ADAPTERS}/{name}/ports/{number}");
    let text = |file: &str| host.read(&format!("{folder}/{file}")).ok();
    let count = |file: &str| read_number(host, &format!("{folder}/{file}"));
    let state = text("state")?.split_once(": ")?.1.to_owned();
    let is_ethernet = text("link_layer").is_some_and(|layer| layer == "Ethernet");
    let is_efa = adapter.and_then(|address| Function::driver_of(host, address)).is_some_and(|driver| driver == "efa");

    // A RoCE port has a link-local GID even with no IP address, and no job can use that one.
    let is_reachable = |gid: Ipv6Addr| !gid.is_unspecified() && (!is_ethernet || !gid.is_unicast_link_local());
    let gids = (0..GIDS_READ).filter_map(|index| text(&format!("gids/{index}"))?.parse().ok());
    let mut gids = gids.peekable();
    let has_gid = gids.peek().is_some().then(|| gids.any(is_reachable));
    let carrier_downs =
        || read_number(host, &format!("/sys/class/net/{}/carrier_down_count", text("gid_attrs/ndevs/0")?));
    let counters = if is_efa { EFA_ERROR_COUNTERS } else { ERROR_COUNTERS };
    Some(PortReading {
        name: format!("{name}/{number}"),
        adapter,
        state,
        gigabits: text("rate").and_then(|rate| rate.split([' ', '.']).next()?.parse().ok()),
        lanes: adapter.and_then(|address| pci::link(host, address)).map(|link| link.width),
        has_gid,
        downs: if is_ethernet { carrier_downs() } else { count("counters/link_downed") },
        errors: counters.iter().filter_map(|&(file, limit)| Some((file, limit, count(file)?))).collect(),
        number,
    })
}
