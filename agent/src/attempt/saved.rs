//! Notes how each function is set up before a repair takes it down.

use crate::{
    host::{Host, attribute},
    pci::{Function, Tree, device_nodes},
    state::{Record, Saved},
};

impl Saved {
    /// Notes the setup of every function that the attempt affects, physical functions first.
    pub fn gather(host: &dyn Host, record: &Record) -> Result<Vec<Self>, String> {
        let tree = Tree::read(host).map_err(|error| format!("cannot read the PCI tree: {error}"))?;
        let device = record.card().map(|work| &work.device);
        let remembered = |address| device?.card.endpoints.iter().find(|endpoint| endpoint.address == address);
        let functions = record.scope.affected.iter().filter_map(|&address| tree.get(address).or(remembered(address)));
        let mut saved: Vec<_> = functions.map(|function| Self::of(host, &tree, function)).collect();
        if let Some(device) = device
            && let Some(target) = saved.iter_mut().find(|saved| saved.function.address == device.address())
        {
            // The fault may have cost the device its driver and its VFs already.
            target.function.driver = target.function.driver.take().or(device.last_driver.clone());
            if tree.get(device.address()).is_none() {
                target.enabled_vfs = device.sriov.map_or(0, |sriov| sriov.enabled);
            }
            if target.function.is_passed_through() && target.driver_override.is_none() {
                target.driver_override = target.function.driver.clone();
            }
        }
        // What an earlier attempt could not put back must still be restored, though this attempt's scope may be wider
        // or narrower.
        let is_affected = |earlier: &&Self| {
            record.scope.affected.contains(&earlier.function.physical.unwrap_or(earlier.function.address))
        };
        let unrestored = record.progress.saved.iter().filter(is_affected).cloned().collect();
        let mut saved = Self::merge(unrestored, saved);
        saved.sort_by_key(|saved| saved.function.physical.is_some());
        Ok(saved)
    }

    fn of(host: &dyn Host, tree: &Tree, function: &Function) -> Self {
        let file = |name| host.read(&attribute(function.address, name)).ok();
        Self {
            function: function.clone(),
            driver_override: Function::driver_override_of(host, function.address),
            reset_methods: file("reset_method"),
            enabled_vfs: tree.virtual_functions(function.address).count() as u16,
            vf_autoprobe: file("sriov_drivers_autoprobe"),
            nodes: device_nodes(host, function).unwrap_or_default().into_iter().map(|node| node.path).collect(),
        }
    }
}
