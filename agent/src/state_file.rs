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
    /// Whether a repair is past its point of no return, if both copies are known to agree on that.
    is_committed_in_both_copies: Option<bool>,
}

fn is_committed(state: &State) -> bool {
    state.repair.as_ref().is_some_and(|record| record.progress.committed)
}

impl StateFile {
    /// `state` is what was read from `journal`.
    pub fn new(journal: Journal<State>, state: &State) -> Self {
        let is_committed_in_both_copies = if is_committed(state) { None } else { Some(false) };
        Self { journal, cursor: state.cursor, is_committed_in_both_copies }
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
        let committed = Some(is_committed(&state));
        if self.is_committed_in_both_copies != committed {
            self.is_committed_in_both_copies = None;
            if !self.journal.save_again(&state) {
                return false;
            }
            self.is_committed_in_both_copies = committed;
        }
        true
    }

    /// Why the last save failed, if it did.
    pub fn error(&self) -> Option<&str> {
        self.journal.error.as_deref()
    }
}
