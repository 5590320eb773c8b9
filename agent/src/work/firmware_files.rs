//! Turns the files that a plan or an update names into the parts of a flash: what each file is, and which cards it
//! would be written to.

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

/// Fetches firmware files, and has the vendor's tool inspect each file.
#[derive(PartialEq)]
pub struct FetchFirmware {
    request: FetchRequest,
    types: Vec<FirmwareType>,
    model: DeviceIds,
}

pub struct FetchedFirmware {
    fetched: Fetched,
    /// Each file's version, if the file itself states one.
    versions: Vec<Option<String>>,
}

impl Preflight for FetchFirmware {
    type Output = FetchedFirmware;
    const WAITING_MESSAGE: &str = "fetching the firmware";
    const FAILURE: StateReason = StateReason::NoFirmware;

    fn run(&self, setup: &Setup, progress: &dyn Fn(String), cancel: &AtomicBool) -> Result<FetchedFirmware, String> {
        let tool = tool_for(&self.model)?;
        let fetched = setup.store.fetch(&self.request, progress, cancel)?;
        let mut versions = Vec::new();
        for (file, &r#type) in fetched.files.iter().zip(&self.types) {
            // Check that the tool can see the file. A missing tool is no error here: that is reported with the card's
            // versions, and a flash through a BMC needs no tool.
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
        let types = files.iter().map(|file| file.r#type).collect();
        Self { fetch: FetchFirmware { request, types, model }, files }
    }

    /// The files, with checksums and versions filled in where they are known. What the plan or update states comes
    /// first, then what the fetched file shows, then the version on a card that was flashed with the file.
    pub fn resolved(&self, node: &NodeState) -> Vec<UpdateFile> {
        let output = node.preflights.output(&self.fetch).ok();
        let mut files = self.files.clone();
        for (index, file) in files.iter_mut().enumerate() {
            let cached = output.and_then(|output| output.fetched.files.get(index));
            file.checksum = file.checksum.take().or(cached.map(|cached| cached.digest.clone()));
            let version_in_file = || output?.versions.get(index)?.clone();
            let version_on_a_card =
                || node.devices.iter().find_map(|device| device.firmware.version_of(file.checksum.as_ref()?)).cloned();
            file.version = file.version.clone().or_else(version_in_file).or_else(version_on_a_card);
        }
        files
    }

    /// The fetched files. Fails until they are on the node, or if a file's version is not the one that was stated.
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
        let has_bmc = match amc_secret {
            Some(secret) => node.setup.access.names_bmc(secret).map_err(refused)?,
            None => false,
        };
        let mut parts = Vec::new();
        for (file, cached) in self.resolved(node).into_iter().zip(&fetched.files) {
            let is_due = is_due(&file)?;
            let by_redfish = has_bmc && file.r#type == FirmwareType::Amc;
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

/// The other cards that a flash of `device` writes to. Fails if one of them is another model.
fn other_cards_reached(
    node: &NodeState,
    device: &DeviceRecord,
    reach: Reach,
    part: FirmwareType,
) -> Result<Vec<PciAddress>, Cause> {
    let target = &device.info;
    let board = &device.firmware.reading.readout.board;
    let mut reached = Vec::new();
    for other in node.devices.present() {
        let address = other.info.address();
        let ids = other.info.function.ids;
        let reading = &other.firmware.reading;
        let is_reached = match reach {
            Reach::Device => false,
            Reach::Board => {
                target.card.has(&other.info.function) || (board.is_some() && reading.readout.board == *board)
            }
            // A card that was read, and has no such part, is not written to.
            Reach::EveryCard => reading.version(part).is_some() || reading.readout.running.is_empty(),
        };
        if !is_reached || address == target.address() || ids.vendor_id != target.function.ids.vendor_id {
            continue;
        }
        if ids.device_id != target.function.ids.device_id {
            return Err(refused(format!("{part} would also be written to {address}, another model")));
        }
        reached.push(address);
    }
    Ok(reached)
}
