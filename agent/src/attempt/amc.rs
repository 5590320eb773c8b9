//! Resets a card through its add-in management controller (AMC), which only the vendor's tool can reach.

use defib_common::resources::{StateReason, Step};

use super::{Halt, Repair};
use crate::{
    host::Control,
    pci::Function,
    vendor::tool::{Invocation, Tool, tool_for},
};

impl Repair<'_> {
    /// The command for the reset. The tool is identified anew each time, since it may have been replaced by a release
    /// that resets the wrong card.
    pub(super) fn amc_invocation(&self) -> Result<(&'static dyn Tool, Invocation), Halt> {
        let device = &self.work.device;
        let prepare =
            |tool: &'static dyn Tool| Ok((tool, tool.amc_reset_command(&tool.identify(self.host)?, device.address())?));
        tool_for(&device.function.ids).and_then(prepare).map_err(Halt::failed(StateReason::Refused))
    }

    /// Has the tool reset the card. The driver stays bound, since the tool reaches the AMC through it. The tool itself
    /// removes the device and finds it again.
    pub(super) fn reset_by_amc(&mut self) -> Result<(), Halt> {
        let failed = Halt::failed(StateReason::ResetFailed);
        let address = self.work.device.address();
        let (tool, invocation) = self.amc_invocation()?;
        self.disable_vfs()?;
        // Mark the device with an override that names its current driver. The mark changes nothing, and goes when the
        // device leaves the bus, which is the only proof of a reset on a card that had no fault.
        let driver = Function::driver_of(self.host, address).ok_or_else(|| failed("no driver is bound".into()))?;
        self.write(Control::Device(address, "driver_override"), &driver).map_err(&failed)?;
        self.await_no_holders()?;
        self.refuse_other_devices_below_port(&self.method()).map_err(Halt::failed(StateReason::Refused))?;
        self.run_job(Step::Reset, "the reset through the AMC".into(), tool, invocation)
    }

    /// Fails if the device still has the mark that `reset_by_amc` put on it.
    pub(super) fn confirm_amc_reset(&self) -> Result<(), String> {
        let is_marked = Function::driver_override_of(self.host, self.work.device.address()).is_some();
        if is_marked { Err("the tool reported success, but the card never left the bus".into()) } else { Ok(()) }
    }
}
