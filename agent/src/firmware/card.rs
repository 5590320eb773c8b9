//! What the journal holds of one card's firmware, and whether the card needs a given file.

use std::collections::BTreeSet;

use defib_common::{
    Sha256Digest,
    resources::{FirmwareType, UpdateFile},
};
use serde::{Deserialize, Serialize};

use super::{Part, Reading, version};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct CardFirmware {
    pub reading: Reading,
    /// The last file that defib flashed to each part. For a file of unstated version, this record tells its version and
    /// that the card has it.
    flashed: Vec<Flashed>,
    /// The parts that an attempt wrote to and then gave up. What they would load at a reset is unknown.
    #[serde(rename = "torn")]
    pub partly_flashed: BTreeSet<FirmwareType>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Flashed {
    kind: FirmwareType,
    digest: Sha256Digest,
    /// The part's version. Until the new firmware runs, this is the version from before the flash.
    version: Option<String>,
    phase: Phase,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Phase {
    Staged,
    /// The card has been restarted since the flash, and the next reading tells whether it loaded the firmware.
    Restarted,
    Running,
}

/// Whether a card needs a given firmware file.
#[derive(Clone, Debug, PartialEq)]
pub enum VersionStatus {
    Current,
    /// The file is on the card, which has yet to load it.
    Staged,
    Due,
    /// The file must not be flashed, for this reason.
    Refused(String),
}

impl CardFirmware {
    pub fn was_ever_flashed(&self) -> bool {
        !self.flashed.is_empty() || !self.partly_flashed.is_empty()
    }

    pub fn note_flash(&mut self, part: &Part) {
        self.forget(part.kind);
        self.partly_flashed.remove(&part.kind);
        let version = self.reading.version(part.kind).cloned();
        self.flashed.push(Flashed { kind: part.kind, digest: part.digest.clone(), version, phase: Phase::Staged });
    }

    /// Forgets what was flashed to a part whose contents are no longer certain.
    pub fn forget(&mut self, kind: FirmwareType) {
        self.flashed.retain(|flashed| flashed.kind != kind);
    }

    pub fn note_restart(&mut self) {
        self.partly_flashed.clear();
        for flashed in &mut self.flashed {
            if flashed.phase == Phase::Staged {
                flashed.phase = Phase::Restarted;
            }
        }
    }

    /// Stores a reading. A flash that it shows to be running is marked so. One that it shows to have failed, or to have
    /// been replaced since, is forgotten.
    pub fn store_reading(&mut self, reading: Reading) {
        self.flashed.retain_mut(|flashed| {
            let found = reading.version(flashed.kind);
            let has_changed = found.is_some() && found != flashed.version.as_ref();
            match flashed.phase {
                Phase::Running => return !has_changed,
                Phase::Restarted if flashed.kind.version_source().is_none() => {}
                _ if has_changed => {}
                Phase::Restarted => return found.is_none(),
                Phase::Staged => return true,
            }
            flashed.phase = Phase::Running;
            flashed.version = found.cloned();
            true
        });
        self.reading = reading;
    }

    /// The version that this card runs as a result of being flashed with the file.
    pub fn version_of(&self, digest: &Sha256Digest) -> Option<&String> {
        self.flashed
            .iter()
            .find(|flashed| flashed.digest == *digest && flashed.phase == Phase::Running)?
            .version
            .as_ref()
    }

    pub fn version_status(&self, file: &UpdateFile) -> VersionStatus {
        let kind = file.r#type;
        let target = file.version.as_deref();
        let last_flash = self.flashed.iter().find(|flashed| flashed.kind == kind);
        let awaits_activation = last_flash.is_some_and(|flashed| flashed.phase != Phase::Running);
        let has_file = last_flash.is_some_and(|flashed| Some(&flashed.digest) == file.checksum.as_ref());
        let is_target =
            |found: Option<&String>| found.zip(target).is_some_and(|(found, target)| version::is_same(found, target));
        let current = self.reading.version(kind);
        let staged = self.reading.staged(kind);
        if current.is_none() && kind.version_source().is_some() {
            return VersionStatus::Refused(
                self.reading.error.clone().unwrap_or(format!("it reports no {kind} version")),
            );
        }
        let is_whole = !self.partly_flashed.contains(&kind);
        if is_whole && ((has_file && awaits_activation) || is_target(staged)) {
            return VersionStatus::Staged;
        }
        // Another file that waits on the card would replace this version at the next reset.
        if is_whole
            && ((has_file && target.is_none()) || (is_target(current) && !awaits_activation && staged.is_none()))
        {
            return VersionStatus::Current;
        }
        match current.zip(target).and_then(|(current, target)| version::downgrade_reason(current, target)) {
            Some(why) if !file.allow_downgrade => {
                VersionStatus::Refused(format!("{kind} {why}; to flash it all the same, set allowDowngrade"))
            }
            _ => VersionStatus::Due,
        }
    }
}
