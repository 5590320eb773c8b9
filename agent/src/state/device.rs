//! What the journal holds of a device.

use std::time::Duration;

use defib_common::resources::EventReason;
use serde::{Deserialize, Serialize};

use crate::{
    firmware::CardFirmware,
    pci::{Baseline, DeviceInfo},
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct DeviceRecord {
    #[serde(rename = "profile")]
    pub info: DeviceInfo,
    pub baseline: Baseline,
    /// A dismissed fault that a probe can still see. It raises nothing again until it has cleared once.
    pub dismissed: Option<EventReason>,
    /// The card is due for a check, since something other than defib may have cured it.
    pub recheck: bool,
    #[serde(default)]
    pub firmware: CardFirmware,
    /// The most lanes that this card has had.
    pub widest_link: Option<u8>,
    /// The message with which a recovery that is still under way began, and the time that it was given.
    pub recovery: Option<(String, Duration)>,
}
