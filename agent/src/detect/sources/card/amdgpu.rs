//! What amdgpu says of a GPU's identity, load, throttling and XGMI links.

use defib_common::{PciAddress, resources::HealthCause, text::printable};
use defib_signatures::health::{CardReading, Part, Verdict, Workload};

use super::hwmon;
use crate::{
    detect::sources::read_number,
    host::{Host, attribute},
    state::Board,
    vendor::{GpuState, XgmiLinks},
};

pub fn read(host: &dyn Host, gpu: PciAddress, reading: &mut CardReading, board: &mut Board) {
    let text = |name| Some(printable(&host.read(&attribute(gpu, name)).ok()?, 100)).filter(|text| !text.is_empty());
    board.uuid = text("unique_id");
    board.serial = text("serial_number");
    board.vbios = text("vbios_version");

    reading.pcie_replays = read_number(host, &attribute(gpu, "pcie_replay_count"));
    let chips = hwmon::chips(host, gpu);
    // The files are in hertz and in microwatts.
    let millions = |name: &str| Some(read_number(host, &format!("{}/{name}", chips.first()?))? / 1_000_000);
    reading.workload = read_number(host, &attribute(gpu, "gpu_busy_percent")).map(|busy_percent| Workload {
        busy_percent,
        clock_mhz: millions("freq1_input"),
        watts: millions("power1_average").or_else(|| millions("power1_input")),
    });
}

/// Compares the GPU's links with those that it had when it was last healthy.
pub fn judge_links(host: &dyn Host, gpu: PciAddress, before: Option<&GpuState>) -> Option<Verdict> {
    let Some(GpuState::Amd(before)) = before else { return None };
    // A file that cannot be read, as during a reset, would count as no link.
    let is_readable = |name| host.read_bytes(&attribute(gpu, name)).is_ok();
    if before.xgmi.trained == 0 || !is_readable("xgmi_num_links") || (before.xgmi.up > 0 && !is_readable("gpu_metrics"))
    {
        return None;
    }
    let lost = XgmiLinks::read(host, gpu).compare(before.xgmi, gpu).err();
    Some(Part::Card(gpu).verdict(HealthCause::FabricLink, lost.map(|error| error.into_text())))
}

/// Follows the `gpu_metrics` table, whose layouts are those of amdgpu's kgd_pp_interface.h.
#[derive(Default)]
pub struct Throttling {
    /// From the last table that had them: the firmware's count of cycles, then of those that each heat limit held back.
    counters: Option<[u32; 5]>,
}

impl Throttling {
    pub fn judge(&mut self, host: &dyn Host, gpu: PciAddress) -> Option<Verdict> {
        let is_throttled = self.is_throttled(&host.read_bytes(&attribute(gpu, "gpu_metrics")).ok()?)?;
        let problem = is_throttled.then(|| "it keeps lowering its clocks because of heat; check its cooling".into());
        Some(Part::Card(gpu).verdict(HealthCause::Throttling, problem))
    }

    /// Absent for a table that is cut short or of an unknown revision.
    fn is_throttled(&mut self, table: &[u8]) -> Option<bool> {
        /// The heat bits of `indep_throttle_status`. The hotspot's is left out, since some cards set it all the time.
        const HEAT: u32 = 0xffef;

        // The firmware fills a field that it does not have with ones.
        let word = |offset: usize| {
            Some(u32::from_le_bytes(*table.get(offset..)?.first_chunk()?)).filter(|word| *word != u32::MAX)
        };
        let start = match table.get(2..4)? {
            [1, 3] => return Some(word(116)? & HEAT != 0),
            [1, 6] => 32,
            [1, 7 | 8] => 40,
            _ => return None,
        };
        // The counter at 8 is the power limit's, which a busy GPU meets all the time.
        let now = [word(start)?, word(start + 4)?, word(start + 12)?, word(start + 16)?, word(start + 20)?];
        let earlier = self.counters.replace(now)?;
        let cycles = now[0].checked_sub(earlier[0]).filter(|cycles| *cycles > 0)?;
        Some(now.iter().zip(earlier).skip(1).any(|(now, earlier)| now.saturating_sub(earlier) > cycles / 10))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn table(revision: u8, words: &[(usize, u32)]) -> Vec<u8> {
        let mut table = [&[0, 0, 1, revision][..], &[0; 300]].concat();
        for (offset, word) in words {
            table[*offset..offset + 4].copy_from_slice(&word.to_le_bytes());
        }
        table
    }

    #[test]
    fn heat_counts_and_power_limits_and_unknown_tables_do_not() {
        let flags = |offset, word| Throttling::default().is_throttled(&table(3, &[(offset, word)]));
        assert_eq!(
            [flags(116, 1), flags(116, 0x10), flags(112, 1), flags(116, u32::MAX)],
            [Some(true), Some(false), Some(false), None]
        );

        let mut gpu = Throttling::default();
        let readings = [(100, 0, 0), (200, 100, 5), (300, 100, 60), (10, 0, 0)];
        let found =
            readings.map(|(cycles, power, hbm)| gpu.is_throttled(&table(7, &[(40, cycles), (48, power), (60, hbm)])));
        assert_eq!(found, [None, Some(false), Some(true), None]);
        assert_eq!(gpu.is_throttled(&table(9, &[(40, 500), (60, 400)])), None);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn a_table_that_is_cut_short_says_nothing(revision in 0..12u8, rest in prop::collection::vec(any::<u8>(), 0..48)) {
            let mut gpu = Throttling { counters: Some([0; 5]) };
            prop_assert_eq!(gpu.is_throttled(&[&[0, 0, 1, revision][..], &rest].concat()), None);
        }
    }
}
