//! Opens the files of the state folder. A file that is missing while the others show earlier use counts as damaged.

use std::path::Path;

use crate::{
    journal::{Journal, OpenError, Opened},
    link::standalone::Ledger,
    state::State,
};

pub fn open_journal(folder: &Path) -> Result<Opened<State>, OpenError> {
    let is_folder_used = ["gate.json", "cluster.json"].iter().any(|name| folder.join(name).exists());
    let mut opened = Journal::<State>::open_expecting(folder, "journal", is_folder_used)?;
    if opened.damage.is_none() && opened.state.is_new() {
        // Save the journal before any other file, so that a crash in the first start never looks like a lost journal.
        opened.journal.save(&opened.state);
    }
    Ok(opened)
}

/// A standalone agent saves the ledger before it puts anything into the journal, so a used journal means that the
/// ledger must exist. The exception is the folder of a cluster's agent, which has no ledger.
pub fn open_ledger(folder: &Path, state: &State) -> Result<Opened<Ledger>, OpenError> {
    let must_exist = !state.is_new() && !folder.join("cluster.json").exists();
    Journal::open_expecting(folder, "gate", must_exist)
}
