//! Reads files that a driver fills in under its own lock, which a hung GPU can keep for ever.

use std::{
    collections::BTreeSet,
    fs, io,
    sync::{Arc, Mutex, PoisonError, mpsc},
    time::Duration,
};

pub const FOLDER: &str = "/proc/driver/";
/// A free lock is taken in microseconds, and every caller can do without the answer.
const READ_LIMIT: Duration = Duration::from_millis(250);

#[derive(Default)]
pub struct DriverFiles {
    /// Files whose read is past its limit and has still not returned. They get no second thread.
    stuck: Arc<Mutex<BTreeSet<String>>>,
}

impl DriverFiles {
    pub fn read(&self, path: &str) -> io::Result<Vec<u8>> {
        let timed_out = || io::Error::new(io::ErrorKind::TimedOut, format!("the driver does not answer for {path}"));
        let lock = || self.stuck.lock().unwrap_or_else(PoisonError::into_inner);
        if lock().contains(path) {
            return Err(timed_out());
        }
        let (sender, answer) = mpsc::channel();
        let stuck = self.stuck.clone();
        let name = path.to_owned();
        std::thread::Builder::new().name("driver-file".into()).spawn(move || {
            drop(sender.send(fs::read(&name)));
            stuck.lock().unwrap_or_else(PoisonError::into_inner).remove(&name);
        })?;
        answer.recv_timeout(READ_LIMIT).unwrap_or_else(|_| {
            // The channel is checked again under the lock, or a read that ends just now would stay marked as stuck for
            // good.
            let mut stuck = lock();
            answer.try_recv().unwrap_or_else(|_| {
                stuck.insert(path.to_owned());
                Err(timed_out())
            })
        })
    }
}

#[cfg(test)]
mod tests {
    use rustix::fs::{CWD, FileType, Mode};

    use super::*;

    #[test]
    fn a_read_that_hangs_is_given_up_and_the_file_is_tried_again_once_it_has_returned() {
        let (folder, files) = (tempfile::tempdir().unwrap(), DriverFiles::default());
        let path = folder.path().join("information").to_str().unwrap().to_owned();
        rustix::fs::mknodat(CWD, &path, FileType::Fifo, Mode::RWXU, 0).unwrap();
        assert_eq!(files.read(&path).unwrap_err().kind(), io::ErrorKind::TimedOut);
        assert!(files.stuck.lock().unwrap().contains(&path));
        fs::write(&path, "late").unwrap();
        fs::remove_file(&path).and_then(|()| fs::write(&path, "Device Minor: 3")).unwrap();
        assert_eq!(std::iter::repeat_with(|| files.read(&path)).find_map(Result::ok).unwrap(), b"Device Minor: 3");
    }
}
