//! Finds and ends the processes that hold a device.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use defib_common::{resources::Holder, text::printable};
use procfs::process::StatFlags;
use rustix::{
    fs::{AtFlags, CWD, FileType, StatxFlags},
    io::Errno,
    process::{Pid, PidfdFlags, Signal},
};

use crate::host::{DeviceNode, Process};

/// The processes that have one of the nodes open or mapped. Fails if some process cannot be examined: "cannot tell"
/// must not pass for "nobody".
pub fn holders(nodes: &[DeviceNode]) -> io::Result<Vec<Process>> {
    let mut found = Vec::new();
    if nodes.is_empty() {
        return Ok(found);
    }
    for process in procfs::process::all_processes().map_err(io::Error::other)? {
        let pid = match process {
            // Most processes on a large host are kernel threads, which have no files.
            Ok(process) if process.stat().is_ok_and(|stat| stat.flags & StatFlags::PF_KTHREAD.bits() != 0) => continue,
            Ok(process) => process.pid,
            Err(procfs::ProcError::NotFound(_)) => continue,
            Err(error) => return Err(io::Error::other(error)),
        };
        match holder(pid, nodes) {
            Ok(holder) => found.extend(holder),
            Err(error) if has_gone(&error) => {}
            Err(error) => return Err(io::Error::other(format!("cannot examine process {pid}: {error}"))),
        }
    }
    Ok(found)
}

fn has_gone(error: &io::Error) -> bool {
    error.kind() == io::ErrorKind::NotFound || error.raw_os_error() == Some(Errno::SRCH.raw_os_error())
}

fn holder(pid: i32, nodes: &[DeviceNode]) -> io::Result<Option<Process>> {
    let mut files = open_files(&PathBuf::from(format!("/proc/{pid}")))?;
    if files.is_empty() {
        // A process whose main thread has ended shows its files only under its other threads.
        for task in fs::read_dir(format!("/proc/{pid}/task"))? {
            files.extend(open_files(&Path::new("/proc").join(task?.file_name())).unwrap_or_default());
        }
    }
    for file in files {
        if let Some(node) = node_behind(&file, nodes)? {
            let (command, started) = command_and_start_time(pid)?;
            let owner = super::owners::owner_of(pid).map(|owner| printable(&owner, 400));
            return Ok(Some(Process { holder: Holder { pid, command, node: node.path.clone(), owner }, started }));
        }
    }
    Ok(None)
}

/// Links to what a process has open or mapped: a mapping keeps a device open after its descriptor is closed.
fn open_files(process: &Path) -> io::Result<Vec<PathBuf>> {
    let mut links = fs::read_dir(process.join("fd"))?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
    let maps = fs::read(process.join("maps"))?;
    links.extend(String::from_utf8_lossy(&maps).lines().filter_map(mapping_link).map(|link| process.join(link)));
    Ok(links)
}

/// The `map_files` link for a line of `maps`. Private mappings of ordinary files are passed over: there are hundreds to
/// a process, and the search must be quick, since its answer starts to age as soon as it is given.
fn mapping_link(line: &str) -> Option<String> {
    let mut columns = line.split_whitespace();
    let (start, end) = columns.next()?.split_once('-')?;
    let permissions = columns.next()?;
    // maps pads its addresses with zeros, and map_files does not.
    let unpadded = |address| u64::from_str_radix(address, 16).ok();
    let link = format!("map_files/{:x}-{:x}", unpadded(start)?, unpadded(end)?);
    (permissions.ends_with('s') || columns.nth(3)?.starts_with("/dev/")).then_some(link)
}

/// The node that a link in /proc leads to, if it is one of `nodes`. Device numbers are compared, since a container may
/// know the node by any name.
fn node_behind<'a>(link: &Path, nodes: &'a [DeviceNode]) -> io::Result<Option<&'a DeviceNode>> {
    // Without DONT_SYNC, a file on a dead NFS server would hang the search.
    match rustix::fs::statx(CWD, link, AtFlags::STATX_DONT_SYNC, StatxFlags::TYPE) {
        Ok(file) if FileType::from_raw_mode(file.stx_mode.into()) == FileType::CharacterDevice => {
            Ok(nodes.iter().find(|node| (node.major, node.minor) == (file.stx_rdev_major, file.stx_rdev_minor)))
        }
        Ok(_) => Ok(None),
        // Lacking the right to follow the link leaves the question open. A file system's refusal does not: FUSE turns
        // root away, and has no device nodes.
        Err(Errno::PERM) => Err(Errno::PERM.into()),
        Err(Errno::ACCESS) => match fs::read_link(link) {
            Ok(target) if target.starts_with("/dev") => Err(Errno::ACCESS.into()),
            Err(error) if !has_gone(&error) => Err(error),
            _ => Ok(None),
        },
        Err(_) => Ok(None),
    }
}

fn command_and_start_time(pid: i32) -> io::Result<(String, u64)> {
    match procfs::process::Process::new(pid).and_then(|process| process.stat()) {
        Ok(stat) => Ok((printable(&stat.comm, 64), stat.starttime)),
        Err(procfs::ProcError::NotFound(_)) => Err(io::ErrorKind::NotFound.into()),
        Err(error) => Err(io::Error::other(error)),
    }
}

pub fn terminate(process: &Process, force: bool) -> io::Result<()> {
    let signal = || {
        let pid = Pid::from_raw(process.holder.pid).ok_or(io::ErrorKind::NotFound)?;
        // The handle is taken before the start time is compared, so the signal cannot reach a later process with the
        // same id.
        let handle = rustix::process::pidfd_open(pid, PidfdFlags::empty())?;
        if command_and_start_time(process.holder.pid)?.1 == process.started {
            rustix::process::pidfd_send_signal(handle, if force { Signal::KILL } else { Signal::TERM })?;
        }
        Ok(())
    };
    signal().or_else(|error| if has_gone(&error) { Ok(()) } else { Err(error) })
}
