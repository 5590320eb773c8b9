//! The one boundary between the agent and the machine. Nothing above it knows whether the machine is real.

mod linux;
pub mod rshim;

use std::{
    collections::BTreeMap,
    fmt, io,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use defib_common::{PciAddress, PciId, resources::Holder};

pub use self::linux::{Linux, supervise};
pub use crate::{
    grant::{Grant, GrantStore},
    process::Exit,
};

pub const DEVICES: &str = "/sys/bus/pci/devices";
pub const SLOTS: &str = "/sys/bus/pci/slots";
pub const BOOT_ID: &str = "/proc/sys/kernel/random/boot_id";
pub const LOCKDOWN: &str = "/sys/kernel/security/lockdown";
pub const PRODUCT_UUID: &str = "/sys/class/dmi/id/product_uuid";
pub const PRODUCT_SERIAL: &str = "/sys/class/dmi/id/product_serial";

/// The path of one of a function's sysfs files.
pub fn attribute(address: PciAddress, name: &str) -> String {
    [DEVICES, "/", &address.to_string(), "/", name].concat()
}

/// Every method that changes the machine takes a [`Grant`].
pub trait Host: Send + Sync {
    /// The sysfs folder of every PCI function, under `/sys/devices`.
    fn pci_devices(&self) -> io::Result<Vec<PathBuf>>;
    /// A file's text, without its closing newline.
    fn read(&self, path: &str) -> io::Result<String>;
    fn read_bytes(&self, path: &str) -> io::Result<Vec<u8>>;
    /// The last component of a symbolic link's target.
    fn link_name(&self, path: &str) -> io::Result<String>;
    fn list(&self, path: &str) -> io::Result<Vec<Entry>>;
    fn exists(&self, path: &str) -> bool;
    /// Reads an aligned 32-bit word of config space. The read wakes the function and the bridges above it.
    fn read_config(&self, address: PciAddress, offset: u16) -> io::Result<u32>;
    /// The `misc` file of an rshim device. During an install, a read would take lines out of its log.
    fn read_rshim(&self, device: &str) -> io::Result<String>;
    /// Opens a DRM node, asks for the driver's version and closes it again.
    fn query_drm(&self, node: &DeviceNode) -> io::Result<()>;
    /// The critical warning byte of an NVMe controller's SMART log.
    fn nvme_critical_warning(&self, node: &DeviceNode) -> io::Result<u8>;
    /// Opens a device node. The call may block for ever.
    fn open_node(&self, node: &DeviceNode) -> io::Result<OpenNode>;
    /// The processes that have one of the nodes open or mapped.
    fn holders(&self, nodes: &[DeviceNode]) -> io::Result<Vec<Process>>;

    /// The kernel log from its oldest record, in the format of `/dev/kmsg`.
    fn kernel_log(&self, wake: Option<Wake>) -> io::Result<Box<dyn Source<Vec<u8>>>>;
    /// The kernel's PCI and DRM uevents from now on.
    fn uevents(&self, wake: Option<Wake>) -> io::Result<Box<dyn Source<Uevent>>>;
    /// Fails unless the program is installed, and would find `file` at that path.
    fn check_tool(&self, program: &str, file: Option<&Path>) -> io::Result<()>;
    /// Runs a program with arguments that change nothing. Fails with `TimedOut` at the limit, and at once while an
    /// earlier run of the program is stuck in the kernel.
    fn ask_tool(&self, program: &str, arguments: &[&str], limit: Duration) -> io::Result<Exit>;
    /// Starts a program that loads a card, and leaves nothing changed.
    fn start_test(&self, program: TestProgram<'_>) -> io::Result<Box<dyn RunningProgram>>;
    /// The last job of this boot.
    fn job(&self) -> io::Result<Option<Job>>;

    /// Writes one control file. The call may block for ever.
    fn write(&self, grant: &Grant, control: Control<'_>, value: &str) -> io::Result<()>;
    fn write_config(&self, grant: &Grant, address: PciAddress, offset: u16, value: u16) -> io::Result<()>;
    /// Sends SIGTERM, or SIGKILL if `force`. A process that has gone is no error.
    fn terminate(&self, grant: &Grant, process: &Process, force: bool) -> io::Result<()>;
    fn run_tool(&self, grant: &Grant, program: &str, arguments: &[&str], limit: Duration) -> io::Result<Exit>;
    /// Starts a program that nothing will end, and that outlives the agent.
    fn start_job(
        &self,
        grant: &Grant,
        name: &str,
        kind: JobKind,
        program: &str,
        arguments: &[String],
    ) -> io::Result<()>;

    /// Like `start_job`, for the install of a BlueField.
    fn start_install(&self, grant: &Grant, name: &str, install: &rshim::Install) -> io::Result<()>;

    /// A clock that never jumps.
    fn elapsed(&self) -> Duration;
    fn sleep(&self, time: Duration);
}

/// The files that the agent may write.
#[derive(Clone, Copy, Debug)]
pub enum Control<'a> {
    Device(PciAddress, &'static str),
    Driver(&'a str, &'static str),
    SlotPower(&'a str),
    DriversProbe,
    /// The `misc` file of this rshim device.
    Rshim(&'a str),
}

impl fmt::Display for Control<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Device(address, name) => f.write_str(&attribute(*address, name)),
            Self::Driver(driver, name) => write!(f, "/sys/bus/pci/drivers/{driver}/{name}"),
            Self::SlotPower(slot) => write!(f, "{SLOTS}/{slot}/power"),
            Self::Rshim(device) => write!(f, "/dev/{device}/misc"),
            Self::DriversProbe => f.write_str("/sys/bus/pci/drivers_probe"),
        }
    }
}

#[derive(Clone, Copy)]
pub enum TestProgram<'a> {
    /// defib's own test, with the OpenCL runtime of this vendor.
    Own {
        device: PciAddress,
        vendor: PciId,
        seconds: u32,
    },
    Tool {
        program: &'a str,
        arguments: &'a [String],
    },
}

/// A program that `Host::start_test` has started. Dropping it ends the program.
pub trait RunningProgram {
    fn name(&self) -> &str;
    /// Whether the process is the program, or one that the program has started.
    fn includes(&self, pid: i32) -> bool;
    /// What the program has printed since the last call, and how it ended if it has. This does not wait.
    fn poll(&mut self) -> io::Result<(String, Option<Exit>)>;
}

/// A device node stays open until this is dropped.
pub type OpenNode = Box<dyn Send>;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum JobKind {
    /// A shutdown of the host waits for this job, since half an image can kill the card.
    Flash,
    /// A shutdown does not wait for this job, since a reboot is what cures a reset that hangs.
    Reset,
}

/// A program that `Host::start_job` or `Host::start_install` has started.
pub struct Job {
    pub name: String,
    pub state: JobState,
    /// Until the job has ended, this holds only its output so far.
    pub exit: Exit,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum JobState {
    Running,
    Ended,
    /// The job is gone, and how it ended was not recorded.
    Lost,
}

/// One name in a folder.
pub struct Entry {
    pub name: String,
    /// False for a link to a folder.
    pub is_folder: bool,
}

#[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct DeviceNode {
    /// The node's path, such as `/dev/dri/renderD128`.
    pub path: String,
    pub major: u32,
    pub minor: u32,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Process {
    pub holder: Holder,
    /// The process's start time, which tells it from a later process with the same id.
    pub started: u64,
}

pub type Uevent = BTreeMap<String, String>;

/// Called, on any thread, when a source may have something new.
pub type Wake = Arc<dyn Fn() + Send + Sync>;

/// A stream that never blocks, so that its reader can be sure to have seen all that came before a given moment.
pub trait Source<T>: Send {
    fn next(&mut self) -> io::Result<Reading<T>>;
}

pub enum Reading<T> {
    Message(T),
    /// The kernel dropped messages before they were read.
    Overrun,
    Empty,
}
