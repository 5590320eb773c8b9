//! A host with files and config spaces that the simulator cannot produce.

use std::{
    collections::BTreeMap,
    io,
    path::{Path, PathBuf},
    sync::atomic::{AtomicUsize, Ordering},
    time::Duration,
};

use defib_common::PciAddress;

use super::PORT;
use crate::{
    host::{
        Control, DeviceNode, Entry, Exit, Grant, Host, Job, JobKind, OpenNode, Process, Source, Uevent, Wake, rshim,
    },
    simulator::Simulator,
};

pub const CONFIG_WORDS: usize = 1024;

/// A whole config space, with zeros except for these words at their byte offsets.
pub fn config_space(words: &[(usize, u32)]) -> Vec<u32> {
    let mut space = vec![0; CONFIG_WORDS];
    for &(offset, word) in words {
        space[offset / 4] = word;
    }
    space
}

/// A read-only simulated Intel host, with some files or `PORT`'s config space replaced.
pub struct PatchedHost {
    pub simulator: Simulator,
    /// Files by path, with `None` for a file that is missing.
    files: BTreeMap<String, Option<&'static str>>,
    port_config: Option<Result<Vec<u32>, io::ErrorKind>>,
    port_config_reads: AtomicUsize,
}

impl PatchedHost {
    fn new() -> Self {
        Self {
            simulator: Simulator::with_cards(&[0, 1]),
            files: BTreeMap::new(),
            port_config: None,
            port_config_reads: AtomicUsize::new(0),
        }
    }

    pub fn with_file(path: String, text: Option<&'static str>) -> Self {
        Self { files: [(path, text)].into(), ..Self::new() }
    }

    pub fn with_config(words: Result<Vec<u32>, io::ErrorKind>) -> Self {
        Self { port_config: Some(words), ..Self::new() }
    }
}

/// Defines methods that the code under test must not call.
macro_rules! never_called {
    ($($name:ident($($argument:ty),*) -> $output:ty;)*) => {
        $(fn $name(&self, $(_: $argument),*) -> $output {
            panic!("{} was called", stringify!($name))
        })*
    };
}

impl Host for PatchedHost {
    fn pci_devices(&self) -> io::Result<Vec<PathBuf>> {
        self.simulator.pci_devices()
    }

    fn read(&self, path: &str) -> io::Result<String> {
        match self.files.get(path) {
            Some(Some(text)) => Ok(text.to_string()),
            Some(None) => Err(io::ErrorKind::NotFound.into()),
            None => self.simulator.read(path),
        }
    }

    fn link_name(&self, path: &str) -> io::Result<String> {
        self.simulator.link_name(path)
    }

    fn list(&self, path: &str) -> io::Result<Vec<Entry>> {
        self.simulator.list(path)
    }

    fn exists(&self, path: &str) -> bool {
        self.files.get(path).map_or_else(|| self.simulator.exists(path), Option::is_some)
    }

    fn read_config(&self, address: PciAddress, offset: u16) -> io::Result<u32> {
        match &self.port_config {
            Some(Ok(words)) if address == PORT => {
                let earlier_reads = self.port_config_reads.fetch_add(1, Ordering::Relaxed);
                assert!(earlier_reads < 2 * CONFIG_WORDS, "the walk does not end");
                assert_eq!(offset % 4, 0, "the read is not aligned");
                words.get(usize::from(offset / 4)).copied().ok_or_else(|| io::ErrorKind::UnexpectedEof.into())
            }
            Some(Err(kind)) if address == PORT => Err((*kind).into()),
            _ => self.simulator.read_config(address, offset),
        }
    }

    never_called! {
        read_bytes(&str) -> io::Result<Vec<u8>>;
        start_test(crate::host::TestProgram<'_>) -> io::Result<Box<dyn crate::host::RunningProgram>>;
        read_rshim(&str) -> io::Result<String>;
        query_drm(&DeviceNode) -> io::Result<()>;
        nvme_critical_warning(&DeviceNode) -> io::Result<u8>;
        open_node(&DeviceNode) -> io::Result<OpenNode>;
        holders(&[DeviceNode]) -> io::Result<Vec<Process>>;
        kernel_log(Option<Wake>) -> io::Result<Box<dyn Source<Vec<u8>>>>;
        uevents(Option<Wake>) -> io::Result<Box<dyn Source<Uevent>>>;
        check_tool(&str, Option<&Path>) -> io::Result<()>;
        ask_tool(&str, &[&str], Duration) -> io::Result<Exit>;
        job() -> io::Result<Option<Job>>;
        write(&Grant, Control<'_>, &str) -> io::Result<()>;
        write_config(&Grant, PciAddress, u16, u16) -> io::Result<()>;
        terminate(&Grant, &Process, bool) -> io::Result<()>;
        run_tool(&Grant, &str, &[&str], Duration) -> io::Result<Exit>;
        start_job(&Grant, &str, JobKind, &str, &[String]) -> io::Result<()>;
        start_install(&Grant, &str, &rshim::Install) -> io::Result<()>;
        elapsed() -> Duration;
        sleep(Duration) -> ();
    }
}
