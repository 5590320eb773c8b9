//! What the journal holds of a device.

use std::time::Duration;

use defib_common::resources::{CardIdentity, Device, EventReason, HealthCause, TestFigures, TestResult};
use jiff::Timestamp;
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
    /// It is kept, because a faulty card may no longer say who it is.
    #[serde(default)]
    pub board: Board,
    #[serde(default)]
    pub tests: TestState,
}

/// What is known of a card's tests under load.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct TestState {
    pub last: Option<TestResult>,
    /// The figures of the last test that had any.
    pub latest_figures: Option<TestFigures>,
    /// The figures before those, less the slow ones, oldest first.
    pub earlier_figures: Vec<TestFigures>,
    /// The card is new to this agent, and has not had the tests for a first start.
    pub is_new: bool,
    /// When the last periodic test, or that of the first start, began.
    pub last_scheduled: Option<Timestamp>,
    /// A check with tests is running. If the host goes down meanwhile, the next boot does not begin another.
    pub is_under_check: bool,
    /// The card has had a fault during the running check with tests, so a restarted agent must not begin another.
    pub must_not_repeat_check: bool,
    /// While a scheduled or requested test runs: the result that the next agent records if this one never does.
    pub if_interrupted: Option<TestResult>,
}

impl DeviceRecord {
    /// The card's names, with a serial number that it may share with other cards.
    pub fn names(&self) -> CardIdentity {
        CardIdentity {
            model: self.info.function.model(),
            serial: self.info.serial.clone(),
            board_serial: self.board.serial.clone(),
            uuid: self.board.uuid.clone(),
        }
    }

    /// What the card must be brought back to, for an event with findings of these causes.
    pub fn baseline_after(&self, had_fault: bool, causes: Vec<HealthCause>) -> Baseline {
        let mut baseline = self.baseline.after(had_fault);
        // The baseline has followed the link down, since the card had no event then.
        if causes.contains(&HealthCause::LinkWidth) {
            baseline.link_width = baseline.link_width.max(self.widest_link);
        }
        Baseline { causes, ..baseline }
    }
}

/// What a card's driver says of the card and of itself.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Board {
    pub uuid: Option<String>,
    pub serial: Option<String>,
    pub vbios: Option<String>,
    pub driver_version: Option<String>,
}

impl Board {
    /// Takes in a new reading. What that lacks stays as it was.
    pub fn update(&mut self, read: Self) {
        self.uuid = read.uuid.or(self.uuid.take());
        self.serial = read.serial.or(self.serial.take());
        self.vbios = read.vbios.or(self.vbios.take());
        self.driver_version = read.driver_version.or(self.driver_version.take());
    }

    pub fn add_to(&self, mut device: Device) -> Device {
        if let Some(vbios) = &self.vbios {
            device.firmware.insert(Device::VBIOS.into(), vbios.clone());
            // The message would only say that defib has no tool to flash this card with.
            device.firmware_message = None;
        }
        let driver_version = if device.driver.is_some() { self.driver_version.clone() } else { None };
        Device { uuid: self.uuid.clone(), board_serial: self.serial.clone(), driver_version, ..device }
    }
}
