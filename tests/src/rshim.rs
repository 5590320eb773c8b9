//! Stands in for the rshim daemon and the card behind it, inside a guest. The files behave as in rshim 2.8's
//! `rshim_fuse.c`, `rshim.c` and `rshim_log.c`.

use std::{
    collections::BTreeSet,
    fs::{self, File},
    io::Write,
    sync::Mutex,
    thread,
    time::Duration,
};

use defib_common::bf_cfg::FIRST_BOOT_DONE;
use nix::errno::Errno;

use crate::cuse::{self, Device};

/// The card's log, the firmware on its flash, and what was last pushed to it. The stand-ins for its tools share them.
const LOG: &str = "/dev/shm/bluefield.log";
const FLASH: &str = "/var/lib/bluefield/flash";
pub const PUSHED: &str = "/var/lib/bluefield/pushed";
pub const NEW_FIRMWARE: &str = "32.43.1014";
const MISC_BYTES: usize = 4069;
/// The daemon takes only part of a write when the card's FIFO is full.
const FIFO_BYTES: usize = 3000;

/// The semaphore that the card and the daemon take before they touch the log.
static SEMAPHORE: Mutex<()> = Mutex::new(());

pub fn serve() {
    thread::spawn(|| cuse::serve("rshim0/boot", Boot::default()));
    cuse::serve("rshim0/misc", Misc::default());
}

fn log(line: &str) {
    let _held = SEMAPHORE.lock();
    writeln!(File::options().append(true).open(LOG).unwrap(), " INFO[MISC]: {line}").unwrap();
}

fn reset_card() {
    let _held = SEMAPHORE.lock();
    fs::write(LOG, " INFO[BL2]: start\n").unwrap();
}

fn run_installer() {
    for line in ["Found bf.cfg", "Ubuntu installation started", &format!("NIC firmware update done: {NEW_FIRMWARE}")] {
        log(line);
        thread::sleep(Duration::from_millis(300));
    }
    fs::write(FLASH, format!("{NEW_FIRMWARE}\n")).unwrap();
    log("Installation finished");
    log("Rebooting...");
    // The real installer waits for a few seconds. A busy guest may need longer, so this waits until its lines are read.
    while fs::metadata(LOG).unwrap().len() > 0 {
        thread::sleep(Duration::from_millis(100));
    }
    reset_card();
    for line in ["Linux up", "DPU is ready", FIRST_BOOT_DONE] {
        log(line);
    }
}

#[derive(Default)]
struct Boot {
    /// What has been written since the file was opened. Absent while it is closed.
    stream: Option<Vec<u8>>,
}

impl Device for Boot {
    fn open(&mut self) -> Result<(), Errno> {
        if self.stream.is_some() {
            return Err(Errno::EBUSY);
        }
        self.stream = Some(Vec::new());
        reset_card();
        Ok(())
    }

    fn read(&mut self, _: u64) -> Result<Vec<u8>, Errno> {
        Err(Errno::ENOSYS)
    }

    fn write(&mut self, bytes: &[u8]) -> Result<usize, Errno> {
        let taken = &bytes[..bytes.len().min(FIFO_BYTES)];
        self.stream.as_mut().ok_or(Errno::EBADF)?.extend(taken);
        Ok(taken.len())
    }

    /// The card gets the last bytes, padded to a word, only when the file is closed.
    fn release(&mut self) {
        let mut stream = self.stream.take().unwrap_or_default();
        stream.resize(stream.len().next_multiple_of(8), 0);
        fs::write(PUSHED, stream).unwrap();
        thread::spawn(run_installer);
    }
}

#[derive(Default)]
struct Misc {
    display_level: u8,
    clears_on_read: bool,
    /// Each open gets one read, and then the end of the file.
    answered: BTreeSet<u64>,
}

impl Device for Misc {
    fn open(&mut self) -> Result<(), Errno> {
        Ok(())
    }

    fn read(&mut self, handle: u64) -> Result<Vec<u8>, Errno> {
        if !self.answered.insert(handle) {
            return Ok(Vec::new());
        }
        let settings = [
            ("DISPLAY_LEVEL", &*format!("{} (0:basic, 1:advanced, 2:log)", self.display_level)),
            ("BF_MODE", "DPU mode"),
            ("BOOT_MODE", "1 (0:rshim, 1:emmc, 2:emmc-boot-swap)"),
            ("BOOT_TIMEOUT", "300 (seconds)"),
            ("USB_TIMEOUT", "40 (seconds)"),
            ("DROP_MODE", "0 (0:normal, 1:drop)"),
            ("SW_RESET", "0 (1: reset)"),
            ("DEV_NAME", "pcie-0000:0b:00.2"),
            ("DEV_INFO", "BlueField-3(Rev 1)"),
            ("OPN_STR", "N/A"),
            ("UP_TIME", "100(s)"),
            ("SECURE_NIC_MODE", "0 (0:no, 1:yes)"),
            ("FORCE_CMD", "0 (1: send Force command)"),
        ];
        let mut text: String = settings.iter().map(|(key, value)| format!("{key:16}{value}\n")).collect();
        if self.display_level == 2 {
            let _held = SEMAPHORE.lock();
            text +=
                &format!("{0}\n             Log Messages\n{0}\n{1}", "-".repeat(39), fs::read_to_string(LOG).unwrap());
            if self.clears_on_read {
                fs::write(LOG, "").unwrap();
            }
        }
        text.truncate(MISC_BYTES);
        Ok(text.into())
    }

    fn write(&mut self, bytes: &[u8]) -> Result<usize, Errno> {
        match String::from_utf8_lossy(bytes).split_whitespace().collect::<Vec<_>>()[..] {
            ["DISPLAY_LEVEL", level] => self.display_level = level.parse().map_err(|_| Errno::EINVAL)?,
            ["CLEAR_ON_READ", value] => self.clears_on_read = value != "0",
            _ => return Err(Errno::EINVAL),
        }
        Ok(bytes.len())
    }

    fn release(&mut self) {}
}
