//! The steps of a driver upgrade. The gate replaces the pod, the pod replaces the modules, and the agent proves that
//! the new modules work.

use std::{collections::BTreeSet, io};

use defib_common::resources::{DriverPodState, StateReason, Step};

use crate::{
    attempt::{Halt, Repair, Task, Wait, WaitResult},
    host::Process,
    pci::Function,
    state::{DriverWork, Saved},
    vendor::{self, Holders, VerifyError},
};

impl Task for DriverWork {
    fn carry_out(repair: &mut Repair<'_, Self>) -> Result<String, Halt> {
        repair.require_resumable()?;
        if !repair.record.progress.committed {
            repair.require_no_running_job()?;
            repair.pause()?;
            repair.await_no_holders()?;
            repair.record.progress.saved =
                Saved::gather(repair.host, &repair.record).map_err(Halt::failed(StateReason::DriverFailed))?;
            repair.record.progress.peers =
                repair.work.before.devices.iter().map(|(device, _)| device.address()).collect();
            // The step must not be `Reload` yet, because the gate replaces the pod as soon as it sees that step.
            repair.pass_point_of_no_return(Step::CheckHolders, "about to have the driver's pod replaced")?;
        }
        if !repair.record.progress.reset_done {
            repair.await_new_driver()?;
            repair.record.progress.reset_done = true;
            repair.record.progress.listening = true;
        }
        repair.report(Step::Verify, "putting back the devices' VFs");
        repair.await_proof(|repair| repair.work.before.inspect(repair.host, &repair.work.task, &[]))?;
        if !repair.record.rebooted {
            // The error is dropped because the verification below names whatever was not put back.
            drop(repair.restore_functions());
        }
        repair.verify("the driver")
    }

    fn inspect(repair: &Repair<'_, Self>) -> Result<String, VerifyError> {
        // After a boot, VFs are not checked: whatever made them must make them again.
        let saved = if repair.record.rebooted { &[][..] } else { &repair.record.progress.saved };
        repair.work.before.inspect(repair.host, &repair.work.task, saved)
    }

    fn cards_to_test(&self) -> Vec<Function> {
        self.before.devices.iter().map(|(device, _)| device.function.clone()).collect()
    }

    /// The processes that hold the devices, each listed once. The daemons of the driver's pod, such as
    /// nvidia-persistenced, are left out, since they end with the pod.
    fn holders(repair: &Repair<'_, Self>) -> io::Result<Holders> {
        let mut holders = Holders { certain: repair.host.holders(&repair.present_nodes()?)?, possible: Vec::new() };
        let functions = repair.work.before.devices.iter().map(|(device, _)| &device.function);
        let gpus: Vec<_> = functions.filter(|function| function.is_accelerator()).collect();
        if let Some(vendor) = gpus.first().and_then(|gpu| vendor::of(&gpu.ids)) {
            let addresses: Vec<_> = gpus.iter().map(|gpu| gpu.address).collect();
            let hidden = vendor.hidden_holders(repair.host, &addresses)?;
            holders.certain.extend(hidden.certain);
            holders.possible = hidden.possible;
        }
        let mut seen = BTreeSet::new();
        let mut should_keep = |process: &Process| {
            // The systemd cgroup driver writes a pod's UID with underscores in place of dashes.
            let cgroups =
                repair.host.read(&format!("/proc/{}/cgroup", process.holder.pid)).unwrap_or_default().replace('_', "-");
            let is_in_driver_pod =
                repair.work.task.pod.as_ref().is_some_and(|pod| cgroups.contains(&format!("pod{}", pod.uid)));
            !is_in_driver_pod && seen.insert(process.holder.pid)
        };
        holders.certain.retain(&mut should_keep);
        holders.possible.retain(should_keep);
        Ok(holders)
    }
}

impl Repair<'_, DriverWork> {
    /// Waits until the new pod is ready and its modules are loaded. Readiness alone is not enough: a pod with no
    /// readiness probe is ready long before it has built its modules.
    fn await_new_driver(&mut self) -> Result<(), Halt> {
        let run = self.work.run.clone();
        let wait = Wait {
            step: Step::Reload,
            run: &run,
            seconds: self.work.task.timeout_seconds,
            failure: StateReason::DriverFailed,
        };
        self.await_gate(wait, |repair, assignment| {
            let Some((task, pod)) = assignment.driver.as_ref().and_then(|task| Some((task, task.pod.as_ref()?))) else {
                return WaitResult::NotYet("the new pod is not there".into());
            };
            let name = &pod.name;
            let why = pod.message.as_ref().map(|why| format!(" ({why})")).unwrap_or_default();
            match pod.state {
                _ if pod.revision != task.revision => WaitResult::NotYet(format!("the old pod {name} has not gone")),
                DriverPodState::Failing => WaitResult::Never(format!("pod {name} keeps restarting{why}")),
                DriverPodState::Ready => match repair.work.before.verify_modules(repair.host, task) {
                    Ok(_) => WaitResult::Done(()),
                    Err(missing) => WaitResult::NotYet(missing),
                },
                _ => WaitResult::NotYet(format!("pod {name} is not ready{why}")),
            }
        })
    }
}
