//! Serves a character device from user space, by the kernel's CUSE protocol.

use std::{
    fs::File,
    io::{Read, Write},
};

use nix::errno::Errno;

// The opcodes and sizes of linux/fuse.h.
const OPEN: u32 = 14;
const READ: u32 = 15;
const WRITE: u32 = 16;
const RELEASE: u32 = 18;
const INTERRUPT: u32 = 36;
const INIT: u32 = 4096;
const HEADER_BYTES: usize = 40;
const WRITE_IN_BYTES: usize = 40;
const LONGEST_TRANSFER: u32 = 128 << 10;

/// `handle` differs for each open.
pub trait Device {
    fn open(&mut self) -> Result<(), Errno>;
    fn read(&mut self, handle: u64) -> Result<Vec<u8>, Errno>;
    /// Returns how many bytes were taken.
    fn write(&mut self, bytes: &[u8]) -> Result<usize, Errno>;
    fn release(&mut self);
}

/// Serves `/dev/NAME` for ever.
pub fn serve(name: &str, mut device: impl Device) {
    let mut kernel = File::options().read(true).write(true).open("/dev/cuse").unwrap();
    let mut buffer = vec![0; 2 * LONGEST_TRANSFER as usize];
    loop {
        let length = kernel.read(&mut buffer).unwrap();
        let (header, body) = buffer[..length].split_at(HEADER_BYTES);
        let word = |bytes: &[u8], at: usize| u32::from_ne_bytes(bytes[at..at + 4].try_into().unwrap());
        let request = &header[8..16];
        let answer = match word(header, 4) {
            INIT => {
                let words = [[7, 31, 0, 0, LONGEST_TRANSFER, LONGEST_TRANSFER], [0; 6], [0; 6]];
                let fields = words.as_flattened().iter().flat_map(|word| word.to_ne_bytes());
                Ok(fields.chain(format!("DEVNAME={name}\0").bytes()).collect())
            }
            OPEN => device.open().map(|()| [request, &[0; 8]].concat()),
            READ => device.read(u64::from_ne_bytes(body[..8].try_into().unwrap())).map(|mut text| {
                text.truncate(word(body, 16) as usize);
                text
            }),
            WRITE => device.write(&body[WRITE_IN_BYTES..]).map(|taken| [(taken as u32).to_ne_bytes(), [0; 4]].concat()),
            RELEASE => {
                device.release();
                Ok(Vec::new())
            }
            INTERRUPT => continue,
            _ => Err(Errno::ENOSYS),
        };
        let (error, body) = answer.map_or_else(|errno| (-(errno as i32), Vec::new()), |body| (0, body));
        let reply = [&(16 + body.len() as u32).to_ne_bytes()[..], &error.to_ne_bytes(), request, &body].concat();
        // The kernel has no use for the answer to a process that has been killed.
        drop(kernel.write(&reply));
    }
}
