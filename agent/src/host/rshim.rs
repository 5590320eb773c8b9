//! One install of a BlueField through its rshim device: the push, then the card's log until it shows how that ended.
//!
//! The install runs as the host's job, since the card empties its log whenever it resets and no line may be missed.

use std::{
    fs::File,
    io::{self, Read, Write},
    path::PathBuf,
    time::Duration,
};

use defib_common::{PciAddress, bf_cfg::FIRST_BOOT_DONE, text::printable};
use serde::{Deserialize, Serialize};

/// The job's last line of output, if all went well.
pub const CLEAN_FINISH: &str = "the install finished cleanly";
/// How often the log is read. The installer leaves its last line there for a few seconds before it resets the card.
const LOG_POLL: Duration = Duration::from_millis(250);
const FINISHED: &str = "installation finished";
const FATAL: [&str; 5] = ["critical error", "installation failed", "panic(", "exception(", "assert["];

/// What to install on which card. This type has no `Debug`, since `config` may hold a token.
#[derive(Clone, Serialize, Deserialize)]
pub struct Install {
    /// The rshim device, such as `rshim0`.
    pub device: String,
    pub card: PciAddress,
    pub image: PathBuf,
    pub config: String,
    /// A token that is masked wherever the card's log repeats it.
    pub secret: Option<String>,
    pub timeout_seconds: u32,
}

/// The files of one rshim device, and a clock.
pub trait Port {
    fn read_misc(&mut self) -> io::Result<String>;
    fn write_misc(&mut self, setting: &str) -> io::Result<()>;
    /// Opens the `boot` file. Opening it resets the card, even if nothing is written.
    fn open_boot(&mut self) -> io::Result<Box<dyn Write + '_>>;
    /// Sleeps, and returns the time since the job began.
    fn sleep(&mut self, time: Duration) -> Duration;
}

/// The text of a `misc` file.
pub struct Misc<'a>(pub &'a str);

impl<'a> Misc<'a> {
    pub fn value(&self, key: &str) -> Option<&'a str> {
        self.0.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix(' ')).map(str::trim)
    }

    /// Whether this rshim device is the card's. Its `DEV_NAME` has the address of the card's management function.
    pub fn belongs_to(&self, card: PciAddress) -> bool {
        let function = self
            .value("DEV_NAME")
            .and_then(|name| name.split(' ').next()?.strip_prefix("pcie-")?.parse::<PciAddress>().ok());
        function.is_some_and(|function| function.device() == card.device())
    }

    pub fn log(&self) -> Vec<&'a str> {
        let lines = self.0.lines().skip_while(|line| !line.contains("Log Messages")).skip(1).map(str::trim);
        lines.filter(|line| !line.chars().all(|character| character == '-')).collect()
    }
}

/// What a clean install has said of the steps that must follow.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Findings {
    pub nic_firmware: Option<String>,
    pub needs_power_cycle: bool,
}

impl Findings {
    pub fn in_output(output: &str) -> Self {
        let version =
            output.lines().find_map(|line| line.split_once("NIC firmware update done:")?.1.split_whitespace().next());
        Self { nic_firmware: version.map(String::from), needs_power_cycle: output.contains("power cycle is required") }
    }
}

/// Reads an install's log, line by line, for its outcome.
#[derive(Default)]
struct LogChecker {
    error: Option<String>,
    has_finished: bool,
}

impl LogChecker {
    /// Returns the install's outcome once the log shows it. An error that is not fatal is held back until the installer
    /// has ended, so that nothing resets a card that is being written.
    fn on_line(&mut self, line: &str) -> Option<Result<(), String>> {
        let lower = line.to_lowercase();
        let text = lower.split_once("]:").map_or(&*lower, |(_, text)| text.trim_start());
        let is_fatal = FATAL.iter().any(|phrase| lower.contains(phrase));
        if is_fatal || lower.starts_with("err[") || text.starts_with("err") || lower.contains("invalid bf.cfg") {
            self.error.get_or_insert(format!("the card says: {line}"));
        }
        self.has_finished |= lower.contains(FINISHED);
        let has_booted = ["linux up", "dpu is ready", FIRST_BOOT_DONE].iter().any(|phrase| lower.contains(phrase));
        match &self.error {
            Some(error) if is_fatal || self.has_finished || has_booted => Some(Err(error.clone())),
            None if has_booted && !self.has_finished => {
                Some(Err("the card has booted without finishing an install".into()))
            }
            None if lower.contains(FIRST_BOOT_DONE) => Some(Ok(())),
            _ => None,
        }
    }
}

/// Runs the install, and returns the job's exit code.
pub fn run(port: &mut dyn Port, install: &Install, print: &mut dyn FnMut(&str)) -> i32 {
    let mut print = |line: &str| {
        print(&printable(&install.secret.as_ref().map_or(line.into(), |secret| line.replace(secret, "(token)")), 300))
    };
    let result = prepare(port, install)
        .and_then(|()| push(port, install, &mut print))
        .and_then(|()| follow_log(port, install, &mut print));
    // This is only so that a person can read the log twice, so a failure does not matter.
    let _ = port.write_misc("CLEAR_ON_READ 0");
    print(result.as_ref().map_or_else(String::as_str, |()| CLEAN_FINISH));
    if result.is_ok() { 0 } else { 1 }
}

