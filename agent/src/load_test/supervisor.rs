//! Runs a test's program, and ends it when work arrives or its owner says so.

use std::time::Duration;

use defib_common::resources::Policy;

use super::workloads::Workloads;
use crate::{
    host::{Host, RunningProgram, TestProgram},
    pci::Function,
};

/// The pause between two looks at the program and at the card's holders. A test must make way within a second.
const POLL: Duration = Duration::from_millis(200);

/// Called several times a second with the percentage that is done. It returns why the test must stop, if it must.
pub type Observer<'a> = dyn FnMut(u8) -> Option<String> + 'a;

/// Why a test has no verdict.
pub enum Stop {
    /// The card is wanted for something else.
    GaveWay(String),
    Unable(String),
}

pub struct Supervisor<'a, 'b> {
    pub host: &'a dyn Host,
    pub card: &'a Function,
    /// The test sets this once its load has begun.
    pub has_loaded_card: bool,
    workloads: Workloads<'a>,
    observer: &'a mut Observer<'b>,
}

fn cannot_tell(error: std::io::Error) -> Stop {
    Stop::Unable(format!("cannot tell whether the card is in use: {error}"))
}

impl<'a, 'b> Supervisor<'a, 'b> {
    pub fn new(
        host: &'a dyn Host,
        card: &'a Function,
        policy: &'a Policy,
        observer: &'a mut Observer<'b>,
    ) -> Result<Self, Stop> {
        let workloads = Workloads::of(host, card, policy).map_err(cannot_tell)?;
        Ok(Self { host, card, has_loaded_card: false, workloads, observer })
    }

    /// Starts the program, unless the card is in use. Dropping the result ends the program.
    pub fn start(&mut self, program: TestProgram<'_>) -> Result<Box<dyn RunningProgram>, Stop> {
        self.require_idle(None)?;
        self.host.start_test(program).map_err(|error| Stop::Unable(error.to_string()))
    }

    /// Waits a moment, and fails if the test must stop.
    pub fn pause(&mut self, program: &dyn RunningProgram, percent: u8) -> Result<(), Stop> {
        self.host.sleep(POLL);
        if let Some(why) = (self.observer)(percent) {
            return Err(Stop::GaveWay(why));
        }
        self.require_idle(Some(program))
    }

    fn require_idle(&self, test: Option<&dyn RunningProgram>) -> Result<(), Stop> {
        match self.workloads.find(self.host, test).map_err(cannot_tell)? {
            None => Ok(()),
            Some(workload) => Err(Stop::GaveWay(format!("the card is in use: {workload}"))),
        }
    }
}
