//! From the files that a plan or an update names to the parts of a flash: what each is, and which cards it reaches.

use defib_common::{PciAddress, resources::*};

use super::{Engine, attempt_plans::refused, preflights::Preflight, state::DeviceRecord};
use crate::{
    firmware::{
        Part, is_same_version,
        source::{FetchRequest, Fetched},
    },
    vendor::tool::{Reach, tool_for},
};

/// The firmware that a plan or an update names.
pub struct Content {
    pub preflight: Preflight,
    pub files: Vec<UpdateFile>,
}

impl Content {
    pub fn new(source: &FirmwareSource, files: Vec<UpdateFile>, model: DeviceIds) -> Self {
        let named = files.iter().map(|file| (file.filename.clone(), file.checksum.clone())).collect();
        let (request, kinds) =
            (FetchRequest { source: source.clone(), files: named }, files.iter().map(|file| file.r#type).collect());
        Self { preflight: Preflight::Fetch { request, kinds, model }, files }
    }
}

impl Engine {
    /// The files with all that is known of them: from the order, then from the files, then from a card that runs one.
    pub(super) fn known_files(&self, content: &Content) -> Vec<UpdateFile> {
        let (output, mut files) = (self.preflight_output(&content.preflight).ok(), content.files.clone());
        for (index, file) in files.iter_mut().enumerate() {
            let cached = output.and_then(|output| output.fetched.as_ref()?.files.get(index));
            file.checksum = file.checksum.take().or(cached.map(|cached| cached.digest.clone()));
            let learnt = || {
                self.state
                    .devices
                    .values()
                    .find_map(|device| device.firmware.version_of(file.checksum.as_ref()?))
                    .cloned()
            };
            file.version = file.version.clone().or_else(|| output?.versions.get(index)?.clone()).or_else(learnt);
        }
        files
    }

    pub(super) fn parts(
        &self,
        device: &DeviceRecord,
        content: &Content,
        amc_secret: Option<&str>,
        is_due: impl Fn(&UpdateFile) -> Result<bool, Cause>,
    ) -> Result<(Vec<Part>, Option<String>), Cause> {
        let fetched = self.usable(content)?;
        let has_bmc = amc_secret.map_or(Ok(false), |secret| self.setup.access.names_bmc(secret)).map_err(refused)?;
        let mut parts = Vec::new();
        for (file, cached) in self.known_files(content).into_iter().zip(&fetched.files) {
            let (is_due, by_redfish) = (is_due(&file)?, has_bmc && file.r#type == FirmwareType::Amc);
            let reach = match by_redfish {
                true => Reach::EveryCard,
                false => {
                    self.tool(device).and_then(|(tool, release)| tool.reach(&release, file.r#type).map_err(refused))?
                }
            };
            parts.push(Part {
                kind: file.r#type,
                name: file.filename,
                digest: cached.digest.clone(),
                path: cached.path.clone(),
                version: file.version,
                allows_downgrade: file.allow_downgrade,
                is_due,
                by_redfish,
                shared_with: if is_due { self.reached(device, reach, file.r#type)? } else { Vec::new() },
            });
        }
        Ok((parts, fetched.image.clone()))
    }

    /// The files, once they are on the node and are what they are said to be.
    pub(super) fn usable(&self, content: &Content) -> Result<&Fetched, Cause> {
        let output = self.preflight_output(&content.preflight)?;
        for (file, found) in content.files.iter().zip(&output.versions) {
            if let Some((stated, found)) =
                file.version.as_ref().zip(found.as_ref()).filter(|(a, b)| !is_same_version(a, b))
            {
                return Err(StateReason::NoFirmware
                    .because(format!("{} is version {found}, not {stated}; correct `version`", file.filename)));
            }
        }
        output.fetched.as_ref().ok_or_else(|| refused("it has not been fetched"))
    }

    /// The other cards that a flash writes to.
    fn reached(&self, device: &DeviceRecord, reach: Reach, kind: FirmwareType) -> Result<Vec<PciAddress>, Cause> {
        let (own, board) = (&device.info, &device.firmware.reading.readout.board);
        let is_reached = |other: &&DeviceRecord| match reach {
            Reach::Device => false,
            Reach::Board => {
                own.card.has(&other.info.function)
                    || (board.is_some() && other.firmware.reading.readout.board == *board)
            }
            // A card that was read, and has no such part, is not written to.
            Reach::EveryCard => {
                other.firmware.reading.version(kind).is_some() || other.firmware.reading.readout.running.is_empty()
            }
        };
        let kin =
            self.state.devices.values().filter(|other| other.info.function.ids.vendor_id == own.function.ids.vendor_id);
        let others = kin.filter(|other| other.info.present && other.info.address() != own.address()).filter(is_reached);
        let check = |other: &DeviceRecord| match other.info.function.ids.device_id == own.function.ids.device_id {
            true => Ok(other.info.address()),
            false => Err(refused(format!("{kind} would also be written to {}, another model", other.info.address()))),
        };
        others.map(check).collect()
    }
}

pub fn content_of(order: &UpdateOrder) -> Content {
    let model = DeviceIds { vendor_id: order.vendor_id, device_id: order.device_id, ..DeviceIds::default() };
    Content::new(&order.source, order.files.clone(), model)
}

pub fn rescue_content(device: &DeviceRecord, policy: &Policy) -> Result<Content, Cause> {
    let ids = device.info.function.ids;
    let tool = tool_for(&ids).map_err(refused)?;
    let missing =
        || StateReason::NoFirmware.because("no plan names firmware for this card; add `firmware` to its plan");
    let Firmware { file, checksum, version, source } = policy.firmware.clone().ok_or_else(missing)?;
    let file = UpdateFile { r#type: tool.main_part(), filename: file, checksum, version, allow_downgrade: true };
    Ok(Content::new(&source, vec![file], ids))
}
