//! What one attempt is to flash, and what the cards must report afterwards. It is fixed at the grant, and journalled.

use std::path::PathBuf;

use defib_common::{PciAddress, Sha256Digest, resources::FirmwareType, text::listed};
use serde::{Deserialize, Serialize};

use super::{Reading, version};
use crate::pci::{Baseline, DeviceInfo};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct FlashPlan {
    pub parts: Vec<Part>,
    /// The reading of the card from which the parts were chosen.
    pub before: Reading,
    /// True for a `reflash`, after which the version may stay as it was.
    pub is_rescue: bool,
    pub amc_secret: Option<String>,
    /// The other cards whose firmware this attempt's reboot loads.
    pub others: Vec<Subject>,
}

/// One firmware file, and the part of the card that it is for.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Part {
    pub kind: FirmwareType,
    pub name: String,
    pub digest: Sha256Digest,
    pub path: PathBuf,
    pub version: Option<String>,
    pub allows_downgrade: bool,
    /// False if the file is on the card already, and is only checked.
    pub is_due: bool,
    pub by_redfish: bool,
    /// The other cards that a flash of this part also writes to.
    pub shared_with: Vec<PciAddress>,
}

/// Another card whose firmware the attempt's reboot loads, with what is needed to verify that card.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Subject {
    pub device: DeviceInfo,
    pub baseline: Baseline,
    pub before: Reading,
}

impl Part {
    pub fn is_version(&self, found: &str) -> bool {
        self.version.as_ref().is_some_and(|target| version::is_same(found, target))
    }
}

impl FlashPlan {
    pub fn due(&self) -> impl Iterator<Item = &Part> {
        self.parts.iter().filter(|part| part.is_due)
    }

    /// What a grant names: the file's own digest, or for several a digest of their digests.
    pub fn digest(&self) -> Sha256Digest {
        match &self.parts[..] {
            [only] => only.digest.clone(),
            parts => Sha256Digest::of(listed(parts.iter().map(|part| &part.digest)).as_bytes()),
        }
    }

    /// The evidence that a card runs the firmware, or what is wrong.
    pub fn judge(&self, before: &Reading, after: &Reading) -> Result<String, String> {
        self.parts.iter().map(|part| self.judge_part(part, before, after)).collect::<Result<Vec<_>, _>>().map(listed)
    }

    fn judge_part(&self, part: &Part, before: &Reading, after: &Reading) -> Result<String, String> {
        let kind = part.kind;
        let Some(found) = after.version(kind) else {
            let why = after.error.as_ref().map(|why| format!(": {why}")).unwrap_or_default();
            let may_lack_version = kind.version_source().is_none() || (self.is_rescue && part.version.is_none());
            return if may_lack_version {
                Ok(format!("{kind} shows no version"))
            } else {
                Err(format!("the card reports no {kind} version{why}"))
            };
        };
        let earlier = if self.is_rescue { None } else { before.version(kind) };
        match (&part.version, earlier) {
            (Some(target), _) if !part.is_version(found) => Err(format!("{kind} is {found}, and should be {target}")),
            (None, Some(earlier)) if version::is_same(found, earlier) => Err(format!(
                "{kind} is still {found}, so nothing shows that {} was flashed; if that is its version, say so in `version`",
                part.name
            )),
            (None, Some(earlier)) if !part.allows_downgrade => match version::downgrade_reason(earlier, found) {
                Some(why) => Err(format!("{} was a downgrade: {why}", part.name)),
                None => Ok(format!("{kind} is {found}")),
            },
            _ => Ok(format!("{kind} is {found}")),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flash_is_believed_only_if_the_version_is_the_one_stated_or_else_has_risen() {
        let reading = |version: Option<&str>| {
            let mut reading = Reading::default();
            reading.readout.running.extend(version.map(|version| ("GFX".into(), version.into())));
            reading
        };
        for (stated, after, is_rescue, allows_downgrade, is_believed) in [
            (Some("3"), Some("3"), false, false, true),
            (Some("3"), Some("4"), false, false, false),
            (Some("3"), None, true, false, false),
            (None, Some("3"), false, false, true),
            (None, Some("2"), false, true, false),
            (None, Some("1"), false, false, false),
            (None, Some("1"), false, true, true),
            (None, None, false, false, false),
            (None, Some("2"), true, false, true),
        ] {
            let (kind, digest, version) = (FirmwareType::Gfx, Sha256Digest::of(b""), stated.map(String::from));
            let (name, path, shared_with) = Default::default();
            let part = Part {
                kind,
                name,
                digest,
                path,
                version,
                allows_downgrade,
                is_due: true,
                by_redfish: false,
                shared_with,
            };
            let plan = FlashPlan {
                parts: vec![part],
                before: reading(Some("2")),
                is_rescue,
                amc_secret: None,
                others: Vec::new(),
            };
            let verdict = plan.judge(&plan.before, &reading(after));
            assert_eq!(verdict.is_ok(), is_believed, "{stated:?} {after:?}: {verdict:?}");
        }
    }
}
