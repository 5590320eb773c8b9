//! What the journal holds of firmware updates.

use std::collections::BTreeMap;

use defib_common::{
    PciAddress,
    resources::{CardState, EventId, Versions},
};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::pci::Baseline;

/// What has happened under one run of an update, since its last retry.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct UpdateProgress {
    pub run: String,
    pub retry: u32,
    pub since: Timestamp,
    pub cards: BTreeMap<PciAddress, CardProgress>,
}

/// What has happened to one card under an update.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct CardProgress {
    pub event_id: Option<EventId>,
    /// The card's versions when its first event was raised.
    pub before: Option<Versions>,
    /// When the card was first written to in this run, perhaps before a retry.
    pub touched_at: Option<Timestamp>,
    pub unproven: Option<UnprovenCard>,
    /// The card has had a flash of its own, which it gets once for each retry.
    pub had_flash: bool,
    pub had_activation: bool,
    /// `Failed` or `Skipped`, which stands until a retry.
    pub verdict: Option<(CardState, String)>,
}

/// A card that an attempt wrote to or restarted before it failed, and that no attempt has proven since.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct UnprovenCard {
    /// Tells the card from one that takes its place.
    pub serial: Option<String>,
    /// The card's baseline from before a reboot for another card's event. The card has no open event, so its stored
    /// baseline is overwritten by whatever it comes back with, such as a narrower link.
    pub baseline: Option<Baseline>,
}
