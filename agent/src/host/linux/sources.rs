//! `/dev/kmsg` and the uevent socket, read without blocking.

use std::{
    fs::File,
    io::{self, Read},
    os::{fd::AsFd, unix::fs::OpenOptionsExt},
};

use nix::{
    errno::Errno,
    poll::{PollFd, PollFlags, PollTimeout, poll},
    sys::{
        epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags},
        eventfd::{EfdFlags, EventFd},
    },
};

use crate::host::{Reading, Source, Uevent, Wake};

/// A thread that calls `wake` whenever a descriptor gets new data, until this is dropped.
struct Notifier {
    stop: std::sync::Arc<EventFd>,
}

impl Notifier {
    const DATA: u64 = 0;
    const STOP: u64 = 1;

    fn attach(source: impl AsFd, wake: Wake) -> io::Result<Self> {
        let stop = std::sync::Arc::new(EventFd::from_flags(EfdFlags::EFD_CLOEXEC)?);
        let epoll = Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?;
        // Edge-triggered, since it is another thread that does the reading.
        epoll.add(source, EpollEvent::new(EpollFlags::EPOLLIN | EpollFlags::EPOLLET, Self::DATA))?;
        epoll.add(&*stop, EpollEvent::new(EpollFlags::EPOLLIN, Self::STOP))?;
        let kept_open = stop.clone();
        std::thread::Builder::new().name("bell".into()).spawn(move || {
            let _kept_open = kept_open;
            let mut events = [EpollEvent::empty()];
            loop {
                match epoll.wait(&mut events, PollTimeout::NONE) {
                    Ok(_) if events[0].data() == Self::DATA => wake(),
                    Err(Errno::EINTR) => {}
                    _ => return,
                }
            }
        })?;
        Ok(Self { stop })
    }
}

impl Drop for Notifier {
    fn drop(&mut self) {
        // The write can fail only by overflow, which means that the eventfd is already set.
        let _ = self.stop.write(1);
    }
}

pub struct KernelLog {
    file: File,
    _notifier: Option<Notifier>,
}

impl KernelLog {
    pub fn open(wake: Option<Wake>) -> io::Result<Self> {
        let file = File::options().read(true).custom_flags(nix::libc::O_NONBLOCK).open("/dev/kmsg")?;
        Ok(Self { _notifier: wake.map(|wake| Notifier::attach(&file, wake)).transpose()?, file })
    }
}

impl Source<Vec<u8>> for KernelLog {
    fn next(&mut self) -> io::Result<Reading<Vec<u8>>> {
        // One read returns one record, and no kernel's records are longer than this.
        let mut record = [0; 8192];
        loop {
            return match self.file.read(&mut record) {
                Ok(0) => Err(io::Error::other("/dev/kmsg is not the kernel's log device")),
                Ok(length) => Ok(Reading::Message(record[..length].to_vec())),
                Err(error) => match error.kind() {
                    io::ErrorKind::WouldBlock => Ok(Reading::Empty),
                    io::ErrorKind::BrokenPipe => Ok(Reading::Overrun),
                    io::ErrorKind::Interrupted => continue,
                    _ => Err(error),
                },
            };
        }
    }
}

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
