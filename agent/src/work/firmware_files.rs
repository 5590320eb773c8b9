//! From the files that a plan or an update names to the parts of a flash: what each is, and which cards it reaches.

use std::sync::atomic::AtomicBool;

use defib_common::{
    PciAddress,
    resources::{Cause, DeviceIds, FirmwareSource, FirmwareType, StateReason, UpdateFile},
};

use super::{card_plan, kind::refused};
use crate::{
    firmware::{
        Part, is_same_version,
        source::{FetchRequest, Fetched},
    },
    node_state::NodeState,
    preflight::Preflight,
    setup::Setup,
    state::DeviceRecord,
    vendor::tool::{Reach, path_argument, tool_for},
};

/// Fetches firmware files, and has the model's tool look at each.
#[derive(PartialEq)]
pub struct FetchFirmware {
    request: FetchRequest,
    types: Vec<FirmwareType>,
    model: DeviceIds,
}

pub struct FetchedFirmware {
    fetched: Fetched,
    /// Each file's version, where the file itself tells.
    versions: Vec<Option<String>>,
}

impl Preflight for FetchFirmware {
    type Output = FetchedFirmware;
    const DOING: &str = "fetching the firmware";
    const FAILURE: StateReason = StateReason::NoFirmware;

    fn run(&self, setup: &Setup, progress: &dyn Fn(String), cancel: &AtomicBool) -> Result<FetchedFirmware, String> {
        let tool = tool_for(&self.model)?;
        let fetched = setup.store.fetch(&self.request, progress, cancel)?;
        let mut versions = Vec::new();
        for (file, &r#type) in fetched.files.iter().zip(&self.types) {
            // A tool that is missing is reported with the card's versions, and a BMC needs none.
            if setup.host.check_tool(tool.program(), None).is_ok() {
                setup.host.check_tool(tool.program(), Some(&file.path)).map_err(|error| error.to_string())?;
            }
            let version = tool.image_version(&*setup.host, r#type, path_argument(&file.path)?);
            versions.push(version.map_err(|why| format!("{} is not usable: {why}", file.name))?);
        }
        Ok(FetchedFirmware { fetched, versions })
    }

    fn serves(&self, wanted: &Self, output: Option<&FetchedFirmware>) -> bool {
        match output {
            Some(output) if self.types == wanted.types && self.model.vendor_id == wanted.model.vendor_id => {
                self.request.serves(&wanted.request, &output.fetched)
            }
            _ => self == wanted,
        }
    }
}

/// The firmware that a plan or an update names.
pub struct FirmwareFiles {
    pub fetch: FetchFirmware,
    files: Vec<UpdateFile>,
}

impl FirmwareFiles {
    pub fn new(source: &FirmwareSource, files: Vec<UpdateFile>, model: DeviceIds) -> Self {
        let named = files.iter().map(|file| (file.filename.clone(), file.checksum.clone())).collect();
        let request = FetchRequest { source: source.clone(), files: named };
        Self { fetch: FetchFirmware { request, types: files.iter().map(|file| file.r#type).collect(), model }, files }
    }

    /// The files with all that is known of them: from their order, then from the files, then from a card that runs one.
    pub fn known(&self, node: &NodeState) -> Vec<UpdateFile> {
        let output = node.preflights.output(&self.fetch).ok();
        let mut files = self.files.clone();
        for (index, file) in files.iter_mut().enumerate() {
            let cached = output.and_then(|output| output.fetched.files.get(index));
            file.checksum = file.checksum.take().or(cached.map(|cached| cached.digest.clone()));
            let learnt =
                || node.devices.iter().find_map(|device| device.firmware.version_of(file.checksum.as_ref()?)).cloned();
            file.version = file.version.clone().or_else(|| output?.versions.get(index)?.clone()).or_else(learnt);
        }
        files
    }

    /// The files, once they are on the node and are what they are said to be.
    pub fn usable<'a>(&self, node: &'a NodeState) -> Result<&'a Fetched, Cause> {
        let output = node.preflights.output(&self.fetch)?;
        for (file, found) in self.files.iter().zip(&output.versions) {
            if let (Some(stated), Some(found)) = (&file.version, found)
                && !is_same_version(stated, found)
            {
                let message = format!("{} is version {found}, not {stated}; correct `version`", file.filename);
                return Err(StateReason::NoFirmware.because(message));
            }
        }
        Ok(&output.fetched)
    }

    /// The parts of a flash of `device`, and the container image that they came from.
    pub fn parts(
        &self,
        node: &NodeState,
        device: &DeviceRecord,
        amc_secret: Option<&str>,
        is_due: impl Fn(&UpdateFile) -> Result<bool, Cause>,
    ) -> Result<(Vec<Part>, Option<String>), Cause> {
        let fetched = self.usable(node)?;
        let has_bmc = amc_secret.map_or(Ok(false), |secret| node.setup.access.names_bmc(secret)).map_err(refused)?;
        let mut parts = Vec::new();
        for (file, cached) in self.known(node).into_iter().zip(&fetched.files) {
            let (is_due, by_redfish) = (is_due(&file)?, has_bmc && file.r#type == FirmwareType::Amc);
            let reach = if by_redfish {
                Reach::EveryCard
            } else {
                let (tool, release) = card_plan::tool(device)?;
                tool.reach(&release, file.r#type).map_err(refused)?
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
                shared_with: if is_due { other_cards_reached(node, device, reach, file.r#type)? } else { Vec::new() },
            });
        }
        Ok((parts, fetched.image.clone()))
    }
}

/// The other cards that a flash of `device` writes to.
fn other_cards_reached(
    node: &NodeState,
    device: &DeviceRecord,
    reach: Reach,
    part: FirmwareType,
) -> Result<Vec<PciAddress>, Cause> {
    let (own, board) = (&device.info, &device.firmware.reading.readout.board);
    let mut reached = Vec::new();
    for other in node.devices.present() {
        let (address, ids, reading) = (other.info.address(), other.info.function.ids, &other.firmware.reading);
        let is_reached = match reach {
            Reach::Device => false,
            Reach::Board => own.card.has(&other.info.function) || (board.is_some() && reading.readout.board == *board),
            // A card that was read, and has no such part, is not written to.
            Reach::EveryCard => reading.version(part).is_some() || reading.readout.running.is_empty(),
        };
        if !is_reached || address == own.address() || ids.vendor_id != own.function.ids.vendor_id {
            continue;
        }
        if ids.device_id != own.function.ids.device_id {
            return Err(refused(format!("{part} would also be written to {address}, another model")));
        }
        reached.push(address);
    }
    Ok(reached)
}