/// Empties the log, so that no line of an earlier install can pass for this one's.
fn prepare(port: &mut dyn Port, install: &Install) -> Result<(), String> {
    let unusable = |error| format!("/dev/{}/misc cannot be used: {error}", install.device);
    if !Misc(&port.read_misc().map_err(unusable)?).belongs_to(install.card) {
        return Err(format!("{} is no longer the device of {}", install.device, install.card));
    }
    for setting in ["DISPLAY_LEVEL 2", "CLEAR_ON_READ 1"] {
        port.write_misc(setting).map_err(unusable)?;
    }
    let first = port.read_misc().map_err(unusable)?;
    let second = port.read_misc().map_err(unusable)?;
    let stale = Misc(&first).log();
    if !stale.is_empty() && Misc(&second).log().starts_with(&stale) {
        return Err("the card's log cannot be emptied; install a newer rshim".into());
    }
    Ok(())
}

/// Writes the image and then its config to the card's `boot` file.
fn push(port: &mut dyn Port, install: &Install, print: &mut dyn FnMut(&str)) -> Result<(), String> {
    let unreadable = |error| format!("cannot read {}: {error}", install.image.display());
    let image = File::open(&install.image).map_err(unreadable)?;
    let size = image.metadata().map_err(unreadable)?.len() + install.config.len() as u64;
    let mut stream = image.chain(install.config.as_bytes());
    let mut boot = port.open_boot().map_err(|error| {
        let meaning = match error.raw_os_error().map(nix::errno::Errno::from_raw) {
            Some(nix::errno::Errno::EBUSY) => "another push is under way",
            Some(nix::errno::Errno::EPERM) => "the card is locked",
            Some(nix::errno::Errno::EINVAL) => "rshim is in drop mode",
            _ => "the card is gone",
        };
        format!("/dev/{}/boot cannot be opened, since {meaning}: {error}", install.device)
    })?;
    let tenth = size.div_ceil(10);
    let mut pushed = 0;
    while pushed < size {
        match io::copy(&mut stream.by_ref().take(tenth), &mut boot) {
            Ok(0) => return Err(format!("{} has become shorter", install.image.display())),
            Ok(bytes) => pushed += bytes,
            Err(error) => return Err(format!("the push broke off after byte {pushed}: {error}")),
        }
        print(&format!("pushed {}%", pushed * 100 / size));
    }
    Ok(())
}

fn follow_log(port: &mut dyn Port, install: &Install, print: &mut dyn FnMut(&str)) -> Result<(), String> {
    let mut checker = LogChecker::default();
    let mut last_line = "nothing".to_owned();
    while port.sleep(LOG_POLL) < Duration::from_secs(install.timeout_seconds.into()) {
        // The `misc` file cannot be read while the card resets.
        let text = port.read_misc().unwrap_or_default();
        for line in Misc(&text).log() {
            print(line);
            line.clone_into(&mut last_line);
            if let Some(verdict) = checker.on_line(line) {
                return verdict;
            }
        }
    }
    let stage = if checker.has_finished { "the new system's first boot" } else { "the install" };
    Err(checker.error.unwrap_or(format!(
        "{stage} did not end within {} s; the card last said: {last_line}",
        install.timeout_seconds
    )))
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, sample::select, test_runner::RngSeed};

    use super::*;

    const GOOD: [&str; 3] =
        ["INFO[MISC]: Found bf.cfg", "INFO[MISC]: Installation finished", "INFO[MISC]: defib: first boot done"];
    const BAD: [&str; 7] = [
        "ERR[MISC]: NIC firmware update failed",
        "INFO[MISC]: ERR Failed to copy the image",
        "INFO[MISC]: Invalid bf.cfg",
        "INFO[MISC]: CRITICAL ERROR",
        "PANIC(BL2): PC = 0x40",
        "Exception(UEFI): syndrome = 0x1",
        "ASSERT[BL31]: PC = 0x8",
    ];

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..ProptestConfig::default() })]
        #[test]
        fn only_a_finish_then_a_first_boot_with_no_complaint_is_a_success(
            lines in prop::collection::vec(select([&GOOD[..], &GOOD, &GOOD, &BAD, &["INFO[MISC]: Rebooting..."]].concat()), 0..8),
        ) {
            let mut checker = LogChecker::default();
            let is_success = lines.iter().find_map(|line| checker.on_line(line)) == Some(Ok(()));
            let before = lines.iter().position(|line| *line == GOOD[2]).map(|end| &lines[..end]);
            prop_assert_eq!(is_success, before.is_some_and(|lines| lines.contains(&GOOD[1]) && !lines.iter().any(|line| BAD.contains(line))));
        }
    }
}
