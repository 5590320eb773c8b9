//! Finds the processes that hold what a repair affects.

use std::io;

use super::{Repair, Task};
use crate::{
    host::{DeviceNode, Process},
    pci::{Function, Method, device_nodes},
    vendor::{self, Holders},
};

impl<T: Task> Repair<'_, T> {
    /// The device nodes that the affected functions have now.
    pub fn present_nodes(&self) -> io::Result<Vec<DeviceNode>> {
        let functions = self.record.scope.affected.iter().filter_map(|&address| Function::at(self.host, address));
        Ok(functions.map(|function| device_nodes(self.host, &function)).collect::<io::Result<Vec<_>>>()?.concat())
    }
}

impl Repair<'_> {
    /// The device nodes that the affected functions have now, and their earlier nodes that a process may still hold.
    pub(super) fn affected_nodes(&self) -> io::Result<Vec<DeviceNode>> {
        let mut nodes = self.present_nodes()?;
        let vendor = vendor::of(&self.work.device.function.ids);
        // A node that has gone with its driver or its card can still be held, unless another device has its number by
        // now.
        let is_retired = |node: &&DeviceNode| {
            !nodes.contains(node)
                && !self.host.exists(&format!("/sys/dev/char/{}:{}", node.major, node.minor))
                && !vendor.is_some_and(|vendor| vendor.owns_node(self.host, node))
        };
        let remembered = self.record.progress.nodes.iter().chain(&self.work.baseline.nodes);
        let retired: Vec<_> = remembered.filter(is_retired).cloned().collect();
        nodes.extend(retired);
        Ok(nodes)
    }

    /// The processes that hold the affected devices, each listed once.
    pub(super) fn card_holders(&self) -> io::Result<Holders> {
        let device = &self.work.device;
        let Some(vendor) = vendor::of(&device.function.ids) else {
            return Ok(Holders { certain: self.host.holders(&self.affected_nodes()?)?, possible: Vec::new() });
        };
        let nodes = self.affected_nodes()?;
        let hidden = if device.function.is_accelerator() {
            vendor.hidden_holders(self.host, &self.gpus())?
        } else {
            Holders::default()
        };
        let is_by_tool = matches!(self.method(), Method::Tool { .. });
        let mut seen = std::collections::BTreeSet::new();
        // A process that assists the vendor's tool lets go of the GPU when the tool asks, and so is no holder.
        let mut is_new_holder =
            |process: &Process| !(is_by_tool && vendor.assists_tool_reset(process)) && seen.insert(process.holder.pid);
        let certain = self.host.holders(&nodes)?.into_iter().chain(hidden.certain).filter(&mut is_new_holder).collect();
        Ok(Holders { certain, possible: hidden.possible.into_iter().filter(is_new_holder).collect() })
    }
}
