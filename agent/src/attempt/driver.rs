//! A driver upgrade on this node. The gate replaces the pod, the pod replaces the modules, and this proves them.

use std::{collections::BTreeMap, io, time::Duration};

use defib_common::{PciAddress, resources::*, text::listed};
use serde::{Deserialize, Serialize};

use super::{
    Baseline, Halt, Repair, Saved, Task, VerifyError, insist,
    verify::inspect,
    wait::{Wait, Word},
};
use crate::{
    hooks::{Hook, Hooks},
    host::{Host, Process},
    pci::{DeviceInfo, Function, Tree},
    vendor::{
        GpuStates, Holders, {self},
    },
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct DriverWork {
    pub run: String,
    /// As it was at the grant.
    pub task: DriverTask,
    pub before: DriverState,
}

/// The node before the first attempt, which every later one must bring back too.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct DriverState {
    /// That of the pod that it had.
    revision: Option<String>,
    /// Each loaded module's version and srcversion, as far as it has them.
    modules: BTreeMap<String, Vec<String>>,
    /// What a revision that failed has left loaded. It is no proof of the next, whose pod may not have begun to load.
    #[serde(default)]
    left_over: Option<BTreeMap<String, Vec<String>>>,
    /// Those that were bound, and had no fault.
    pub devices: Vec<(DeviceInfo, Baseline)>,
}

fn sysfs_name(module: &KernelModule) -> String {
    module.name.replace('-', "_")
}

fn loaded(host: &dyn Host, module: &KernelModule) -> Option<Vec<String>> {
    let folder = format!("/sys/module/{}", sysfs_name(module));
    let is_live =
        host.exists(&folder) && host.read(&format!("{folder}/initstate")).map_or(true, |state| state == "live");
    is_live.then(|| {
        ["version", "srcversion"].iter().filter_map(|file| host.read(&format!("{folder}/{file}")).ok()).collect()
    })
}

fn all_loaded(host: &dyn Host, task: &DriverTask) -> BTreeMap<String, Vec<String>> {
    task.modules.iter().filter_map(|module| Some((module.name.clone(), loaded(host, module)?))).collect()
}

impl DriverState {
    /// For an attempt that follows one that failed.
    pub fn carried_over(mut self, host: &dyn Host, task: &DriverTask) -> Self {
        if task.pod.as_ref().is_some_and(|pod| pod.revision != task.revision) {
            self.left_over = Some(all_loaded(host, task)).filter(|found| *found != self.modules);
        }
        self
    }

    /// The functions whose driver is in one of the modules, and their VFs.
    pub fn affected(host: &dyn Host, tree: &Tree, task: &DriverTask) -> Vec<PciAddress> {
        let module_of = |function: &Function| {
            host.link_name(&format!("/sys/bus/pci/drivers/{}/module", function.driver.as_ref()?)).ok()
        };
        let is_own = |function: &Function| {
            module_of(function).is_some_and(|name| task.modules.iter().any(|module| sysfs_name(module) == name))
        };
        let is_affected = |function: &&Function| {
            is_own(function) || function.physical.and_then(|address| tree.get(address)).is_some_and(is_own)
        };
        tree.functions().filter(is_affected).map(|function| function.address).collect()
    }

    pub fn gather(host: &dyn Host, tree: &Tree, task: &DriverTask, is_faulty: impl Fn(PciAddress) -> bool) -> Self {
        let functions = Self::affected(host, tree, task).into_iter().filter_map(|address| tree.get(address));
        let describe = |function| {
            let (info, mut baseline) = (DeviceInfo::survey(host, tree, function, None), Baseline::default());
            baseline.follow(&info);
            (info, baseline)
        };
        Self {
            revision: task.pod.as_ref().map(|pod| pod.revision.clone()),
            modules: all_loaded(host, task),
            left_over: None,
            devices: functions
                .filter(|function| function.physical.is_none() && !is_faulty(function.address))
                .map(describe)
                .collect(),
        }
    }

