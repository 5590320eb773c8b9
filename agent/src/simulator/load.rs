//! The simulated cards under a load test. The child process is played here, and prints what the real one would.

use std::{io, path::PathBuf, time::Duration};

use defib_common::{
    PciAddress,
    resources::{Injection, TestFigures},
};
use serde::{Deserialize, Serialize};

use super::{Simulator, amdgpu, nvidia};
use crate::{
    host::{Exit, Host, Linux, RunningProgram, TestProgram},
    load_test::{Verdict, own::Message},
};

/// A simulated test takes this many times less than it is asked to, so that a rehearsal is quick.
const SPEED_UP: u32 = 25;

/// What no check at rest can see, and no reset cures.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum LoadFault {
    WrongAnswers,
    Slow,
    Hangs,
    Faults,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum OpenCl {
    #[default]
    Simulated,
    Missing,
    /// The real child process runs, with these tool roots. The tests give a runtime on the processor a card's address.
    Real(Vec<PathBuf>),
}

pub fn start(simulator: &Simulator, program: TestProgram<'_>) -> io::Result<Box<dyn RunningProgram>> {
    let opencl = simulator.machine().tools.opencl.clone();
    let (name, exit) = match (program, opencl) {
        (TestProgram::Own { .. }, OpenCl::Real(roots)) => return Linux::new(roots).start_test(program),
        (TestProgram::Own { device, seconds, .. }, OpenCl::Simulated) => {
            let length = Duration::from_secs(seconds.into()) / SPEED_UP;
            return Ok(Box::new(Load {
                simulator: simulator.clone(),
                card: device,
                started: simulator.elapsed(),
                length,
            }));
        }
        (TestProgram::Own { .. }, OpenCl::Missing) => {
            let verdict = Verdict::CouldNotTest("libOpenCL.so.1 cannot be loaded".into());
            ("load-test", Exit::new(Some(0), Message::Done(verdict).to_line().as_bytes()))
        }
        (TestProgram::Tool { program, arguments }, _) => {
            (program, simulator.machine().run(program, &arguments.iter().map(String::as_str).collect::<Vec<_>>())?)
        }
    };
    Ok(Box::new(Ended { name: name.into(), exit }))
}

/// A program that ends as soon as it has started.
struct Ended {
    name: String,
    exit: Exit,
}

impl RunningProgram for Ended {
    fn name(&self) -> &str {
        &self.name
    }

    fn includes(&self, _: i32) -> bool {
        false
    }

    fn poll(&mut self) -> io::Result<(String, Option<Exit>)> {
        Ok((self.exit.output.clone(), Some(self.exit.clone())))
    }
}

struct Load {
    simulator: Simulator,
    card: PciAddress,
    started: Duration,
    length: Duration,
}

impl Load {
    fn next_message(&self) -> Option<Message> {
        let done = |verdict| Some(Message::Done(verdict));
        let percent = ((self.simulator.elapsed() - self.started).div_duration_f64(self.length) * 100.0) as u8;
        let gpu = self.simulator.machine().get(self.card).cloned();
        let Some(gpu) = gpu.filter(|gpu| gpu.driver.is_some() && gpu.fault.is_none()) else {
            return done(Verdict::CouldNotTest("OpenCL gave CL_OUT_OF_RESOURCES".into()));
        };
        match gpu.slow_faults.under_load {
            _ if percent < 50 => Some(Message::Progress(percent)),
            Some(LoadFault::Hangs) => None,
            Some(LoadFault::WrongAnswers) => {
                done(Verdict::Failed("a floating-point product was wrong in 3 of 16777216 elements".into()))
            }
            Some(LoadFault::Faults) => {
                let injection = match gpu.driver.as_deref() {
                    Some(nvidia::DRIVER) => Injection::XidReset,
                    Some(amdgpu::DRIVER) => Injection::AmdgpuResetFails,
                    _ => Injection::Wedged,
                };
                self.simulator.inject(self.card, injection).ok().map(|()| Message::Progress(percent))
            }
            _ if percent < 100 => Some(Message::Progress(percent)),
            fault => {
                let compute_mflops = if fault == Some(LoadFault::Slow) { 4_000_000 } else { 8_000_000 };
                let figures = TestFigures { compute_mflops, memory_mbps: 400_000, host_mbps: 12_000 };
                done(Verdict::Passed("the simulated patterns and products were right".into(), Some(figures)))
            }
        }
    }
}

impl RunningProgram for Load {
    fn name(&self) -> &str {
        "load-test"
    }

    fn includes(&self, _: i32) -> bool {
        false
    }

    fn poll(&mut self) -> io::Result<(String, Option<Exit>)> {
        Ok((self.next_message().map(|message| message.to_line()).unwrap_or_default(), None))
    }
}
