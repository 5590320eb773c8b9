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
    /// Whether the earlier copy, too, shows that the running repair has passed its point of no return.
    is_commit_in_both_copies: bool,
}

impl StateFile {
    pub fn new(journal: Journal<State>, cursor: Option<u64>) -> Self {
        Self { journal, cursor, is_commit_in_both_copies: false }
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
        let is_saved = self.journal.save(&state);
        // If the last save is damaged the save before it is used, so both must say what the repair has to put back.
        let is_committed = state.repair.as_ref().is_some_and(|record| record.progress.committed);
        if is_saved && is_committed && !self.is_commit_in_both_copies {
            self.is_commit_in_both_copies = self.journal.save_again(&state);
            return self.is_commit_in_both_copies;
        }
        if !is_committed {
            self.is_commit_in_both_copies = false;
        }
        is_saved
    }

    /// Why the last save failed, if it did.
    pub fn error(&self) -> Option<&str> {
        self.journal.error.as_deref()
    }
}
