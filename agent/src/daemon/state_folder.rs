//! Opens the files of the state folder, each of which vouches for the others: one that is missing beside them is damage.

use std::path::Path;

use crate::{
    journal::{Journal, OpenError, Opened},
    link::standalone::Ledger,
    state::State,
};

pub fn open_journal(folder: &Path) -> Result<Opened<State>, OpenError> {
    let is_used = ["gate.json", "cluster.json"].iter().any(|name| folder.join(name).exists());
    let mut opened = Journal::<State>::open_expecting(folder, "journal", is_used)?;
    if opened.damage.is_none() && opened.state.is_new() {
        // First of all the files, so that a crash during the first start never looks like its loss.
        opened.journal.save(&opened.state);
    }
    Ok(opened)
}

/// The agent saves the ledger before it puts anything into the journal. A cluster's agent has no ledger.
pub fn open_ledger(folder: &Path, state: &State) -> Result<Opened<Ledger>, OpenError> {
    Journal::open_expecting(folder, "gate", !state.is_new() && !folder.join("cluster.json").exists())
}
