//! The simulated host's services, and what they and its other processes have open.

use defib_common::{PciAddress, resources::Holder};

use super::{
    amdgpu::{self, KFD_NODE},
    machine::Machine,
    nvidia::{self, CONTROL_NODE, FABRIC_MANAGER, FABRIC_MANAGER_UNIT, HOST_ENGINE},
    servers::Platform,
};
use crate::host::Exit;

/// The command name of a unit's process, of which the kernel keeps 15 bytes.
fn command_of(unit: &str) -> &str {
    match unit {
        FABRIC_MANAGER_UNIT => FABRIC_MANAGER,
        "nvidia-dcgm" => HOST_ENGINE,
        _ => unit.get(..15).unwrap_or(unit),
    }
}

impl Machine {
    pub fn systemctl(&mut self, verb: &str, unit: &str) -> Exit {
        let name = unit.trim_end_matches(".service");
        let exit = |code, output: &str| Exit::new(Some(code), output.as_bytes());
        let Some(service) = self.services.get_mut(name) else {
            return if verb == "is-active" {
                exit(4, "inactive")
            } else {
                exit(5, &format!("Unit {unit} not loaded."))
            };
        };
        if verb == "is-active" {
            return if service.running { exit(0, "active") } else { exit(3, "inactive") };
        }
        service.running = verb == "start";
        let is_running = service.running;
        let held_gpu = service.holds;
        self.processes.retain(|holder| holder.command != command_of(name));
        if is_running {
            match held_gpu {
                Some(address) => self.hold(address, name),
                None => {
                    self.spawn(command_of(name), self.nodes_of_daemon(name));
                }
            }
        }
        exit(0, "")
    }

    /// Starts every service that is not tied to one GPU, and the daemons of a driver's container.
    pub fn start_daemons(&mut self) {
        let daemons = self.services.iter().filter(|(_, service)| service.holds.is_none());
        for unit in daemons.map(|(unit, _)| unit.clone()).collect::<Vec<_>>() {
            self.systemctl("start", &unit);
        }
        // The daemons of a driver's container belong to no unit, so systemctl cannot stop them.
        if self.platform == Platform::Nvidia && self.driver_container_seconds.is_some() && !self.awaits_driver() {
            for daemon in ["nvidia-persistenced", FABRIC_MANAGER_UNIT] {
                self.processes.retain(|holder| holder.command != command_of(daemon));
                self.spawn(command_of(daemon), self.nodes_of_daemon(daemon));
            }
        }
    }

    /// The device nodes that a daemon keeps open.
    /// Up to Ampere, Fabric Manager has the GPUs open as well as the switches.
    fn nodes_of_daemon(&self, unit: &str) -> Vec<String> {
        let devices = self.listed().map(|address| &self.functions[&address]);
        match self.platform {
            Platform::Intel | Platform::Bluefield => Vec::new(),
            Platform::Amd => devices.filter_map(|gpu| Some(gpu.drm_nodes().pop()?.path)).collect(),
            Platform::Nvidia if self.starts_without_persistence && unit == "nvidia-persistenced" => {
                vec![CONTROL_NODE.into()]
            }
            Platform::Nvidia => {
                let held = devices.filter(|device| {
                    if device.driver.as_deref() == Some(nvidia::SWITCH_DRIVER) {
                        unit == FABRIC_MANAGER_UNIT
                    } else {
                        unit != FABRIC_MANAGER_UNIT || device.ids.device_id.0 < nvidia::FIRST_HOPPER
                    }
                });
                held.filter_map(|device| device.nvidia_node()).chain([CONTROL_NODE.into()]).collect()
            }
        }
    }

    /// Starts a process that has `nodes` open. Returns its PID.
    fn spawn(&mut self, command: &str, nodes: Vec<String>) -> i32 {
        let pid = self.processes.iter().map(|holder| holder.pid + 1).max().unwrap_or(4242);
        self.processes.extend(nodes.into_iter().map(|node| Holder { pid, command: command.into(), node, owner: None }));
        self.kfd_users.remove(&pid);
        pid
    }

    /// Starts a process that opens the GPU, through the nodes that compute work uses with the GPU's driver.
    pub fn hold(&mut self, address: PciAddress, command: &str) {
        let Some(gpu) = self.get(address).cloned() else { return };
        if gpu.driver.as_deref() == Some(amdgpu::DRIVER) {
            let pid = self.spawn(command, vec![KFD_NODE.into()]);
            self.kfd_users.insert(pid, address);
        } else if let Some(node) = gpu.nvidia_node() {
            self.spawn(command, vec![CONTROL_NODE.into(), node]);
        } else {
            let render_node = gpu.drm_nodes().pop().map(|node| node.path);
            self.spawn(command, render_node.into_iter().collect());
        }
    }

    /// Makes every process close the GPU.
    pub fn close_everywhere(&mut self, address: PciAddress) {
        let Some(gpu) = self.functions.get(&address) else { return };
        let nodes: Vec<_> = gpu.drm_nodes().into_iter().map(|node| node.path).chain([gpu.nvidia_path()]).collect();
        let computes_there = |holder: &Holder| self.kfd_users.get(&holder.pid) == Some(&address);
        self.processes.retain(|holder| !nodes.contains(&holder.node) && !computes_there(holder));
    }
}
