//! The rules for `journal.json`: which agent may go on from it, and when it is written.

use anyhow::{Context, bail};

use crate::{host::BOOT_ID, journal::Journal, setup::Setup, state::State};

/// The host's present boot ID, and whether the host has rebooted since the state was saved.
pub struct Boot {
    pub id: String,
    pub has_rebooted: bool,
}

impl Boot {
    /// Fails if an agent with this setup must not go on from `state`.
    pub fn check(setup: &Setup, state: &State) -> anyhow::Result<Self> {
        let id = setup.host.read(BOOT_ID).with_context(|| format!("cannot read {BOOT_ID}"))?;
        if !state.is_new() && state.simulated != setup.is_simulated() {
            let kind = if state.simulated { "a simulated" } else { "the real" };
            bail!("the state folder belongs to {kind} host; give this agent its own with --state-dir");
        }
        if let Some(record) = &state.repair
            && setup.dry_run
        {
            bail!("the repair of {} is unfinished; start once without --dry-run, so that it can end", record.event_id);
        }
        Ok(Self { has_rebooted: !state.is_new() && state.boot_id != id, id })
    }
}

pub struct StateFile {
    pub journal: Journal<State>,
    /// The last kernel log record that the saved state accounts for.
    cursor: Option<u64>,
    /// What both copies of the journal say. `None` while they may differ.
    in_both_copies: Option<Commitment>,
}

/// Whether a repair is past its point of no return.
#[derive(Clone, Copy, PartialEq)]
enum Commitment {
    Committed,
    NotCommitted,
}

fn commitment(state: &State) -> Commitment {
    match &state.repair {
        Some(record) if record.progress.committed => Commitment::Committed,
        _ => Commitment::NotCommitted,
    }
}

impl StateFile {
    /// `state` is what was read from `journal`.
    pub fn new(journal: Journal<State>, state: &State) -> Self {
        let in_both_copies = match commitment(state) {
            Commitment::Committed => None,
            Commitment::NotCommitted => Some(Commitment::NotCommitted),
        };
        Self { journal, cursor: state.cursor, in_both_copies }
    }

    /// Makes the next save write this cursor, even if nothing else has changed.
    pub fn advance_cursor(&mut self, cursor: Option<u64>) {
        self.cursor = cursor;
    }

    /// `cursor` is the last kernel log record that has been read. Returns whether the file now holds `state`.
    pub fn save(&mut self, mut state: State, cursor: Option<u64>) -> bool {
        // The cursor alone is not worth a write: reading the same harmless lines again does no harm.
        state.cursor = self.cursor;
        if !self.journal.holds(&state) {
            self.cursor = cursor;
            state.cursor = cursor;
        }
        if !self.journal.save(&state) {
            return false;
        }
        // If the last save is damaged the save before it is used. So both must say what a repair has to put back, and
        // both must say that it has ended, or it would be taken up again on a node that is back in use.
        let saved = Some(commitment(&state));
        if self.in_both_copies != saved {
            self.in_both_copies = None;
            if !self.journal.save_again(&state) {
                return false;
            }
            self.in_both_copies = saved;
        }
        true
    }

    /// Why the last save failed, if it did.
    pub fn error(&self) -> Option<&str> {
        self.journal.error.as_deref()
    }
}
