//! A machine with eight GPUs that exists only in memory, and behaves as the kernel does at the level of its files.

mod amdgpu;
mod bluefield;
mod controls;
mod faults;
mod firmware;
mod ipmitool;
mod layout;
mod load;
mod machine;
mod messages;
mod modules;
mod mstflint;
mod nvidia;
mod nvidia_report;
mod nvidia_smi;
mod parts;
mod processes;
#[cfg(test)]
mod real_machines;
mod ring;
mod servers;
mod suites;
mod sysfs;
mod timers;
mod tools;
mod xpu_smi;

use std::{
    io,
    path::{Path, PathBuf},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use defib_common::PciAddress;
pub use defib_common::resources::Injection;
use nix::errno::Errno;

#[cfg(test)]
pub use self::machine::InjectedFailure;
pub use self::{bluefield::InstallFailure, machine::Machine, servers::Platform};
use self::{machine::AfterBusReset, ring::Ring};
use crate::{
    host::{
        Control, DeviceNode, Entry, Exit, Grant, Host, Job, JobKind, OpenNode, Process, Reading, RunningProgram,
        Source, TestProgram, Uevent, Wake, attribute, rshim,
    },
    threads::{self, Write},
};

/// A `Host` that is backed by a simulated `Machine`. Clones share the machine.
#[derive(Clone)]
pub struct Simulator(Arc<Shared>);

struct Shared {
    machine: Mutex<Machine>,
    /// The callbacks that wake the readers of the kernel's log and of uevents after every change.
    listeners: Mutex<Vec<Wake>>,
    /// Where the machine is kept, so that it outlives its agent as hardware does.
    file: Option<PathBuf>,
}

impl Default for Simulator {
    fn default() -> Self {
        Self::new(Platform::default())
    }
}

impl Simulator {
    pub fn new(platform: Platform) -> Self {
        Self::from_machine(platform.build(), None)
    }

    /// A host of the platform with only two GPUs.
    pub fn small(platform: Platform) -> Self {
        Self::from_machine(platform.build_small(), None)
    }

    /// An Intel host with only these of its eight cards, counted from 0.
    #[cfg(test)]
    pub fn with_cards(cards: &[u8]) -> Self {
        Self::from_machine(layout::with_cards(cards.iter().copied()), None)
    }

    fn from_machine(machine: Machine, file: Option<PathBuf>) -> Self {
        let shared = Shared { machine: machine.into(), listeners: Mutex::default(), file };
        Self(Arc::new(shared))
    }

    /// The machine that is kept in `file`, or a new one.
    pub(crate) fn load_or_create(file: &Path, platform: Platform) -> Self {
        let kept = std::fs::read(file).ok().and_then(|bytes| serde_json::from_slice(&bytes).ok());
        let simulator = Self::from_machine(kept.unwrap_or_else(|| platform.build()), Some(file.to_owned()));
        simulator.change(|machine| {
            if machine.is_going_down {
                machine.boot();
            }
        });
        simulator
    }

    pub fn inject(&self, address: PciAddress, injection: Injection) -> Result<(), String> {
        self.change(|machine| machine.inject(address, injection))
    }

    /// Whether the machine is rebooting. It comes up again when it is next read from its file.
    pub(crate) fn is_going_down(&self) -> bool {
        self.machine().is_going_down
    }

    fn machine(&self) -> MutexGuard<'_, Machine> {
        self.0.machine.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn inspect<T>(&self, inspect: impl FnOnce(&Machine) -> T) -> T {
        inspect(&self.machine())
    }

    /// Changes the machine, saves it if it has a file, and wakes the listeners.
    pub fn change<T>(&self, change: impl FnOnce(&mut Machine) -> T) -> T {
        let mut machine = self.machine();
        let result = change(&mut machine);
        machine.rendered = Default::default();
        if let Some(file) = &self.0.file {
            let draft = file.with_extension("new");
            // Hardware goes on working when the disk is full.
            let _ = std::fs::write(&draft, serde_json::json!(*machine).to_string())
                .and_then(|()| std::fs::rename(&draft, file));
        }
        drop(machine);
        for wake in self.0.listeners.lock().unwrap_or_else(PoisonError::into_inner).iter() {
            wake();
        }
        result
    }

    /// Makes a hardware write that fails with an errno, as a write to sysfs does.
    fn write_with(&self, what: Write<'_>, write: impl FnOnce(&mut Machine) -> Result<(), Errno>) -> io::Result<()> {
        threads::write(what, || self.apply_write(|machine| Ok(write(machine)?)))
    }

    /// Counts a hardware write and makes it, unless a test has planned a failure for this write.
    fn apply_write<T>(&self, write: impl FnOnce(&mut Machine) -> io::Result<T>) -> io::Result<T> {
        self.machine().writes += 1;
        #[cfg(test)]
        {
            let planned = self.machine().injected_failure.take();
            match planned {
                Some((0, InjectedFailure::Fails)) => return Err(Errno::EIO.into()),
                Some((0, InjectedFailure::AgentDies)) => {
                    let _ = self.change(write);
                    std::panic::resume_unwind(Box::new("the agent dies"));
                }
                Some((writes_before, failure)) => self.machine().injected_failure = Some((writes_before - 1, failure)),
                None => self.machine().injected_failure = None,
            }
        }
        self.change(write)
    }

    fn reader<T>(&self, wake: Option<Wake>, position: u64, ring: fn(&Machine) -> &Ring<T>) -> Reader<T> {
        if let Some(wake) = wake {
            self.0.listeners.lock().unwrap_or_else(PoisonError::into_inner).push(wake);
        }
        Reader { simulator: self.clone(), position, ring }
    }
}

/// A position in the kernel's log or among its uevents.
struct Reader<T> {
    simulator: Simulator,
    position: u64,
    ring: fn(&Machine) -> &Ring<T>,
}

impl<T: Clone, M: From<T>> Source<M> for Reader<T> {
    fn next(&mut self) -> io::Result<Reading<M>> {
        let machine = self.simulator.machine();
        let ring = (self.ring)(&machine);
        let Some(index) = self.position.checked_sub(ring.first) else {
            self.position = ring.first;
            return Ok(Reading::Overrun);
        };
        let Some(item) = ring.items.get(index as usize) else { return Ok(Reading::Empty) };
        self.position += 1;
        Ok(Reading::Message(item.clone().into()))
    }
}

/// An open device node of a GPU. Dropping the value closes the node.
struct OpenGpu(Simulator, PciAddress);

impl Drop for OpenGpu {
    fn drop(&mut self) {
        self.0.machine().close_node(self.1);
    }
}

impl Host for Simulator {
    fn pci_devices(&self) -> io::Result<Vec<PathBuf>> {
        let machine = self.machine();
        Ok(machine.listed().map(|address| format!("/sys{}", machine.devpath(address)).into()).collect())
    }

    fn read(&self, path: &str) -> io::Result<String> {
        self.machine().read(path)
    }

    fn read_bytes(&self, path: &str) -> io::Result<Vec<u8>> {
        self.read(path).map(String::into_bytes)
    }

    fn link_name(&self, path: &str) -> io::Result<String> {
        self.machine().link_name(path)
    }

    fn list(&self, path: &str) -> io::Result<Vec<Entry>> {
        self.machine().list(path)
    }

    fn exists(&self, path: &str) -> bool {
        self.machine().exists(path)
    }

    fn read_config(&self, address: PciAddress, offset: u16) -> io::Result<u32> {
        self.machine().read_config(address, offset)
    }

    fn read_rshim(&self, device: &str) -> io::Result<String> {
        self.machine().read_rshim(device)
    }

    fn query_drm(&self, node: &DeviceNode) -> io::Result<()> {
        self.machine().query_drm(node)
    }

    fn nvme_critical_warning(&self, node: &DeviceNode) -> io::Result<u8> {
        self.machine().nvme_critical_warning(node)
    }

    fn open_node(&self, node: &DeviceNode) -> io::Result<OpenNode> {
        let gpu = self.machine().open_node(node)?;
        Ok(Box::new(OpenGpu(self.clone(), gpu)))
    }

    fn holders(&self, nodes: &[DeviceNode]) -> io::Result<Vec<Process>> {
        let machine = self.machine();
        let holding = machine.processes.iter().filter(|holder| nodes.iter().any(|node| node.path == holder.node));
        let mut found: Vec<_> = holding.map(|holder| Process { holder: holder.clone(), started: 0 }).collect();
        found.dedup_by_key(|process| process.holder.pid);
        Ok(found)
    }

    fn kernel_log(&self, wake: Option<Wake>) -> io::Result<Box<dyn Source<Vec<u8>>>> {
        let oldest = self.machine().log.first;
        Ok(Box::new(self.reader(wake, oldest, |machine| &machine.log)))
    }

    fn uevents(&self, wake: Option<Wake>) -> io::Result<Box<dyn Source<Uevent>>> {
        let next = self.machine().uevents.end();
        Ok(Box::new(self.reader(wake, next, |machine| &machine.uevents)))
    }

    fn check_tool(&self, program: &str, _: Option<&Path>) -> io::Result<()> {
        self.machine().check_tool(program)
    }

    fn ask_tool(&self, program: &str, arguments: &[&str], _limit: Duration) -> io::Result<Exit> {
        self.machine().run(program, arguments)
    }

    fn start_test(&self, program: TestProgram<'_>) -> io::Result<Box<dyn RunningProgram>> {
        load::start(self, program)
    }

    fn job(&self) -> io::Result<Option<Job>> {
        Ok(self.machine().tools.job.as_ref().map(tools::StartedJob::report))
    }

    fn write(&self, _: &Grant, control: Control<'_>, value: &str) -> io::Result<()> {
        while self.machine().would_block(control, value) {
            threads::sleep(Duration::from_millis(250));
        }
        let waits_for_link = self.machine().after_bus_reset == Some(AfterBusReset::LinkIsNotReported);
        if waits_for_link && matches!(control, Control::Device(_, "reset_subordinate")) {
            self.sleep(Duration::from_secs(1));
        }
        self.write_with(Write::Host(&control.to_string(), value), |machine| machine.write(control, value.trim()))
    }

    fn write_config(&self, _: &Grant, address: PciAddress, offset: u16, value: u16) -> io::Result<()> {
        let what = Write::Host(&attribute(address, "config"), &value.to_string());
        self.write_with(what, |machine| machine.write_config(address, offset, value))
    }

    fn terminate(&self, _: &Grant, process: &Process, _force: bool) -> io::Result<()> {
        self.change(|machine| machine.processes.retain(|holder| holder.pid != process.holder.pid));
        Ok(())
    }

    fn run_tool(&self, _: &Grant, program: &str, arguments: &[&str], _limit: Duration) -> io::Result<Exit> {
        // Stopping a service or persistence mode comes before the point of no return, and is no write to the hardware.
        let is_pause = program == "systemctl" || arguments.contains(&"-pm");
        let run = |machine: &mut Machine| machine.run(program, arguments);
        threads::write(Write::Host(program, &arguments.join(" ")), || {
            if is_pause { self.change(run) } else { self.apply_write(run) }
        })
    }

    fn start_job(&self, _: &Grant, name: &str, _: JobKind, program: &str, arguments: &[String]) -> io::Result<()> {
        self.check_tool(program, None)?;
        self.write_with(Write::Host(program, &arguments.join(" ")), |machine| {
            machine.start_job(name, [&[program.to_owned()], arguments].concat(), None)
        })
    }

    fn start_install(&self, _: &Grant, name: &str, install: &rshim::Install) -> io::Result<()> {
        let command_line = ["install".to_owned(), install.card.to_string()];
        self.write_with(Write::Host("rshim", &command_line.join(" ")), |machine| {
            machine.start_job(name, command_line.into(), Some(install.clone()))
        })
    }

    fn elapsed(&self) -> Duration {
        threads::elapsed() + self.machine().skipped_time.unwrap_or_default()
    }

    fn sleep(&self, time: Duration) {
        if !self.machine().timers.is_empty() {
            self.change(|machine| machine.pass_time(time));
        }
        let mut machine = self.machine();
        match &mut machine.skipped_time {
            Some(skipped) => *skipped += time,
            None => {
                drop(machine);
                threads::sleep(time);
            }
        }
    }
}
