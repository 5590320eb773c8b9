//! What the agent is started with.

use std::{path::PathBuf, sync::Arc};

use defib_common::PciAddress;

use crate::{
    background::Background,
    firmware::{Access, source::Store},
    hooks::Hooks,
    host::{Host, Wake},
};

/// Gives a simulated device the fault of that name.
pub type FaultInjector = Arc<dyn Fn(PciAddress, &str) -> Result<(), String> + Send + Sync>;

#[derive(Clone)]
pub struct Setup {
    pub host: Arc<dyn Host>,
    pub node_name: String,
    /// Present if the host is simulated.
    pub fault_injector: Option<FaultInjector>,
    pub dry_run: bool,
    pub standalone: bool,
    /// Whether `slot` is offered in a virtual machine, although most hypervisors then unplug the card for good.
    pub allow_virtual_slots: bool,
    pub hooks: Hooks,
    /// Fetches firmware files into the cache.
    pub store: Store,
    /// Where each card's evidence from before its last repair is kept.
    pub evidence_folder: PathBuf,
    /// What the agent needs to log in to this node's BMC.
    pub access: Access,
    /// Wakes the agent's thread, so that it reads the kernel's messages.
    pub wake: Wake,
    pub background: Background,
}

impl Setup {
    pub fn is_simulated(&self) -> bool {
        self.fault_injector.is_some()
    }
}
