//! The real machine.

mod driver_files;
mod drm;
mod job;
mod kernel_log;
mod nodes;
mod notifier;
mod nvme;
mod opencl;
mod owners;
mod processes;
mod rshim_files;
mod shutdown;
mod stuck_tools;
mod test_process;
mod tools;
mod uevents;

use std::{
    fs, io,
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
    process::Command,
    sync::atomic::AtomicBool,
    time::{Duration, Instant},
};

use defib_common::PciAddress;
use sysfs_class::{PciDevice, PciDriver, SysClass};

pub use self::job::supervise;
use super::{
    Control, DeviceNode, Entry, Exit, Grant, Host, Job, JobKind, OpenNode, Process, RunningProgram, Source,
    TestProgram, Uevent, Wake, attribute, rshim,
};

pub struct Linux {
    started: Instant,
    tool_roots: tools::ToolRoots,
    driver_files: driver_files::DriverFiles,
    stuck_tools: stuck_tools::StuckTools,
}

impl Linux {
    pub fn new(tool_roots: Vec<PathBuf>) -> Self {
        Self {
            started: Instant::now(),
            tool_roots: tools::ToolRoots(tool_roots),
            driver_files: Default::default(),
            stuck_tools: Default::default(),
        }
    }

    fn command(&self, program: &str) -> io::Result<Command> {
        let mut command_line = self.tool_roots.locate(program)?.command_line().into_iter();
        let mut command = Command::new(command_line.next().unwrap_or_default());
        command.args(command_line);
        Ok(command)
    }

    fn run(&self, program: &str, arguments: &[&str], limit: Duration) -> io::Result<Exit> {
        crate::process::run(self.command(program)?.args(arguments), &[], limit, &AtomicBool::new(false))
    }
}

impl Host for Linux {
    fn pci_devices(&self) -> io::Result<Vec<PathBuf>> {
        let mut enumerator = udev::Enumerator::new()?;
        enumerator.match_subsystem("pci")?;
        Ok(enumerator.scan_devices()?.map(|device| device.syspath().to_owned()).collect())
    }

    fn read(&self, path: &str) -> io::Result<String> {
        Ok(String::from_utf8_lossy(&self.read_bytes(path)?).trim_end().to_owned())
    }

    fn read_bytes(&self, path: &str) -> io::Result<Vec<u8>> {
        if path.starts_with(driver_files::FOLDER) { self.driver_files.read(path) } else { fs::read(path) }
    }

    fn link_name(&self, path: &str) -> io::Result<String> {
        Ok(fs::read_link(path)?.file_name().unwrap_or_default().to_string_lossy().into_owned())
    }

    fn list(&self, path: &str) -> io::Result<Vec<Entry>> {
        let entry = |entry: fs::DirEntry| Entry {
            name: entry.file_name().to_string_lossy().into_owned(),
            is_folder: entry.file_type().is_ok_and(|kind| kind.is_dir()),
        };
        fs::read_dir(path)?.map(|found| found.map(entry)).collect()
    }

    fn exists(&self, path: &str) -> bool {
        Path::new(path).exists()
    }

    fn read_config(&self, address: PciAddress, offset: u16) -> io::Result<u32> {
        let mut word = [0; 4];
        fs::File::open(attribute(address, "config"))?.read_exact_at(&mut word, offset.into())?;
        Ok(u32::from_le_bytes(word))
    }

    fn read_rshim(&self, device: &str) -> io::Result<String> {
        rshim::Port::read_misc(&mut rshim_files::Files::of(device))
    }

    fn query_drm(&self, node: &DeviceNode) -> io::Result<()> {
        drm::query(node)
    }

    fn nvme_critical_warning(&self, node: &DeviceNode) -> io::Result<u8> {
        nvme::critical_warning(&nodes::open(node, &self.tool_roots.with_device_nodes())?)
    }

    fn open_node(&self, node: &DeviceNode) -> io::Result<OpenNode> {
        Ok(Box::new(nodes::open(node, &self.tool_roots.with_device_nodes())?))
    }

    fn holders(&self, nodes: &[DeviceNode]) -> io::Result<Vec<Process>> {
        processes::holders(nodes)
    }

    fn kernel_log(&self, wake: Option<Wake>) -> io::Result<Box<dyn Source<Vec<u8>>>> {
        Ok(Box::new(kernel_log::KernelLog::open(wake)?))
    }

    fn uevents(&self, wake: Option<Wake>) -> io::Result<Box<dyn Source<Uevent>>> {
        Ok(Box::new(uevents::Uevents::open(wake)?))
    }

    fn check_tool(&self, program: &str, file: Option<&Path>) -> io::Result<()> {
        let tool = self.tool_roots.locate(program)?;
        file.map_or(Ok(()), |file| tool.check_can_see(file))
    }

    fn ask_tool(&self, program: &str, arguments: &[&str], limit: Duration) -> io::Result<Exit> {
        self.stuck_tools.unless_stuck(program, || self.run(program, arguments, limit))
    }

    fn start_test(&self, program: TestProgram<'_>) -> io::Result<Box<dyn RunningProgram>> {
        let process = match program {
            TestProgram::Own { device, vendor, seconds } => {
                let mut command = Command::new("/proc/self/exe");
                command.args(["load-test", &device.to_string(), &seconds.to_string()]);
                opencl::choose_runtime(&mut command, &self.tool_roots, vendor);
                test_process::TestProcess::start("load-test", command)
            }
            TestProgram::Tool { program, arguments } => {
                let mut command = self.command(program)?;
                command.args(arguments);
                test_process::TestProcess::start(program, command)
            }
        };
        Ok(Box::new(process?))
    }

    fn job(&self) -> io::Result<Option<Job>> {
        job::current()
    }

    fn write(&self, _: &Grant, control: Control<'_>, value: &str) -> io::Result<()> {
        match control {
            Control::Device(address, name) => PciDevice::new(&address.to_string())?.write_file(name, value),
            Control::Driver(driver, name) => PciDriver::new(driver)?.write_file(name, value),
            Control::Rshim(device) => rshim::Port::write_misc(&mut rshim_files::Files::of(device), value),
            Control::SlotPower(_) | Control::DriversProbe => {
                fs::File::options().write(true).open(control.to_string())?.write_all_at(value.as_bytes(), 0)
            }
        }
    }

    fn write_config(&self, _: &Grant, address: PciAddress, offset: u16, value: u16) -> io::Result<()> {
        let config = fs::File::options().write(true).open(attribute(address, "config"))?;
        config.write_all_at(&value.to_le_bytes(), offset.into())
    }

    fn terminate(&self, _: &Grant, process: &Process, force: bool) -> io::Result<()> {
        processes::terminate(process, force)
    }

    fn run_tool(&self, _: &Grant, program: &str, arguments: &[&str], limit: Duration) -> io::Result<Exit> {
        self.run(program, arguments, limit)
    }

    fn start_job(&self, _: &Grant, name: &str, kind: JobKind, program: &str, arguments: &[String]) -> io::Result<()> {
        let command_line = [&self.tool_roots.locate(program)?.command_line(), arguments].concat();
        job::start(name, kind, job::Work::Program(command_line), &self.tool_roots)
    }

    fn start_install(&self, _: &Grant, name: &str, install: &rshim::Install) -> io::Result<()> {
        job::start(name, JobKind::Flash, job::Work::Install(install.clone()), &self.tool_roots)
    }

    fn elapsed(&self) -> Duration {
        self.started.elapsed()
    }

    fn sleep(&self, time: Duration) {
        std::thread::sleep(time);
    }
}
