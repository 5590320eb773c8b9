//! The uevent socket, read without blocking.

use std::{io, os::fd::AsFd};

use nix::{
    errno::Errno,
    poll::{PollFd, PollFlags, PollTimeout, poll},
};

use super::notifier::Notifier;
use crate::host::{Reading, Source, Uevent, Wake};

pub struct Uevents {
    socket: udev::MonitorSocket,
    _notifier: Option<Notifier>,
}

impl Uevents {
    pub fn open(wake: Option<Wake>) -> io::Result<Self> {
        // Straight from the kernel: udevd's copies come later, and never reach a container.
        let socket = udev::MonitorBuilder::new_kernel()?.match_subsystem("pci")?.match_subsystem("drm")?.listen()?;
        Ok(Self { _notifier: wake.map(|wake| Notifier::attach(&socket, wake)).transpose()?, socket })
    }
}

impl Source<Uevent> for Uevents {
    fn next(&mut self) -> io::Result<Reading<Uevent>> {
        // libudev also answers "nothing" for a message that it filtered out or distrusts, so ask the socket.
        while poll(&mut [PollFd::new(self.socket.as_fd(), PollFlags::POLLIN)], PollTimeout::ZERO)? > 0 {
            Errno::clear();
            let Some(event) = self.socket.iter().next() else {
                match Errno::last() {
                    Errno::ENOBUFS => return Ok(Reading::Overrun),
                    error @ (Errno::EBADF | Errno::ENOTSOCK | Errno::ENOMEM) => return Err(error.into()),
                    _ => continue,
                }
            };
            let text = |value: &std::ffi::OsStr| value.to_string_lossy().into_owned();
            let properties = event.properties().map(|property| (text(property.name()), text(property.value())));
            return Ok(Reading::Message(properties.collect()));
        }
        Ok(Reading::Empty)
    }
}
