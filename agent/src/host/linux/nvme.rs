//! Reads an NVMe controller's SMART log, which sysfs does not have.
#![allow(unsafe_code, reason = "an ioctl has no safe wrapper")]

use std::{fs::File, io, os::fd::AsRawFd};

const GET_LOG_PAGE: u8 = 0x02;
const SMART_LOG: u32 = 0x02;
/// Retain Asynchronous Event: without it, the read would clear an event that another monitor waits for.
const RETAIN_EVENT: u32 = 1 << 15;
const LOG_BYTES: u32 = 512;

/// `struct nvme_passthru_cmd`, from linux/nvme_ioctl.h.
#[repr(C)]
#[derive(Default)]
pub struct AdminCommand {
    opcode: u8,
    flags: u8,
    reserved: u16,
    namespace: u32,
    words_2_and_3: [u32; 2],
    metadata: u64,
    data: u64,
    metadata_length: u32,
    data_length: u32,
    words_10_to_15: [u32; 6],
    timeout_ms: u32,
    result: u32,
}

nix::ioctl_readwrite!(admin_command, b'N', 0x41, AdminCommand);

pub fn critical_warning(controller: &File) -> io::Result<u8> {
    let mut log = [0u8; LOG_BYTES as usize];
    let mut command = AdminCommand {
        opcode: GET_LOG_PAGE,
        namespace: u32::MAX,
        data: log.as_mut_ptr() as u64,
        data_length: LOG_BYTES,
        words_10_to_15: [SMART_LOG | RETAIN_EVENT | (LOG_BYTES / 4 - 1) << 16, 0, 0, 0, 0, 0],
        ..AdminCommand::default()
    };
    // SAFETY: the file is an open NVMe controller, and `AdminCommand` has the kernel's layout. The kernel writes at most
    // `data_length` bytes through `data`, which points to that many, and `log` outlives the call.
    let status = unsafe { admin_command(controller.as_raw_fd(), &mut command) }?;
    if status == 0 { Ok(log[0]) } else { Err(io::Error::other(format!("the disk answers with status {status:#x}"))) }
}
