//! The steps of a driver upgrade. The gate replaces the pod, the pod replaces the modules, and this proves them.

use std::io;

use defib_common::resources::{DriverPodState, StateReason, Step};

use crate::{
    attempt::{Halt, Repair, Task, Wait, WaitResult},
    host::Process,
    state::{DriverWork, Saved},
    vendor::{self, Holders, VerifyError},
};

impl Task for DriverWork {
    fn carry_out(repair: &mut Repair<'_, Self>) -> Result<String, Halt> {
        repair.resumable()?;
        if !repair.record.progress.committed {
            repair.refuse_beside_job()?;
            repair.pause()?;
            repair.await_no_holders()?;
            repair.record.progress.saved =
                Saved::gather(repair.host, &repair.record).map_err(Halt::failed(StateReason::DriverFailed))?;
            repair.record.progress.peers =
                repair.work.before.devices.iter().map(|(device, _)| device.address()).collect();
            // Not yet as `Reload`, on which the gate acts at once.
            repair.pass_point_of_no_return(Step::CheckHolders, "about to have the driver's pod replaced")?;
        }
        if !repair.record.progress.reset_done {
            repair.await_new_driver()?;
            repair.record.progress.reset_done = true;
            repair.record.progress.listening = true;
        }
        repair.report(Step::Verify, "putting back the devices' VFs");
        // What it fails to put back, the verification names.
        repair.await_proof(|repair| repair.work.before.inspect(repair.host, &repair.work.task, &[]))?;
        if !repair.record.rebooted {
            drop(repair.restore_functions());
        }
        repair.verify("the driver")
    }

    fn inspect(repair: &Repair<'_, Self>) -> Result<String, VerifyError> {
        // After a boot, VFs are the business of whatever made them.
        let saved = if repair.record.rebooted { &[][..] } else { &repair.record.progress.saved };
        repair.work.before.inspect(repair.host, &repair.work.task, saved)
    }

    /// The pod's own daemons, such as nvidia-persistenced, end with it.
    fn holders(repair: &Repair<'_, Self>) -> io::Result<Holders> {
        let mut holders = Holders { certain: repair.host.holders(&repair.present_nodes()?)?, possible: Vec::new() };
        let gpus: Vec<_> = repair
            .work
            .before
            .devices
            .iter()
            .map(|(device, _)| &device.function)
            .filter(|function| function.is_accelerator())
            .collect();
        if let Some(vendor) = gpus.first().and_then(|gpu| vendor::of(&gpu.ids)) {
            let hidden = vendor.hidden_holders(repair.host, &gpus.iter().map(|gpu| gpu.address).collect::<Vec<_>>())?;
            holders.certain.extend(hidden.certain);
            holders.possible = hidden.possible;
        }
        let mut seen = std::collections::BTreeSet::new();
        let mut counts = |process: &Process| {
            let cgroups =
                repair.host.read(&format!("/proc/{}/cgroup", process.holder.pid)).unwrap_or_default().replace('_', "-");
            !repair.work.task.pod.as_ref().is_some_and(|pod| cgroups.contains(&format!("pod{}", pod.uid)))
                && seen.insert(process.holder.pid)
        };
        holders.certain.retain(&mut counts);
        holders.possible.retain(counts);
        Ok(holders)
    }
}

impl Repair<'_, DriverWork> {
    /// A pod with no readiness probe is ready long before it has built its modules.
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
            let (name, why) = (&pod.name, pod.message.as_ref().map(|why| format!(" ({why})")).unwrap_or_default());
            match pod.state {
                _ if pod.revision != task.revision => WaitResult::NotYet(format!("the old pod {name} has not gone")),
                DriverPodState::Failing => WaitResult::Never(format!("pod {name} keeps restarting{why}")),
                DriverPodState::Ready => repair
                    .work
                    .before
                    .judge_modules(repair.host, task)
                    .map_or_else(WaitResult::NotYet, |_| WaitResult::Done(())),
                _ => WaitResult::NotYet(format!("pod {name} is not ready{why}")),
            }
        })
    }
}
