//! Stands in for both programs called xpu-smi (the old 1.x and the new 2.x), with their flags, their exit codes
//! and their lies.

use defib_common::PciAddress;
use serde_json::json;

use super::{
    firmware::Image,
    machine::{Depth, GPU_DRIVER, Machine, Symptom},
    tools::{Quirk, ToolOutput, flag_value},
};

/// The firmware types that `updatefw -t` takes in 1.x.
const OLD_TYPES: [&str; 9] =
    ["GFX", "GFX_DATA", "GFX_CODE_DATA", "GFX_PSCBIN", "AMC", "FAN_TABLE", "VR_CONFIG", "OPROM_CODE", "OPROM_DATA"];
/// The firmware types that `updatefw -t` takes in 2.x, each with the part that it flashes.
const NEW_TYPES: [(&str, &str); 6] = [
    ("GFX", "GFX"),
    ("GFX_DATA", "GFX_DATA"),
    ("FDO", "GFX"),
    ("AMC", "AMC"),
    ("OP_CODE", "OPROM_CODE"),
    ("OP_DATA", "OPROM_DATA"),
];

#[derive(Clone, Copy, PartialEq)]
enum FlashMode {
    Normal,
    /// The firmware type FDO.
    DescriptorOverride,
}

impl Machine {
    fn xpu_smi_release(&self) -> &str {
        self.tools.xpu_smi.as_deref().unwrap_or_default()
    }

    /// The GPUs that Level Zero enumerates.
    fn level_zero_gpus(&self) -> Vec<PciAddress> {
        let is_seen = |address: &PciAddress| {
            let function = &self.functions[address];
            function.driver.as_deref() == Some(GPU_DRIVER) && function.physical.is_none() && self.is_reachable(*address)
        };
        self.listed().filter(is_seen).collect()
    }

    /// The GPUs that `-d` selects, by index or by address. A missing or empty `-d` means every card.
    fn selected_gpus(&self, arguments: &[&str]) -> Result<Vec<PciAddress>, ToolOutput> {
        let Some(named) = flag_value(arguments, "-d").filter(|named| !named.is_empty()) else {
            return Ok(self.level_zero_gpus());
        };
        let is_named =
            |(index, address): &(usize, PciAddress)| [index.to_string(), address.to_string()].contains(&named.into());
        let found = self.level_zero_gpus().into_iter().enumerate().find(is_named).map(|(_, address)| vec![address]);
        found.ok_or_else(|| {
            if self.xpu_smi_release().starts_with("1.") {
                (4, "Error: device not found".into())
            } else {
                (1, format!("Error: Device handle not found for device ID '{named}'."))
            }
        })
    }

    fn is_confirmed(&self, arguments: &[&str]) -> bool {
        arguments.contains(&"-y") && !self.has_quirk(Quirk::IgnoresYes)
    }

    pub fn xpu_smi(&mut self, arguments: &[&str]) -> ToolOutput {
        // Starting Level Zero opens every card.
        for gpu in self.level_zero_gpus() {
            self.wake(gpu);
        }
        let release = self.xpu_smi_release();
        let is_old = release.starts_with("1.");
        let result = match arguments.first().copied() {
            Some("-v") => {
                Ok((0, format!("CLI:\n    Version: {release}.20260601\n\nService:\n    Version: {release}.20260601\n")))
            }
            Some("discovery") => self.discovery(arguments),
            Some("updatefw") if is_old => self.old_updatefw(arguments),
            Some("updatefw") => self.new_updatefw(arguments),
            Some("amc") if !is_old => self.amc(arguments),
            _ => Err((2, "The following argument was not expected".into())),
        };
        result.unwrap_or_else(|failure| failure)
    }

    fn discovery(&self, arguments: &[&str]) -> Result<ToolOutput, ToolOutput> {
        let describe = |address: &PciAddress| {
            let gpu = &self.functions[address];
            let mut card = json!({ "pci_bdf_address": address, "serial_number": gpu.serial.map(|serial| format!("LQ{serial:X}")) });
            for part in ["GFX", "GFX_DATA", "GFX_PSCBIN", "AMC", "OPROM_CODE", "OPROM_DATA"] {
                let version = if gpu.has_symptom(Symptom::Survivability) { "" } else { gpu.chip.version(part) };
                card[format!("{}_firmware_version", part.to_lowercase())] = json!(version);
            }
            card
        };
        let cards: Vec<_> = self.selected_gpus(arguments)?.iter().map(describe).collect();
        let answer = if arguments.contains(&"-d") { json!(cards.first()) } else { json!({ "device_list": cards }) };
        Ok((0, format!("{answer:#}\n")))
    }

