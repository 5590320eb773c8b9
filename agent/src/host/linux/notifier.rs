//! Waits for the kernel's messages on a thread of its own.

use std::{io, os::fd::AsFd, sync::Arc};

use nix::{
    errno::Errno,
    poll::PollTimeout,
    sys::{
        epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags},
        eventfd::{EfdFlags, EventFd},
    },
};

use crate::host::Wake;

/// The thread's nice value. The kernel drops what is not read in time, so the reader must outrank both the agent's
/// other work and whatever makes the kernel flood its log.
const NICE: i32 = -20;

/// A thread that calls `wake` whenever a descriptor gets new data, until this is dropped.
pub struct Notifier {
    stop: Arc<EventFd>,
}

impl Notifier {
    const DATA: u64 = 0;
    const STOP: u64 = 1;

    pub fn attach(source: impl AsFd, wake: Wake) -> io::Result<Self> {
        let stop = Arc::new(EventFd::from_flags(EfdFlags::EFD_CLOEXEC)?);
        let epoll = Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?;
        // Edge-triggered, since it is another thread that does the reading.
        epoll.add(source, EpollEvent::new(EpollFlags::EPOLLIN | EpollFlags::EPOLLET, Self::DATA))?;
        epoll.add(&*stop, EpollEvent::new(EpollFlags::EPOLLIN, Self::STOP))?;
        let kept_open = stop.clone();
        std::thread::Builder::new().name("bell".into()).spawn(move || {
            let _kept_open = kept_open;
            // On Linux this applies to the calling thread alone.
            if let Err(error) = rustix::process::setpriority_process(None, NICE) {
                tracing::debug!("the kernel's messages are read at normal priority: {error}");
            }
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
