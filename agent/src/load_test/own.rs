//! Runs defib's own test in a child process, and reads what the child prints.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{
    Verdict,
    supervisor::{Stop, Supervisor},
};
use crate::host::TestProgram;

/// How long the OpenCL runtime may take to start the card and compile the kernels.
const SETUP_LIMIT: Duration = Duration::from_secs(180);
/// No step of the load takes a working card more than a second or two.
const STALL_LIMIT: Duration = Duration::from_secs(60);
/// Tells the child's own lines from those of the libraries that it loads.
const PREFIX: &str = "defib-load-test ";

/// One line of the child's output.
#[derive(Serialize, Deserialize)]
pub enum Message {
    /// The percentage that is done. The first such line says that the load begins.
    Progress(u8),
    Done(Verdict),
}

impl Message {
    pub fn to_line(&self) -> String {
        format!("{PREFIX}{}\n", serde_json::json!(self))
    }

    fn parse(line: &str) -> Option<Self> {
        serde_json::from_str(line.split_once(PREFIX)?.1).ok()
    }
}

pub(super) fn time_limit(seconds: u32) -> Duration {
    SETUP_LIMIT + Duration::from_secs(seconds.into()) + STALL_LIMIT * 2
}

/// A card that stops answering under load has failed. A child that hangs before the load, or that crashes, says
/// nothing of the card: the runtime is the likelier cause, and a fault of the card's would show in the kernel's log.
pub(super) fn run(supervisor: &mut Supervisor<'_, '_>, seconds: u32) -> Result<Verdict, Stop> {
    let host = supervisor.host;
    let card = supervisor.card;
    let mut child = supervisor.start(TestProgram::Own { device: card.address, vendor: card.ids.vendor_id, seconds })?;
    let mut last_heard = host.elapsed();
    let deadline = last_heard + time_limit(seconds);
    let mut percent = None;
    let mut unread = String::new();
    let mut last_other_line = String::new();
    loop {
        let (output, ending) = child.poll().map_err(|error| Stop::Unable(error.to_string()))?;
        unread.push_str(&output);
        let whole_lines = unread.rfind('\n').map_or(0, |end| end + 1);
        for line in unread.drain(..whole_lines).as_str().lines() {
            match Message::parse(line) {
                Some(Message::Done(verdict)) => return Ok(verdict),
                Some(Message::Progress(done)) => {
                    supervisor.has_loaded_card = true;
                    percent = Some(done);
                    last_heard = host.elapsed();
                }
                None => last_other_line = format!(": {line}"),
            }
        }
        let silence = host.elapsed() - last_heard;
        match (ending, percent) {
            (Some(exit), _) => return Err(Stop::Unable(format!("the test's process {exit}{last_other_line}"))),
            (None, Some(_)) if silence > STALL_LIMIT => {
                return Ok(Verdict::Failed(format!(
                    "it stopped answering under load, for {} s",
                    STALL_LIMIT.as_secs()
                )));
            }
            (None, None) if silence > SETUP_LIMIT => {
                return Err(Stop::Unable(format!("OpenCL did not start within {} s", SETUP_LIMIT.as_secs())));
            }
            _ if host.elapsed() > deadline => {
                return Err(Stop::Unable("the test was still running at its deadline".into()));
            }
            _ => supervisor.pause(&*child, percent.unwrap_or(0))?,
        }
    }
}
