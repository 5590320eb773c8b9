//! A versioned file in the state folder that survives a crash at any moment.
//!
//! `NAME.json` is the current content, as `{"format": 1, "state": ...}`. `NAME.previous` is the one before. A save
//! overwrites the latter and swaps the two, so it rarely needs a new disk block, and damage to one leaves the other.

use std::{
    fs::{self, File},
    io,
    os::unix::fs::{FileExt, OpenOptionsExt},
    path::{Path, PathBuf},
    time::Duration,
};

use rustix::fs::{CWD, RenameFlags, renameat_with};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use crate::threads::{self, Write};

const FORMAT: u32 = 1;
/// On a full disk a small state is still saved where a larger one fails, so one success does not show that all is well.
const FAILURE_MEMORY: Duration = Duration::from_secs(15);

#[derive(Serialize, Deserialize)]
struct Envelope<T> {
    format: u32,
    state: T,
}

#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    #[error(
        "{path} has format {found}, and this version reads up to {FORMAT}; run the newer defib-agent that wrote it"
    )]
    Newer { path: PathBuf, found: u32 },
    #[error("cannot read {path}: {error}")]
    Unreadable { path: PathBuf, error: io::Error },
}

pub struct Journal<T> {
    path: PathBuf,
    /// What is known to be on disk.
    saved: Option<T>,
    /// Why the last save failed.
    pub error: Option<String>,
    /// When a save last failed, and why.
    last_failure: Option<(Duration, String)>,
}

/// A journal that has just been opened, with the state that was read from it.
pub struct Opened<T> {
    pub journal: Journal<T>,
    pub state: T,
    /// What was wrong with the file. If set, `state` is from the save before the last, or is empty.
    pub damage: Option<String>,
}

impl<T: Serialize + DeserializeOwned + Default + Clone + PartialEq> Journal<T> {
    pub fn open(folder: &Path, name: &str) -> Result<Opened<T>, OpenError> {
        Self::open_expecting(folder, name, false)
    }

