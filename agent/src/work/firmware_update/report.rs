//! Where each card stands in an update, for the gate and for people.

use defib_common::{
    resources::{
        CardResult, CardState, FirmwareType, RecoveryEvent, Resolved, ResolvedFile, UpdateFile, UpdateOrder,
        UpdateReport, VersionChange,
    },
    text::printable,
};

use super::{FirmwareUpdates, cards_of, files_of, is_fetching};
use crate::{
    firmware::VersionStatus,
    node_state::NodeState,
    state::{CardProgress, DeviceRecord},
    vendor::tool::tool_for,
};

impl FirmwareUpdates {
    pub(super) fn update_report(&self, node: &NodeState, order: &UpdateOrder) -> UpdateReport {
        let cards = self.results(node, order);
        let (mut resolved, mut unfetched) = (None, None);
        if is_fetching(order) && !cards.is_empty() {
            let files = files_of(order);
            let resolve = |file: UpdateFile| {
                Some(ResolvedFile { filename: file.filename, checksum: file.checksum?, version: file.version })
            };
            match files.usable(node) {
                Ok(fetched) => {
                    let files = files.known(node).into_iter().filter_map(resolve).collect();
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

    pub(super) fn results(&self, node: &NodeState, order: &UpdateOrder) -> Vec<CardResult> {
        let files = files_of(order).known(node);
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
            let (serial, versions) = (device.info.serial.clone(), files.iter().map(change).collect());
            let message = message.map(|message| printable(&message, 400));
            CardResult { node_name: None, address, serial, state, message, event_id: card.event_id.clone(), versions }
        };
        cards_of(node, order).map(result).collect()
    }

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
        let is_stranded = tracked
            .is_some_and(|tracked| tracked.event.final_failure().is_some() && !self.may_take_over(order, tracked));
        let event = tracked.map(|tracked| &tracked.event);
        let unmended =
            device.firmware.partly_flashed.iter().find(|part| files.iter().all(|file| file.r#type != **part));
        let unmended =
            unmended.map(|part| format!("a flash of its {part} firmware failed, and this update would not mend that"));
        let statuses: Vec<_> = files.iter().map(|file| device.firmware.version_status(file)).collect();
        let bar = statuses
            .iter()
            .find_map(|status| if let VersionStatus::Refused(why) = status { Some(why.clone()) } else { None });
        let unable = || {
            let (tool, reading) = (tool_for(&device.info.function.ids), &device.firmware.reading);
            let by_tool = files.iter().filter(|file| file.r#type != FirmwareType::Amc || order.amc_secret().is_none());
            let reach = |file: &UpdateFile| {
                tool.clone()?
                    .reach(reading.release.as_ref().ok_or(reading.error.clone().unwrap_or_default())?, file.r#type)
            };
            by_tool.map(reach).find_map(Result::err)
        };
        let is_own = |event: &RecoveryEvent| event.rollout.as_ref() == Some(&order.name);
        let has = |status| statuses.contains(&status);
        let is_readable = tool_for(&device.info.function.ids).is_ok() && device.info.present;
        let is_refused = bar.is_some() && device.firmware.reading.error.is_none();
        match (&card.verdict, event, unable().or(bar).or(unmended)) {
            (Some((state, why)), ..) => (*state, Some(why.clone())),
            (_, Some(event), _) if is_own(event) && event.running_attempt().is_some() => {
                (CardState::Updating, Some(event.state_message.clone()))
            }
            (_, Some(event), _) if event.ordered_by().is_none() || is_stranded => {
                (CardState::Skipped, Some(format!("it has an open event, {} ({})", event.id, event.reason)))
            }
            _ if is_readable && !node.devices.has_current_versions(address) => (CardState::Reading, None),
            // Only a stopped update can be given allowDowngrade.
            (.., Some(why)) if card.touched_at.is_some() && is_refused => (CardState::Failed, Some(why)),
            // Its tool may have failed for a moment, and is asked again until the node's time is up.
            (.., Some(why)) if card.touched_at.is_some() => (CardState::Reading, Some(why)),
            (.., Some(why)) => (CardState::Skipped, Some(why)),
            _ if has(VersionStatus::Due) && (card.had_flash || card.had_activation) => {
                (CardState::Failed, Some("it does not run the firmware that it was given".into()))
            }
            _ if has(VersionStatus::Due) => (CardState::Pending, device.firmware.reading.readout.warning.clone()),
            _ if has(VersionStatus::Staged) => {
                (CardState::Staged, Some("it runs the firmware once it is restarted".into()))
            }
            // Its versions are right, but it has not been proven since a flash that failed.
            (_, Some(event), _) if event.unproven => (CardState::Pending, None),
            _ => (if card.touched_at.is_some() { CardState::Updated } else { CardState::UpToDate }, None),
        }
    }
}
