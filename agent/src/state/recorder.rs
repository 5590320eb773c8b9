//! What the journal holds for the history, which is itself kept elsewhere.

use std::collections::{BTreeMap, BTreeSet};

use defib_common::{
    PciAddress,
    resources::{CardIdentity, EventId, HistoryRecord, RequestSpec},
};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct RecorderState {
    /// The records that are not yet known to be in the history, oldest first.
    pub unsent: Vec<HistoryRecord>,
    /// The finished events that have their record.
    pub recorded: BTreeSet<EventId>,
    /// The card that was last seen at each address.
    pub cards: BTreeMap<PciAddress, CardIdentity>,
    /// The card that each open event was raised for, which may have been swapped by the time that the event ends.
    pub event_cards: BTreeMap<EventId, CardIdentity>,
    /// The holds in force on a standalone host, each with the time at which it was first seen.
    pub holds: Vec<(RequestSpec, Timestamp)>,
}
