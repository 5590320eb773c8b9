//! A standalone host's history: one record on each line of a file, which grows by appending and is never in memory for
//! long.

use std::{
    fs::{self, File},
    io::{self, Write},
    os::unix::fs::{FileExt, OpenOptionsExt},
    path::{Path, PathBuf},
};

use defib_common::{history, resources::HistoryRecord};

/// The file is brought within its bounds each time that it has grown by this many bytes.
const COMPACTION_STEP: u64 = 256 << 10;

#[derive(Clone)]
pub struct HistoryFile(PathBuf);

fn to_lines(records: &[HistoryRecord]) -> String {
    records.iter().map(|record| format!("{}\n", serde_json::json!(record))).collect()
}

impl HistoryFile {
    pub fn in_folder(state_folder: &Path) -> Self {
        Self(state_folder.join(history::FILE_NAME))
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    fn text(&self) -> io::Result<String> {
        match fs::read(&self.0) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(String::new()),
            bytes => Ok(String::from_utf8_lossy(&bytes?).into_owned()),
        }
    }

    /// Leaves out a line that a crash has cut short. Its record was still in the journal, and has been written again.
    pub fn read(&self) -> io::Result<Vec<HistoryRecord>> {
        Ok(history::compact(history::parse_lines(&self.text()?).0))
    }

    pub fn append(&self, records: &[HistoryRecord]) -> io::Result<()> {
        let mut file = File::options().read(true).append(true).create(true).mode(0o600).open(&self.0)?;
        let size_before = file.metadata()?.len();
        let mut last_byte = [b'\n'];
        file.read_at(&mut last_byte, size_before.saturating_sub(1))?;
        let separator = if last_byte == [b'\n'] { "" } else { "\n" };
        file.write_all(format!("{separator}{}", to_lines(records)).as_bytes())?;
        file.sync_data()?;
        if file.metadata()?.len() / COMPACTION_STEP > size_before / COMPACTION_STEP
            && let Err(error) = self.compact()
        {
            tracing::warn!("{} was not brought within its bounds: {error}", self.0.display());
        }
        Ok(())
    }

    fn compact(&self) -> io::Result<()> {
        let (records, unreadable) = history::parse_lines(&self.text()?);
        if !unreadable.is_empty() {
            fs::copy(&self.0, self.0.with_extension("damaged"))?;
        }
        let draft = self.0.with_extension("new");
        let mut file = File::options().write(true).create(true).truncate(true).mode(0o600).open(&draft)?;
        file.write_all(to_lines(&history::compact(records)).as_bytes())?;
        file.sync_data()?;
        fs::rename(draft, &self.0)
    }
}

#[cfg(test)]
mod tests {
    use defib_common::resources::RecordKind;

    use super::*;

    #[test]
    fn a_torn_line_costs_no_other_record_and_the_file_stays_within_its_bounds() {
        let folder = tempfile::tempdir().unwrap();
        let file = HistoryFile::in_folder(folder.path());
        let record = |number: i64| HistoryRecord {
            detail: Some("x".repeat(20_000)),
            ..HistoryRecord::new(
                number.to_string(),
                RecordKind::Fault,
                "a",
                "succeeded",
                jiff::Timestamp::from_second(number).unwrap(),
            )
        };
        fs::write(file.path(), &to_lines(&[record(0), record(1)])[..30_000]).unwrap();
        file.append(&[record(1)]).unwrap();
        file.append(&[record(1)]).unwrap();
        assert_eq!(file.read().unwrap(), [record(0), record(1)]);

        for number in 2..100 {
            file.append(&[record(number)]).unwrap();
        }
        assert!(fs::metadata(file.path()).unwrap().len() < history::MAX_BYTES as u64 + COMPACTION_STEP);
        assert_eq!(file.read().unwrap().last(), Some(&record(99)));
    }
}
