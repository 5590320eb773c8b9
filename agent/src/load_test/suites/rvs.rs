//! AMD's ROCm Validation Suite, in a release that has test levels (`rvs -r`).

use defib_common::PciAddress;

use super::{Results, Suite, ask};
use crate::host::Host;

pub struct Rvs;

const PROGRAM: &str = "rvs";

impl Suite for Rvs {
    fn program(&self) -> &'static str {
        PROGRAM
    }

    fn arguments(&self, host: &dyn Host, card: PciAddress, level: u8) -> Result<Vec<String>, String> {
        let exit = ask(host, PROGRAM, &["-g"])?;
        let ids = gpu_ids(&exit.output, card);
        if ids.is_empty() {
            return Err(format!("rvs -g does not list {card}: it {exit}"));
        }
        // The suite's own level 1 runs nothing on the GPU. Its JSON goes to a file, and another root's files are hard
        // to reach.
        Ok(["-r", &(level + 1).to_string(), "-i", &ids.join(","), "-j", "/dev/stdout"].map(String::from).into())
    }

    /// The JSON is mixed with the log, so it is read line by line. The summary that follows it says only whether each
    /// action ran, and not whether it met its target.
    fn read(&self, output: &str, _: u8) -> Result<Results, String> {
        let (log, summary) = output.rsplit_once("(RVS) Summary").ok_or("printed no summary")?;
        let mut results = Results::default();
        let mut action = "an action";
        for line in log.lines().map(|line| line.trim().trim_end_matches(',')) {
            let Some((key, value)) = line.strip_prefix('"').and_then(|rest| rest.split_once('"')) else { continue };
            match (key, value.trim_start_matches([' ', ':'])) {
                ("pass", "\"true\"") => results.passed.push(action.into()),
                ("pass", _) => results.failed.push(format!("{action} did not pass")),
                (name, "[") if name != "results" => action = name,
                _ => {}
            }
        }
        results.passed.dedup();
        results.failed.dedup();
        for row in summary.lines().filter(|row| row.contains("FAIL")) {
            let name = row.split('|').map(str::trim).find(|cell| !cell.is_empty()).unwrap_or_default();
            results.errors.push(format!("{name} did not run to its end"));
        }
        Ok(results)
    }
}

/// The ids of the card's partitions, from lines such as `0000:05:00.0 - GPU[ 2 - 28851] AMD Instinct MI300X`.
fn gpu_ids(list: &str, card: PciAddress) -> Vec<String> {
    let id = |line: &str| {
        let (address, rest) = line.split_once(" - GPU[")?;
        let id: u32 = rest.split_once(']')?.0.split_once('-')?.1.trim().parse().ok()?;
        (address.trim().parse::<PciAddress>().ok()?.device() == card.device()).then(|| id.to_string())
    };
    list.lines().filter_map(id).collect()
}
