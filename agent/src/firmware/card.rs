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
    /// The last file that defib gave each part. It tells what a file of unstated version is, and that the card has it.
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
    /// Until it runs, the version from before the flash.
    version: Option<String>,
    phase: Phase,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Phase {
    Staged,
    /// The card has been restarted since, and the next reading tells whether it took.
    Restarted,
    Running,
}

#[derive(Clone, Debug, PartialEq)]
pub enum VersionStatus {
    Current,
    /// It is on the card, which has yet to load it.
    Staged,
    Due,
    Barred(String),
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

    /// For a part of which nothing is certain any more.
    pub fn forget(&mut self, kind: FirmwareType) {
        self.flashed.retain(|flashed| flashed.kind != kind);
    }

    pub fn note_restart(&mut self) {
        self.partly_flashed.clear();
        self.flashed
            .iter_mut()
            .filter(|flashed| flashed.phase == Phase::Staged)
            .for_each(|flashed| flashed.phase = Phase::Restarted);
    }

    pub fn take_reading(&mut self, reading: Reading) {
        self.flashed.retain_mut(|flashed| {
            let found = reading.version(flashed.kind);
            let has_changed = found.is_some() && found != flashed.version.as_ref();
            match flashed.phase {
                Phase::Running => return !has_changed,
                Phase::Restarted if flashed.kind.witness().is_none() => {}
                _ if has_changed => {}
                Phase::Restarted => return found.is_none(),
                Phase::Staged => return true,
            }
            (flashed.phase, flashed.version) = (Phase::Running, found.cloned());
            true
        });
        self.reading = reading;
    }

    /// The version that this card runs since it was given the file.
    pub fn version_of(&self, digest: &Sha256Digest) -> Option<&String> {
        self.flashed
            .iter()
            .find(|flashed| flashed.digest == *digest && flashed.phase == Phase::Running)?
            .version
            .as_ref()
    }

    pub fn version_status(&self, file: &UpdateFile) -> VersionStatus {
        let (kind, target) = (file.r#type, file.version.as_deref());
        let last = self.flashed.iter().find(|flashed| flashed.kind == kind);
        let is_waiting = last.is_some_and(|flashed| flashed.phase != Phase::Running);
        let has_file = last.is_some_and(|flashed| Some(&flashed.digest) == file.checksum.as_ref());
        let is_target =
            |found: Option<&String>| found.zip(target).is_some_and(|(found, target)| version::is_same(found, target));
        let (current, staged) = (self.reading.version(kind), self.reading.staged(kind));
        if current.is_none() && kind.witness().is_some() {
            return VersionStatus::Barred(
                self.reading.error.clone().unwrap_or(format!("it reports no {kind} version")),
            );
        }
        let is_whole = !self.partly_flashed.contains(&kind);
        if is_whole && ((has_file && is_waiting) || is_target(staged)) {
            return VersionStatus::Staged;
        }
        // Another file that waits on the card would replace this version at the next reset.
        if is_whole && ((has_file && target.is_none()) || (is_target(current) && !is_waiting && staged.is_none())) {
            return VersionStatus::Current;
        }
        match current.zip(target).and_then(|(current, target)| version::descent(current, target)) {
            Some(why) if !file.allow_downgrade => {
                VersionStatus::Barred(format!("{kind} {why}; to flash it all the same, set allowDowngrade"))
            }
            _ => VersionStatus::Due,
        }
    }
}