    fn judge_modules(&self, host: &dyn Host, task: &DriverTask) -> Result<String, String> {
        // A pod of the revision that it had, as after a rollback or for a safe load, need not change anything.
        let mut is_shown = self.revision.as_ref() == Some(&task.revision);
        let mut evidence = Vec::new();
        for module in &task.modules {
            let (name, found) =
                (&module.name, loaded(host, module).ok_or_else(|| format!("module {} is not loaded", module.name))?);
            let version = found.first().map_or("of no stated version", String::as_str);
            if let Some(wanted) = module.version.as_ref().filter(|wanted| !found.contains(wanted)) {
                return Err(format!("module {name} is {version}, and should be {wanted}"));
            }
            is_shown |= module.version.is_some() || self.modules.get(name) != Some(&found);
            evidence.push(format!("module {name} is {version}"));
        }
        is_shown &= task.modules.iter().any(|module| module.version.is_some())
            || self.left_over != Some(all_loaded(host, task));
        let unchanged = || format!("{}, as before; if that is meant, say so in modules[].version", listed(&evidence));
        is_shown.then(|| listed(&evidence)).ok_or_else(unchanged)
    }

    fn inspect(&self, host: &dyn Host, task: &DriverTask, saved: &[Saved]) -> Result<String, VerifyError> {
        let modules = self.judge_modules(host, task).map_err(VerifyError::Missing)?;
        for (device, baseline) in &self.devices {
            let is_its = |saved: &&Saved| saved.function.physical.unwrap_or(saved.function.address) == device.address();
            let saved: Vec<_> = saved.iter().filter(is_its).cloned().collect();
            // Partitions go with the old driver, and are for whatever made them to set up again.
            inspect(host, device, baseline, &saved, &GpuStates::new())?;
        }
        Ok(format!("{modules}, {} devices are bound and healthy", self.devices.len()))
    }
}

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
            (repair.record.progress.reset_done, repair.record.progress.listening) = (true, true);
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
            (holders.certain, holders.possible) = ([holders.certain, hidden.certain].concat(), hidden.possible);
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
        self.await_word(wait, |repair, assignment| {
            let Some((task, pod)) = assignment.driver.as_ref().and_then(|task| Some((task, task.pod.as_ref()?))) else {
                return Word::NotYet("the new pod is not there".into());
            };
            let (name, why) = (&pod.name, pod.message.as_ref().map(|why| format!(" ({why})")).unwrap_or_default());
            match pod.state {
                _ if pod.revision != task.revision => Word::NotYet(format!("the old pod {name} has not gone")),
                DriverPodState::Failing => Word::Never(format!("pod {name} keeps restarting{why}")),
                DriverPodState::Ready => {
                    repair.work.before.judge_modules(repair.host, task).map_or_else(Word::NotYet, |_| Word::Done(()))
                }
                _ => Word::NotYet(format!("pod {name} is not ready{why}")),
            }
        })
    }
}

/// Proves a node whose upgrade has failed, now that it has a good pod. It writes nothing.
#[derive(Clone, Debug)]
pub struct DriverCheck {
    pub work: DriverWork,
    pub saved: Vec<Saved>,
    pub timeouts: Timeouts,
    pub event: RecoveryEvent,
}

/// The event changes as it waits, and that is no reason to begin again.
impl PartialEq for DriverCheck {
    fn eq(&self, other: &Self) -> bool {
        (&self.work, &self.event.id) == (&other.work, &other.event.id)
    }
}

impl DriverCheck {
    pub fn run(&self, host: &dyn Host, hooks: &Hooks) -> Result<String, String> {
        let look = || self.work.before.inspect(host, &self.work.task, &self.saved).map_err(VerifyError::into_text);
        look()?;
        host.sleep(Duration::from_secs(self.timeouts.settle_seconds.into()));
        insist(host, hooks, Hook::Validate, &self.event, Duration::from_secs(self.timeouts.reset_seconds.into()))?;
        look()
    }
}
