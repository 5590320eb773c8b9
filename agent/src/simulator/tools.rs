//! The simulated host's programs, and its one job.

use std::io;

use nix::errno::Errno;
use serde::{Deserialize, Serialize};

use super::machine::Machine;
use crate::host::{Exit, Job, JobState, rshim::Install};

/// Which programs are installed, how they misbehave, and what they have done so far.
#[derive(Serialize, Deserialize)]
#[serde(default)]
pub struct Tools {
    /// The release of xpu-smi, if it is installed.
    pub xpu_smi: Option<String>,
    pub has_nvidia_smi: bool,
    /// nvidia-smi is of release 550, which has no recovery action.
    pub has_nvidia_550: bool,
    /// Every run of nvidia-smi is stuck in the driver.
    pub nvidia_smi_hangs: bool,
    pub has_systemd: bool,
    /// dcgmi and rvs are installed.
    pub has_suites: bool,
    pub opencl: super::load::OpenCl,
    pub quirk: Option<Quirk>,
    /// What every program prints, in place of its own answer. The fuzzer sets it.
    #[serde(skip)]
    pub forced_output: Option<String>,
    /// The next job keeps running until `finish_job` is called.
    pub hangs: bool,
    pub job: Option<StartedJob>,
    pub reboots_asked: u32,
    pub boots: u32,
}

impl Default for Tools {
    fn default() -> Self {
        Self {
            xpu_smi: Some("2.1.0".into()),
            has_nvidia_smi: false,
            has_nvidia_550: false,
            nvidia_smi_hangs: false,
            has_systemd: true,
            has_suites: true,
            opencl: Default::default(),
            quirk: None,
            forced_output: None,
            hangs: false,
            job: None,
            reboots_asked: 0,
            boots: 0,
        }
    }
}

/// Ways to make a tool lie although it was asked properly, as a wrapper script or another release might.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Quirk {
    /// xpu-smi answers as if it had been given `-j`.
    AnswersInJson,
    /// The tool asks for confirmation in spite of `-y`, and then gives up.
    IgnoresYes,
    /// `xpu-smi amc` prints its help, and nvidia-smi only "All done". Neither resets anything.
    DropsOperation,
    /// The flash finds no AMC, though discovery does.
    MissesAmc,
    /// The tool reports success and does nothing.
    Pretends,
    /// The tool resets another card than the one named, as xpu-smi 2.0.0 does, and its release does not give that away.
    ResetsWrongCard,
    /// nvidia-smi resets only the first GPU that it is given.
    SkipsPeers,
}

/// The host's last job, which is still running while it has no exit code.
#[derive(Serialize, Deserialize)]
pub struct StartedJob {
    name: String,
    pub command_line: Vec<String>,
    code: Option<i32>,
    output: String,
    install: Option<Install>,
}

impl StartedJob {
    pub fn report(&self) -> Job {
        let state = if self.code.is_some() { JobState::Ended } else { JobState::Running };
        Job { name: self.name.clone(), state, exit: Exit::new(self.code, self.output.as_bytes()) }
    }
}

/// An exit code, and what was printed.
pub type ToolOutput = (i32, String);

/// The word after `flag`.
pub fn flag_value<'a>(arguments: &[&'a str], flag: &str) -> Option<&'a str> {
    arguments.iter().copied().skip_while(|word| *word != flag).nth(1)
}

impl Machine {
    pub fn check_tool(&self, program: &str) -> io::Result<()> {
        if matches!(program, "cat" | "mstflint" | "mstfwreset" | "ip" | "ipmitool")
            || (program == "systemctl" && self.tools.has_systemd)
            || (matches!(program, "dcgmi" | "rvs") && self.tools.has_suites)
            || (program == "xpu-smi" && self.tools.xpu_smi.is_some())
            || (program == "nvidia-smi" && self.tools.has_nvidia_smi && !self.awaits_driver())
        {
            return Ok(());
        }
        Err(io::Error::new(io::ErrorKind::NotFound, format!("{program} is not on PATH or under a --tool-root")))
    }

    pub fn has_quirk(&self, quirk: Quirk) -> bool {
        self.tools.quirk == Some(quirk)
    }

    pub fn run(&mut self, program: &str, arguments: &[&str]) -> io::Result<Exit> {
        self.check_tool(program)?;
        if let Some(output) = &self.tools.forced_output {
            return Ok(Exit::new(Some(0), output.as_bytes()));
        }
        let (code, output) = match (program, arguments) {
            ("systemctl", [verb, "--", unit]) => return Ok(self.systemctl(verb, unit)),
            ("systemctl", ["reboot"]) => {
                self.tools.reboots_asked += 1;
                self.is_going_down = !self.has_quirk(Quirk::Pretends);
                (0, String::new())
            }
            ("cat", [path]) => self.read_recovery_file(path)?,
            ("xpu-smi", ["diag", ..]) => self.xpu_smi_diag(arguments),
            ("dcgmi", _) => self.dcgmi(arguments),
            ("rvs", _) => self.rvs(arguments),
            ("xpu-smi", _) => self.xpu_smi(arguments),
            ("ipmitool", _) => self.ipmitool(arguments),
            ("nvidia-smi", _) if self.tools.nvidia_smi_hangs => {
                return Err(io::Error::new(io::ErrorKind::TimedOut, "was still running at its deadline"));
            }
            ("nvidia-smi", _) => self.nvidia_smi(arguments),
            ("mstflint", _) => self.mstflint(arguments),
            ("mstfwreset", _) => self.mstfwreset(arguments),
            ("ip", _) => self.ip(arguments),
            _ => return Err(Errno::EINVAL.into()),
        };
        Ok(Exit::new(Some(code), output.as_bytes()))
    }

    pub fn start_job(&mut self, name: &str, command_line: Vec<String>, install: Option<Install>) -> Result<(), Errno> {
        if self.tools.job.as_ref().is_some_and(|job| job.code.is_none()) {
            return Err(Errno::EBUSY);
        }
        let output = "[====>     ] 40 %\r".into();
        self.tools.job = Some(StartedJob { name: name.into(), command_line, code: None, output, install });
        if !self.tools.hangs {
            self.finish_job();
        }
        Ok(())
    }

    /// Ends the running job. Only now does its command run and take effect.
    pub fn finish_job(&mut self) {
        self.tools.hangs = false;
        let Some(mut job) = self.tools.job.take_if(|job| job.code.is_none()) else { return };
        let words: Vec<_> = job.command_line.iter().map(String::as_str).collect();
        let exit = match job.install.take().map(|install| self.run_install(&install)) {
            Some((code, output)) => Some(Exit::new(Some(code), output.as_bytes())),
            None => words.split_first().and_then(|(program, arguments)| self.run(program, arguments).ok()),
        };
        match exit {
            Some(exit) => {
                job.code = exit.code;
                job.output = exit.output;
            }
            // The code that a shell gives for a program that it cannot find.
            None => {
                job.code = Some(127);
                job.output = String::new();
            }
        }
        self.tools.job = Some(job);
    }
}
