//! The thread of a running attempt, and its messages to the thread that owns the state.

use std::{io, sync::mpsc, time::Duration};

use defib_common::resources::{StateReason, Step};

use super::{Acknowledgement, Checkpoint, Environment, Supervisor};
use crate::{
    background::{Job, Outbox},
    events::Outcome,
    grant::Grant,
    setup::Setup,
    state::Record,
    threads,
};

/// If the engine takes longer than this to answer, its disk has hung, and a slot must not stay off for that.
const ANSWER_LIMIT: Duration = Duration::from_secs(30);

/// Carries out the attempt of a record, with the `Task` of its kind of work.
pub type Runner = fn(Environment<'_>, Record) -> Outcome;

/// A message from the attempt's thread to the engine.
pub enum WorkerMessage {
    /// The thread waits until the engine sends an acknowledgement on the channel.
    Checkpoint(Box<Checkpoint>, mpsc::Sender<Acknowledgement>),
    /// A step that adds nothing to the record. The thread does not wait.
    Step(Step, String),
    Done(Outcome),
}

impl Supervisor for Outbox<WorkerMessage> {
    fn progress(&self, step: Step, message: &str) {
        self.send(WorkerMessage::Step(step, message.into()));
    }

    fn checkpoint(&self, checkpoint: Checkpoint) -> Acknowledgement {
        let (sender, answer) = mpsc::channel();
        self.send(WorkerMessage::Checkpoint(checkpoint.into(), sender));
        match threads::receive(&answer, ANSWER_LIMIT) {
            Ok(acknowledgement) => acknowledgement,
            Err(mpsc::RecvTimeoutError::Timeout) => Acknowledgement {
                stop: Some(StateReason::JournalUnwritable.because("the journal was not written in time")),
                is_unsaved: true,
                ..Acknowledgement::default()
            },
            // The agent has stopped while this thread waited for a flash. The remaining steps are for the next agent,
            // so this thread never returns.
            Err(mpsc::RecvTimeoutError::Disconnected) => loop {
                threads::sleep(ANSWER_LIMIT);
            },
        }
    }
}

pub fn start(setup: &Setup, runner: Runner, grant: Grant, record: Record) -> io::Result<Job<WorkerMessage>> {
    let host = setup.host.clone();
    let hooks = setup.hooks.clone();
    let access = setup.access.clone();
    let evidence_folder = setup.evidence_folder.clone();
    setup.background.start("repair", move |outbox| {
        let environment = Environment {
            host: &*host,
            grant: &grant,
            hooks: &hooks,
            access: &access,
            evidence_folder: &evidence_folder,
            supervisor: outbox,
        };
        WorkerMessage::Done(runner(environment, record))
    })
}
