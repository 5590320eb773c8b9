//! Finds the GPUs' add-in management controllers (AMCs) in a BMC's inventory, and pushes firmware to them.

use std::{fs::File, path::Path, time::Duration};

use defib_common::text::printable;
use reqwest::{
    Url,
    blocking::multipart::{Form, Part},
};
use serde_json::{Value, json};

use super::{Bmc, PostError, answer::items};
use crate::grant::Grant;

/// A BMC can take an image at as little as 100 KiB/s, and some flash it before they answer.
const PUSH_LIMIT: Duration = Duration::from_secs(900);
/// Words that mark the images that an inventory lists beside the one that runs.
const INACTIVE_IMAGES: [&str; 3] = ["backup", "available", "previous"];
const OPERATION: &str = "the AMC update";

/// An AMC in the BMC's firmware inventory. `path` is the path of its Redfish resource.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Component {
    pub path: String,
    pub version: String,
}

/// What the BMC's UpdateService says about pushing firmware to this host's AMCs.
struct UpdateService {
    push_url: Url,
    max_bytes: Option<u64>,
    amcs: Vec<Component>,
}

impl Bmc {
    /// This host's AMCs and their versions. Fails if there is no AMC, or no way to push firmware to one.
    pub fn amc_inventory(&self) -> Result<Vec<Component>, String> {
        Ok(self.update_service()?.amcs)
    }

    /// Pushes the file, under `name`, to every AMC of this host. Returns the path of the BMC's task, unless the BMC
    /// finished at once.
    pub fn push_amc(&self, _: &Grant, file: &Path, name: &str) -> Result<Option<String>, PostError> {
        let update_service = self.update_service().map_err(PostError::Refused)?;
        let form = self.form(&update_service, file, name).map_err(PostError::Refused)?;
        let answer = self.service.post(OPERATION, &update_service.push_url, PUSH_LIMIT, |post| post.multipart(form))?;
        self.task_started_by(&answer).map_err(|why| self.service.unknown(OPERATION, &why))
    }

    fn update_service(&self) -> Result<UpdateService, String> {
        self.proven_system()?;
        let service = &self.service;
        let updates = service.read(&service.link(&self.root, "UpdateService")?)?;
        if updates["ServiceEnabled"] == false {
            return Err(format!("{service} has its UpdateService disabled; enable it"));
        }
        let push_link = updates["MultipartHttpPushUri"].as_str();
        let push_link =
            push_link.ok_or_else(|| format!("{service} offers no MultipartHttpPushUri; update the BMC's firmware"))?;
        let push_url = service.resolve(push_link)?;
        let mut amcs = Vec::new();
        for (url, member) in service.members(&service.link(&updates, "FirmwareInventory")?)? {
            if !is_running_amc(&member) || self.belongs_to_neighbour(&member) {
                continue;
            }
            let Some(version) = member["Version"].as_str().filter(|version| !version.trim().is_empty()) else {
                let path = service.quote(url.path());
                return Err(format!(
                    "{service} gives no Version for {path}, so no update can be proven; restart the BMC"
                ));
            };
            amcs.push(Component { path: url.path().into(), version: printable(version, 200) });
        }
        if amcs.is_empty() {
            return Err(format!("{service} lists no AMC of this host; check that the BMC supports these GPUs"));
        }
        // Zero is how some services say that they state no limit.
        Ok(UpdateService {
            push_url,
            max_bytes: updates["MaxImageSizeBytes"].as_u64().filter(|&bytes| bytes > 0),
            amcs,
        })
    }

    /// Whether the BMC ties the inventory's member to another host of the chassis, which nobody has drained.
    fn belongs_to_neighbour(&self, member: &Value) -> bool {
        let links = items(&member["RelatedItem"]).iter().filter_map(|item| item["@odata.id"].as_str());
        let folder = |url: &Url| format!("{}/", url.path().trim_end_matches('/'));
        links
            .filter_map(|link| self.service.resolve(link).ok())
            .any(|related| self.neighbours.iter().any(|system| folder(&related).starts_with(&folder(system))))
    }

    /// The multipart body of the push: the AMCs to update, and the image.
    fn form(&self, update_service: &UpdateService, path: &Path, name: &str) -> Result<Form, String> {
        let name = printable(name, 255);
        let unreadable = |error| format!("{} cannot be read: {error}; fetch {name} again", path.display());
        let file = File::open(path).map_err(unreadable)?;
        let metadata = file.metadata().map_err(unreadable)?;
        let size = metadata.len();
        if !metadata.is_file() || size == 0 {
            return Err(format!("{name} is empty or not a file; check that it is the AMC's image"));
        }
        if let Some(limit) = update_service.max_bytes.filter(|&limit| size > limit) {
            let service = &self.service;
            return Err(format!(
                "{name} has {size} bytes, and {service} takes {limit}; check that it is the AMC's image"
            ));
        }
        let targets: Vec<_> = update_service.amcs.iter().map(|amc| &amc.path).collect();
        let parameters = json!({"Targets": targets, "@Redfish.OperationApplyTime": "Immediate"});
        let typed = |part: Part, media_type| part.mime_str(media_type).map_err(|error| error.to_string());
        // With its length known the request is not chunked, which many BMCs cannot read.
        let image = Part::reader_with_length(file, size).file_name(name);
        Ok(Form::new()
            .part("UpdateParameters", typed(Part::text(parameters.to_string()), "application/json")?)
            .part("UpdateFile", typed(image, "application/octet-stream")?))
    }
}

fn is_running_amc(member: &Value) -> bool {
    let labels = [&member["Id"], &member["Name"]].map(|label| label.as_str().unwrap_or_default());
    let mentions = |prefix: &str| labels.iter().any(|label| starts_a_word(label, prefix));
    mentions("amc") && !INACTIVE_IMAGES.into_iter().any(mentions) && member["Status"]["State"] != "Absent"
}

/// Whether a word of `text` starts with `prefix`, in any case. A word starts after anything but a letter, and at a
/// capital that follows a small letter.
fn starts_a_word(text: &str, prefix: &str) -> bool {
    let bytes = text.as_bytes();
    bytes.windows(prefix.len()).enumerate().any(|(at, window)| {
        let is_start = bytes[..at].last().is_none_or(|before| {
            !before.is_ascii_alphabetic() || (before.is_ascii_lowercase() && bytes[at].is_ascii_uppercase())
        });
        is_start && window.eq_ignore_ascii_case(prefix.as_bytes())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_amc_is_known_by_a_word_and_its_copies_are_not() {
        for label in ["AMC", "amc0", "GPU_1_AMC", "GpuAmc2", "GPU0AMC", "Flex 170 aMc firmware", "AMCFirmware"] {
            assert!(is_running_amc(&json!({"Id": label})) && is_running_amc(&json!({"Name": label})), "{label}");
        }
        for label in ["", "BMC", "RAMCache", "DramController", "AMC_Backup", "amcBackup", "Previous-1-AMC"] {
            assert!(!is_running_amc(&json!({"Id": label})), "{label}");
        }
        assert!(!is_running_amc(&json!({"Id": "Available-108255", "Name": "AMC"})));
        assert!(!is_running_amc(&json!({"Id": "AMC3", "Status": {"State": "Absent"}})));
    }
}