    /// Returns whether every card accepted the image. A card without an AMC skips an AMC image, and is no failure.
    fn flash_gpus(&mut self, gpus: &[PciAddress], part: &str, image: &Image, mode: FlashMode) -> bool {
        if self.has_quirk(Quirk::Pretends) {
            return true;
        }
        let by_override = mode == FlashMode::DescriptorOverride;
        let mut is_accepted = true;
        for &address in gpus {
            self.update(address, |gpu| {
                let needs_override = gpu.chip.offers_override && gpu.has_symptom(Symptom::Survivability);
                if part != "AMC" || !gpu.chip.lacks_amc {
                    is_accepted &= by_override == needs_override && gpu.chip.flash(part, image);
                }
            });
        }
        is_accepted
    }

    fn old_updatefw(&mut self, arguments: &[&str]) -> Result<ToolOutput, ToolOutput> {
        let part =
            flag_value(arguments, "-t").filter(|part| OLD_TYPES.contains(part)).ok_or((2, "Error: bad type".into()))?;
        if arguments.contains(&"--force") && !matches!(part, "GFX" | "GFX_PSCBIN") {
            return Err((2, "Error: --force is for GFX and GFX_PSCBIN".into()));
        }
        if part == "AMC" && arguments.contains(&"-d") {
            return Err((24, "Error: AMC firmware cannot be updated on a single device".into()));
        }
        let gpus = self.selected_gpus(arguments)?;
        let image =
            flag_value(arguments, "-f").and_then(Image::read).ok_or((29, "Error: invalid firmware image".into()))?;
        let is_json = arguments.contains(&"-j") || self.has_quirk(Quirk::AnswersInJson);
        if !is_json && !self.is_confirmed(arguments) {
            return Ok((0, "Do you want to continue? (y/n) update aborted".into()));
        }
        let is_accepted = self.flash_gpus(&gpus, part.trim_end_matches("_CODE_DATA"), &image, FlashMode::Normal);
        // In JSON, a failure exits with 0 too.
        Ok(match (is_accepted, is_json) {
            (true, true) => (0, r#"{"result": "OK"}"#.into()),
            (false, true) => (0, r#"{"errno": 41, "result": "FAILED"}"#.into()),
            (true, false) => (0, "[==========] 100 %\r\nFirmware update successful.".into()),
            (false, false) => (41, "Error: Update firmware failed".into()),
        })
    }

    fn new_updatefw(&mut self, arguments: &[&str]) -> Result<ToolOutput, ToolOutput> {
        if let Some(flag) = arguments.iter().find(|word| ["--recovery", "-u", "-p"].contains(word)) {
            return Err((1, format!("Error: Unknown option {flag}")));
        }
        let asked = flag_value(arguments, "-t").unwrap_or_default().to_uppercase();
        let (_, part) =
            NEW_TYPES.iter().find(|(name, _)| *name == asked).ok_or((1, "Error: Invalid firmware type".into()))?;
        let mut gpus = self.selected_gpus(arguments)?;
        let image =
            flag_value(arguments, "-f").and_then(Image::read).ok_or((1, "Error: Invalid firmware image".into()))?;
        if *part == "AMC" && self.has_quirk(Quirk::MissesAmc) {
            gpus.clear();
        }
        let mode = if asked == "FDO" { FlashMode::DescriptorOverride } else { FlashMode::Normal };
        if !self.flash_gpus(&gpus, part, &image, mode) {
            return Ok((1, "Error: Failed to update firmware for device 0.".into()));
        }
        let output =
            "\x1b[2KFirmware progress for device 0: ### 100%\nFirmware update operation completed successfully.";
        Ok((0, output.into()))
    }

    /// The `amc` subcommand, which has a card's management controller power-cycle the GPU.
    fn amc(&mut self, arguments: &[&str]) -> Result<ToolOutput, ToolOutput> {
        let is_first_release = self.xpu_smi_release() == "2.0.0";
        if arguments.contains(&"--gpuReset") {
            return Err((1, "Error: Unknown option --gpuReset".into()));
        }
        if !arguments.contains(&"--gpureset") || self.has_quirk(Quirk::DropsOperation) {
            // The help of 2.0.0 spells the flag in a way that the tool itself rejects.
            let flag = if is_first_release { "--gpuReset" } else { "--gpureset" };
            return Ok((0, format!("Usage: xpu-smi amc {flag} -d [deviceId or BDF]")));
        }
        let with_amc: Vec<_> =
            self.level_zero_gpus().into_iter().filter(|gpu| !self.functions[gpu].chip.lacks_amc).collect();
        // The bug of 2.0.0: xpu-smi reads the digits that a BDF begins with, and takes them for the number of an AMC.
        let digits = flag_value(arguments, "-d").and_then(|named| named.split(':').next()?.parse::<usize>().ok());
        let has_bug = is_first_release || self.has_quirk(Quirk::ResetsWrongCard);
        let mistaken_index = if has_bug { digits } else { None };
        let mut gpus = match mistaken_index {
            Some(index) => with_amc.get(index).copied().into_iter().collect(),
            None => self.selected_gpus(arguments)?,
        };
        gpus.retain(|gpu| with_amc.contains(gpu));
        if gpus.is_empty() {
            return Err((1, "No AMC devices found or enumeration failed.".into()));
        }
        if !self.is_confirmed(arguments) {
            return Ok((0, "Do you want to continue? (yes/no): Operation cancelled!".into()));
        }
        if !self.has_quirk(Quirk::Pretends) {
            for &gpu in &gpus {
                let bridge = self.functions[&gpu].parent.unwrap_or(gpu);
                if mistaken_index.is_none() {
                    self.remove(gpu);
                }
                self.apply_remedy(gpu, Depth::Power);
                self.rescan(bridge);
            }
        }
        let place = mistaken_index.map_or(format!("{} device(s)", gpus.len()), |index| format!("device {index}"));
        Ok((0, format!("GPU reset successfully completed on {place} via AMC")))
    }
}

#[cfg(test)]
mod tests {
    use super::{super::layout::eight_gpus, *};

    const GPU: &str = "0000:07:00.0";

    /// Returns what was said, and the cards that were flashed or reset.
    fn run(release: &str, image: &str, line: &str) -> (ToolOutput, Vec<String>) {
        let mut machine = eight_gpus();
        let file = tempfile::NamedTempFile::new().unwrap();
        machine.tools.xpu_smi = Some(release.into());
        machine.update("0b:00.0".parse().unwrap(), |gpu| gpu.chip.lacks_amc = true);
        std::fs::write(&file, image).unwrap();
        let line = line.replace("FILE", file.path().to_str().unwrap());
        let said = machine.xpu_smi(&line.split(' ').collect::<Vec<_>>());
        let is_changed = |gpu: &&PciAddress| {
            let gpu = &machine.functions[gpu];
            gpu.resets > 0 || ["GFX", "AMC"].iter().any(|part| gpu.chip.staged_version(part).is_some())
        };
        (said, machine.level_zero_gpus().iter().filter(is_changed).map(ToString::to_string).collect())
    }

    #[test]
    fn it_exits_with_0_having_done_nothing_wherever_the_real_one_does() {
        for (release, image, line, words) in [
            ("1.3.7", "2\nreject", format!("updatefw -d {GPU} -t GFX -f FILE -j"), r#""errno": 41"#),
            ("1.3.7", "2", format!("updatefw -d {GPU} -t GFX -f FILE"), "update aborted"),
            ("2.1.0", "2", format!("amc --gpureset -d {GPU}"), "Operation cancelled!"),
            ("2.1.0", "2", format!("amc -d {GPU} -y"), "Usage:"),
            ("2.1.0", "2", "updatefw -d 0000:0b:00.0 -t AMC -f FILE".into(), "completed successfully"),
        ] {
            let ((code, said), changed) = run(release, image, &line);
            assert!(code == 0 && said.contains(words) && changed.is_empty(), "{line}: {code} {said} {changed:?}");
        }
    }

    #[test]
    fn its_first_release_resets_the_wrong_card_and_no_device_means_all() {
        assert_eq!(run("2.0.0", "", &format!("amc --gpureset -d {GPU} -y")).1, ["0000:03:00.0"]);
        assert_eq!(run("2.1.0", "", &format!("amc --gpureset -d {GPU} -y")).1, [GPU]);
        assert_eq!(run("2.1.0", "2", "updatefw -t GFX -f FILE").1.len(), 8);
    }
}
