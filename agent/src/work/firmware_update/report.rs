//! Reports each card's state in an update, for the gate and for people.

use defib_common::{
    resources::{
        CardResult, CardState, FirmwareType, Resolved, ResolvedFile, UpdateFile, UpdateOrder, UpdateReport,
        VersionChange,
    },
    text::printable,
};

use super::{FirmwareUpdates, cards_of, files_of, needs_files};
use crate::{
    firmware::VersionStatus,
    node_state::NodeState,
    state::{CardProgress, DeviceRecord},
    vendor::tool::tool_for,
};

impl FirmwareUpdates {
    pub(super) fn update_report(&self, node: &NodeState, order: &UpdateOrder) -> UpdateReport {
        let cards = self.card_results(node, order);
        let mut resolved = None;
        let mut unfetched = None;
        if needs_files(order) && !cards.is_empty() {
            let files = files_of(order);
            let resolve = |file: UpdateFile| {
                Some(ResolvedFile { filename: file.filename, checksum: file.checksum?, version: file.version })
            };
            match files.usable(node) {
                Ok(fetched) => {
                    let files = files.resolved(node).into_iter().filter_map(resolve).collect();
                    resolved = Some(Resolved { image: fetched.image.clone(), files });
                }
                Err(cause) => unfetched = Some(cause),
            }
        }
        UpdateReport {
            name: order.name.clone(),
            run: order.run.clone(),
            retry: order.retry,
            resolved,
            unfetched,
            cards,
        }
    }

    pub(super) fn card_results(&self, node: &NodeState, order: &UpdateOrder) -> Vec<CardResult> {
        let files = files_of(order).resolved(node);
        let result = |device: &DeviceRecord| {
            let address = device.info.address();
            let card = self.card(&order.name, address).cloned().unwrap_or_default();
            let (state, message) = self.card_state(node, order, device, &files, &card);
            let change = |file: &UpdateFile| VersionChange {
                r#type: file.r#type,
                before: file
                    .r#type
                    .version_source()
                    .and_then(|part| card.before.as_ref()?.get(<&str>::from(part)).cloned()),
                current: device.firmware.reading.version(file.r#type).cloned(),
                target: file.version.clone(),
            };
            let serial = device.info.serial.clone();
            let versions = files.iter().map(change).collect();
            let message = message.map(|message| printable(&message, 400));
            CardResult { node_name: None, address, serial, state, message, event_id: card.event_id.clone(), versions }
        };
        cards_of(node, order).map(result).collect()
    }

    /// The card's state in the update, and a message that explains the state. The first rule that applies decides.
    fn card_state(
        &self,
        node: &NodeState,
        order: &UpdateOrder,
        device: &DeviceRecord,
        files: &[UpdateFile],
        card: &CardProgress,
    ) -> (CardState, Option<String>) {
        let address = device.info.address();
        let tracked = node.events.open_for(address);
        let has_failed_event = tracked
            .is_some_and(|tracked| tracked.event.final_failure().is_some() && !self.may_take_over(order, tracked));
        let event = tracked.map(|tracked| &tracked.event);
        let statuses: Vec<_> = files.iter().map(|file| device.firmware.version_status(file)).collect();
        let version_refusal = statuses.iter().find_map(|status| match status {
            VersionStatus::Refused(why) => Some(why.clone()),
            _ => None,
        });
        let is_version_refused = version_refusal.is_some() && device.firmware.reading.error.is_none();
        let obstacle = tool_refusal(order, device, files).or(version_refusal).or(uncovered_failed_flash(device, files));
        let is_readable = tool_for(&device.info.function.ids).is_ok() && device.info.present;

        if let Some((state, why)) = &card.verdict {
            return (*state, Some(why.clone()));
        }
        if let Some(event) = event {
            if event.rollout.as_ref() == Some(&order.name) && event.running_attempt().is_some() {
                return (CardState::Updating, Some(event.state_message.clone()));
            }
            if event.ordered_by().is_none() || has_failed_event {
                return (CardState::Skipped, Some(format!("it has an open event, {} ({})", event.id, event.reason)));
            }
        }
        if is_readable && !node.devices.has_current_versions(address) {
            return (CardState::Reading, None);
        }
        if let Some(why) = obstacle {
            let state = if card.touched_at.is_none() {
                CardState::Skipped
            } else if is_version_refused {
                // Failing stops the update, and only a stopped update can be given allowDowngrade.
                CardState::Failed
            } else {
                // The card's tool may have failed only for a moment, and is asked again until the node's time is up.
                CardState::Reading
            };
            return (state, Some(why));
        }
        if statuses.contains(&VersionStatus::Due) {
            if card.had_flash || card.had_activation {
                return (CardState::Failed, Some("it does not run the firmware that it was given".into()));
            }
            return (CardState::Pending, device.firmware.reading.readout.warning.clone());
        }
        if statuses.contains(&VersionStatus::Staged) {
            return (CardState::Staged, Some("it runs the firmware once it is restarted".into()));
        }
        // The card's versions are right, but the card has not been proven since an attempt that failed.
        if card.unproven.is_some() || event.is_some_and(|event| event.unproven) {
            return (CardState::Pending, None);
        }
        let state = if card.touched_at.is_some() { CardState::Updated } else { CardState::UpToDate };
        (state, None)
    }
}

/// Why the vendor's tool cannot flash one of the files. AMC firmware is left out if the update has a secret for it.
fn tool_refusal(order: &UpdateOrder, device: &DeviceRecord, files: &[UpdateFile]) -> Option<String> {
    let tool = tool_for(&device.info.function.ids);
    let reading = &device.firmware.reading;
    let reach = |file: &UpdateFile| {
        let tool = tool.clone()?;
        let release = reading.release.as_ref().ok_or(reading.error.clone().unwrap_or_default())?;
        tool.reach(release, file.r#type)
    };
    let flashed_by_tool = files.iter().filter(|file| file.r#type != FirmwareType::Amc || order.amc_secret().is_none());
    flashed_by_tool.map(reach).find_map(Result::err)
}

/// Describes a part of the card whose flash has failed, and for which the update has no file.
fn uncovered_failed_flash(device: &DeviceRecord, files: &[UpdateFile]) -> Option<String> {
    let part = device.firmware.partly_flashed.iter().find(|part| files.iter().all(|file| file.r#type != **part))?;
    Some(format!("a flash of its {part} firmware failed, and this update would not mend that"))
}
