//! Runs the suite of a card's vendor, and reads each of its results. No suite's exit code tells a faulty card from a
//! faulty set-up, or a pass from a run that skipped everything.

pub(crate) mod dcgm;
pub(crate) mod rvs;
pub(crate) mod xpu_smi;

use std::time::Duration;

use defib_common::{PciAddress, text::listed};
use serde_json::Value;

use super::{
    Verdict,
    supervisor::{Stop, Supervisor},
};
use crate::host::{Exit, Host, TestProgram};

/// The time allowed for a question that runs no test.
pub(super) const ANSWER_LIMIT: Duration = Duration::from_secs(60);
/// The most output that is read. What follows it is left out.
const MAX_OUTPUT: usize = 8 << 20;

pub(crate) trait Suite {
    fn program(&self) -> &'static str;
    /// The arguments that test this card and no other, at a level from 1 to 3.
    fn arguments(&self, host: &dyn Host, card: PciAddress, level: u8) -> Result<Vec<String>, String>;
    fn read(&self, output: &str, level: u8) -> Result<Results, String>;
}

/// A suite's results, as the names of its tests.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct Results {
    pub passed: Vec<String>,
    /// The failures that are the card's, with their messages.
    pub failed: Vec<String>,
    /// The failures that lie in the host's software or the suite's settings, with their messages.
    pub errors: Vec<String>,
    /// The tests that were skipped, or that ended with a warning.
    pub inconclusive: Vec<String>,
}

impl Results {
    pub fn verdict(self, program: &str) -> Verdict {
        let inconclusive = if self.inconclusive.is_empty() {
            String::new()
        } else {
            format!("; skipped or with warnings: {}", listed(&self.inconclusive))
        };
        if !self.failed.is_empty() {
            Verdict::Failed(format!("{program}: {}", self.failed.join("; ")))
        } else if !self.errors.is_empty() {
            Verdict::CouldNotTest(format!("{program} blames its set-up: {}", self.errors.join("; ")))
        } else if self.passed.is_empty() {
            Verdict::CouldNotTest(format!("{program} passed no test of the card{inconclusive}"))
        } else {
            Verdict::Passed(format!("{program}: {}{inconclusive}", listed(&self.passed)), None)
        }
    }
}

pub(super) fn time_limit(level: u8) -> Duration {
    Duration::from_mins(if level < 3 { 30 } else { 180 })
}

pub(super) fn run(supervisor: &mut Supervisor<'_, '_>, level: u8) -> Result<Verdict, Stop> {
    let host = supervisor.host;
    let suite: &dyn Suite = match supervisor.card.ids.vendor_id.0 {
        0x10de => &dcgm::Dcgm,
        0x1002 => &rvs::Rvs,
        0x8086 => &xpu_smi::XpuSmi,
        _ => return Err(Stop::Unable("defib knows no suite of this card's vendor".into())),
    };
    let program = suite.program();
    let arguments = suite.arguments(host, supervisor.card.address, level).map_err(Stop::Unable)?;
    let mut child = supervisor.start(TestProgram::Tool { program, arguments: &arguments })?;
    supervisor.has_loaded_card = true;
    let deadline = host.elapsed() + time_limit(level);
    let mut output = String::new();
    loop {
        let (printed, ending) = child.poll().map_err(|error| Stop::Unable(error.to_string()))?;
        if output.len() < MAX_OUTPUT {
            output.push_str(&printed);
        }
        if let Some(Exit { code, .. }) = ending {
            let unreadable = |why| Stop::Unable(format!("{program} {why}, and {}", Exit::new(code, output.as_bytes())));
            return Ok(suite.read(&output, level).map_err(unreadable)?.verdict(program));
        }
        if host.elapsed() > deadline {
            return Err(Stop::Unable(format!("{program} was still running at its deadline")));
        }
        supervisor.pause(&*child, 0)?;
    }
}

fn ask(host: &dyn Host, program: &str, arguments: &[&str]) -> Result<Exit, String> {
    host.check_tool(program, None).map_err(|error| error.to_string())?;
    host.ask_tool(program, arguments, ANSWER_LIMIT).map_err(|error| format!("{program} {error}"))
}

/// The first JSON object in `output`, which a tool's libraries share for their warnings.
fn first_json(output: &str) -> Result<Value, String> {
    let line_starts = output
        .match_indices('{')
        .map(|(start, _)| start)
        .filter(|&start| start == 0 || output[..start].ends_with('\n'));
    let parse = |start| serde_json::Deserializer::from_str(&output[start..]).into_iter::<Value>().next()?.ok();
    line_starts.take(16).find_map(parse).ok_or_else(|| "printed no whole JSON".into())
}

fn items(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}
