//! Tells the work on a card from the monitors that only keep it open. A process that is not known counts as work.

use std::io;

use defib_common::resources::{Holder, Policy};

use crate::{
    host::{DeviceNode, Host, RunningProgram},
    pci::{Function, Tree, device_nodes},
    vendor,
};

const MONITORS: &[&str] = &[
    "defib-agent",
    "nvidia-persistenced",
    "nv-fabricmanager",
    "nvidia-imex",
    "nv-hostengine",
    "dcgm-exporter",
    "nvidia-smi",
    "nvidia-device-plugin",
    "gpu-feature-discovery",
    "gpu-kubelet-plugin",
    "nvsm_core",
    "amd-smi",
    "gpuagent",
    "amd-metrics-exporter",
    "xpumd",
    "xpu-smi",
];
/// The process that DCGM's host engine starts for a diagnostic, outside the process group of `dcgmi`.
const DCGM_WORKER: &str = "nvvs";
/// How much of a program's name the kernel keeps.
const COMMAND_LENGTH: usize = 15;

/// Looks for the work on one card.
pub struct Workloads<'a> {
    card: &'a Function,
    policy: &'a Policy,
    /// The device nodes of the card and of its VFs.
    nodes: Vec<DeviceNode>,
}

impl<'a> Workloads<'a> {
    pub fn of(host: &dyn Host, card: &'a Function, policy: &'a Policy) -> io::Result<Self> {
        let mut nodes = device_nodes(host, card)?;
        for virtual_function in Tree::read(host)?.virtual_functions(card.address) {
            nodes.extend(device_nodes(host, virtual_function)?);
        }
        Ok(Self { card, policy, nodes })
    }

    /// Names something that uses the card, other than `test` and the monitors.
    pub fn find(&self, host: &dyn Host, test: Option<&dyn RunningProgram>) -> io::Result<Option<String>> {
        if self.card.is_passed_through() {
            return Ok(Some("it is bound to vfio, so a virtual machine may own it".into()));
        }
        let mut processes = host.holders(&self.nodes)?;
        if let Some(vendor) = vendor::of(&self.card.ids) {
            let hidden = vendor.hidden_holders(host, &[self.card.address])?;
            processes.extend(hidden.certain.into_iter().chain(hidden.possible));
        }
        let is_the_test = |holder: &Holder| {
            test.is_some_and(|test| {
                test.includes(holder.pid) || (test.name() == "dcgmi" && holder.command == DCGM_WORKER)
            })
        };
        let mut holders = processes.into_iter().map(|process| process.holder);
        Ok(holders
            .find(|holder| !is_the_test(holder) && !is_monitor(holder, self.policy))
            .map(|holder| holder.to_string()))
    }
}

fn is_monitor(holder: &Holder, policy: &Policy) -> bool {
    let of_plan = policy.tests.iter().flat_map(|tests| &tests.ignore_processes).map(String::as_str);
    let mut names = MONITORS.iter().copied().chain(of_plan);
    let unit = holder.owner.as_ref().and_then(|owner| owner.strip_prefix("unit ")?.strip_suffix(".service"));
    holder.pid == std::process::id() as i32
        || names.any(|name| name.get(..COMMAND_LENGTH).unwrap_or(name) == holder.command)
        || policy.pause.services.iter().any(|paused| Some(paused.trim_end_matches(".service")) == unit)
}