    /// Opens `NAME.json`. A missing file counts as damaged if it `must_exist`, or if its earlier copy is there.
    pub fn open_expecting(folder: &Path, name: &str, must_exist: bool) -> Result<Opened<T>, OpenError> {
        let path = folder.join(format!("{name}.json"));
        let journal = Self { path: path.clone(), saved: None, error: None, last_failure: None };
        let bytes = match fs::read(&path) {
            Ok(bytes) => bytes,
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                if must_exist || path.with_extension("previous").exists() {
                    return Ok(journal.fall_back("it is missing, though the state folder is not new"));
                }
                return Ok(Opened { journal, state: T::default(), damage: None });
            }
            Err(error) => return Err(OpenError::Unreadable { path, error }),
        };
        if let Ok(Envelope { format, state: serde::de::IgnoredAny }) = serde_json::from_slice(&bytes)
            && format > FORMAT
        {
            return Err(OpenError::Newer { path, found: format });
        }
        Ok(match serde_json::from_slice::<Envelope<T>>(&bytes) {
            Ok(envelope) => Opened { journal, state: envelope.state, damage: None },
            Err(error) => {
                // The copy is for a post-mortem. The original stays until a save replaces it, so that a crash before
                // then finds the damage again.
                let _ = fs::copy(&path, path.with_extension("damaged"));
                journal.fall_back(&error.to_string())
            }
        })
    }

    /// Gives the state in `NAME.previous`, or an empty state if that cannot be used either.
    fn fall_back(self, why: &str) -> Opened<T> {
        let bytes = fs::read(self.path.with_extension("previous")).unwrap_or_default();
        let previous = serde_json::from_slice::<Envelope<T>>(&bytes).ok().filter(|envelope| envelope.format <= FORMAT);
        let damage = Some(format!("{}: {why}", self.path.display()));
        Opened { journal: self, state: previous.map(|envelope| envelope.state).unwrap_or_default(), damage }
    }

    /// Why the last save failed, or why an earlier save failed within `FAILURE_MEMORY`.
    pub fn recent_error(&self) -> Option<&str> {
        let (time, message) = self.last_failure.as_ref()?;
        let is_recent = self.error.is_some() || threads::elapsed() < *time + FAILURE_MEMORY;
        if is_recent { Some(message) } else { None }
    }

    /// Whether `state` is known to be on disk.
    pub fn holds(&self, state: &T) -> bool {
        self.saved.as_ref() == Some(state)
    }

    /// Writes `state` unless it is on disk already. Returns whether it is on disk now.
    pub fn save(&mut self, state: &T) -> bool {
        if self.holds(state) {
            return true;
        }
        match threads::write(Write::Journal, || self.write(state)) {
            Ok(()) => {
                self.saved = Some(state.clone());
                self.error = None;
                true
            }
            Err(error) => {
                let message = format!("cannot write {}: {error}", self.path.display());
                if self.error.as_ref() != Some(&message) {
                    tracing::error!("{message}; no repair starts until it can be written");
                }
                self.last_failure = Some((threads::elapsed(), message.clone()));
                self.saved = None;
                self.error = Some(message);
                false
            }
        }
    }

    /// Saves `state` once more, so that the earlier copy has it too.
    pub fn save_again(&mut self, state: &T) -> bool {
        self.saved = None;
        self.save(state)
    }

    fn write(&self, state: &T) -> io::Result<()> {
        let bytes = serde_json::to_vec(&Envelope { format: FORMAT, state })?;
        // A crash in the first save must leave no `NAME.previous`, which would pass for the trace of a lost file.
        let spare = self.path.with_extension(if self.path.exists() { "previous" } else { "new" });
        let file = File::options().write(true).create(true).truncate(false).mode(0o600).open(&spare)?;
        file.write_all_at(&bytes, 0)?;
        file.set_len(bytes.len() as u64)?;
        file.sync_data()?;
        // The swap fails on the first save, and on a file system that lacks `RENAME_EXCHANGE`.
        if renameat_with(CWD, &spare, CWD, &self.path, RenameFlags::EXCHANGE).is_err() {
            fs::rename(&spare, &self.path)?;
        }
        File::open(self.path.parent().unwrap_or(Path::new(".")))?.sync_all()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn open(folder: &Path) -> Opened<Vec<u32>> {
        Journal::open(folder, "j").unwrap()
    }

    #[test]
    fn a_journal_cut_short_anywhere_is_reported_and_gives_the_save_before() {
        let folder = tempfile::tempdir().unwrap();
        let mut journal = open(folder.path()).journal;
        for state in [vec![1, 2, 3, 4, 5], vec![6], vec![7, 8]] {
            assert!(journal.save(&state));
            assert_eq!(open(folder.path()).state, state);
        }
        let whole = fs::read(&journal.path).unwrap();
        for length in 0..whole.len() {
            fs::write(&journal.path, &whole[..length]).unwrap();
            let opened = open(folder.path());
            assert_eq!((opened.state, opened.damage.is_some()), (vec![6], true));
        }
    }

    #[test]
    fn a_journal_that_is_gone_from_beside_its_earlier_copy_is_damaged() {
        let folder = tempfile::tempdir().unwrap();
        let Opened { mut journal, damage, .. } = open(folder.path());
        assert!(damage.is_none() && journal.save(&vec![1]) && journal.save(&vec![2]));
        fs::remove_file(&journal.path).unwrap();
        let opened = open(folder.path());
        assert_eq!((opened.state, opened.damage.is_some()), (vec![1], true));
    }

    #[test]
    fn a_save_that_works_does_not_hide_the_failure_just_before_it() {
        let folder = tempfile::tempdir().unwrap();
        let mut journal = open(folder.path()).journal;
        let spare = folder.path().join("j.previous");
        assert!(journal.save(&vec![1]) && journal.recent_error().is_none());
        std::os::unix::fs::symlink("/dev/full", &spare).unwrap();
        assert!(!journal.save(&vec![1, 2]));
        fs::remove_file(&spare).unwrap();
        assert!(journal.save(&vec![1]) && journal.error.is_none());
        assert!(journal.recent_error().unwrap().contains("No space left"));
    }

    #[test]
    fn a_newer_format_is_refused_and_left_alone() {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("j.json"), r#"{"format": 2, "state": "unheard of"}"#).unwrap();
        assert!(matches!(Journal::<Vec<u32>>::open(folder.path(), "j"), Err(OpenError::Newer { found: 2, .. })));
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
    }
}
