//! Resets a GPU, and the peers that must go with it, by its vendor's own means. The driver stays bound.

use defib_common::resources::{StateReason, Step};

use super::{Halt, Repair};
use crate::{host::attribute, state::Proof};

impl Repair<'_> {
    pub(super) fn reset_by_tool(&mut self, program: &str) -> Result<(), Halt> {
        let reset = self.vendor().and_then(|vendor| vendor.tool_reset(&self.gpus()));
        let reset =
            reset.ok_or_else(|| Halt::Failed(StateReason::Refused.because(format!("{program} cannot reset it"))))?;
        self.disable_vfs()?;
        self.await_no_holders()?;
        let proof = Proof { success: Vec::new(), confirmations: reset.confirmations };
        self.run_program(Step::Reset, format!("the reset by {program}"), program, &reset.arguments, proof)
    }

    /// Reading `file` makes the driver reset the GPU. The text that is read is the result: 0, or an error's number.
    pub(super) fn reset_by_driver(&mut self, file: &str) -> Result<(), Halt> {
        self.disable_vfs()?;
        self.await_no_holders()?;
        self.report(Step::Reset, &self.method().to_string());
        self.stop_if_asked()?;
        // A child process does the read, since the read queues behind a recovery that hangs, and then only a reboot
        // will do. The child is given up early enough for the attempt to fail, and escalate, before it would be
        // overdue.
        let result = self.host.run_tool(self.grant, "cat", &[file], self.step_limit() * 9 / 10);
        let power = self.host.read(&attribute(self.work.device.address(), "power/runtime_status"));
        let why = match result {
            // The file reads 0 in this case too, so the power state is checked first.
            Ok(_) if power.is_ok_and(|status| status == "error") => "the driver cannot wake the GPU to reset it".into(),
            Ok(exit) if exit.code == Some(0) && exit.last_line == "0" => {
                self.record.progress.reset_done = true;
                return Ok(());
            }
            Ok(exit) if exit.code == Some(0) => format!("the driver's reset failed with error {}", exit.last_line),
            Ok(exit) => format!("cat {file} {exit}"),
            Err(error) => format!("the driver's reset {error}"),
        };
        Err(Halt::Failed(StateReason::ResetFailed.because(why)))
    }
}
