//! The baselines that defib ships: what each driver logs when all is well. `scripts/baselines.py` makes the files from
//! the drivers' sources.

use crate::matching::prefix::Parts;

/// The kernel's severity `info`.
const INFO: u8 = 6;

/// What the kernel's core logs under any driver's name.
const COMMON: &str = include_str!("../../baselines/common.txt");

fn baseline_of(driver: &[u8]) -> &'static str {
    match driver {
        b"amdgpu" => include_str!("../../baselines/amdgpu.txt"),
        b"i915" => include_str!("../../baselines/i915.txt"),
        b"mlx5_core" => include_str!("../../baselines/mlx5_core.txt"),
        b"nvidia" => include_str!("../../baselines/nvidia.txt"),
        b"xe" => include_str!("../../baselines/xe.txt"),
        _ => "",
    }
}

/// Whether the message of a `Line::Unknown` is one that its driver logs when all is well.
pub fn is_informational(message: &str, severity: u8) -> bool {
    // NVIDIA's driver gives its messages no severity, so they all get the kernel's default.
    let has_severity = !message.starts_with("NVRM: ");
    if has_severity && severity < INFO {
        return false;
    }
    let parts = Parts::of_unknown(message.as_bytes());
    let text = String::from_utf8_lossy(parts.message);
    let common = if has_severity { COMMON } else { "" };
    let mut formats = baseline_of(parts.driver).lines().chain(common.lines()).filter(|line| !line.starts_with('#'));
    formats.any(|format| fits(format, text.trim_end()))
}

/// Whether `text` is `format` with any text in place of each `*`.
fn fits(format: &str, text: &str) -> bool {
    let Some((first, others)) = format.split_once('*') else { return format == text };
    let (middle, last) = others.rsplit_once('*').unwrap_or(("", others));
    let inner = text.strip_prefix(first).and_then(|rest| rest.strip_suffix(last));
    inner.and_then(|inner| middle.split('*').try_fold(inner, |rest, word| Some(rest.split_once(word)?.1))).is_some()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn what_a_healthy_card_says_at_boot_is_informational() {
        for (message, severity) in [
            ("xe: [drm] Tile0: GT0: Using GuC firmware from xe/bmg_guc_70.bin version 70.44.1", 6),
            ("xe: enabling device (0000 -> 0002)", 6),
            ("pci: BAR 2 [mem 0x4000000000-0x43ffffffff 64bit pref]: assigned", 6),
            ("amdgpu: amdgpu: ring sdma0 uses VM inv eng 12 on hub 0", 6),
            ("i915: [drm] GT0: GUC: submission enabled", 6),
            ("mlx5_core: E-Switch: Total vports 18, per vport: max uc(128) max mc(2048)", 6),
            ("mlx5_core ens1f0: Link up", 6),
            ("NVRM: loading NVIDIA UNIX Open Kernel Module for x86_64  580.65.06", 4),
        ] {
            assert!(is_informational(message, severity), "{message}");
        }
    }

    #[test]
    fn a_graver_message_another_drivers_and_trouble_at_the_level_info_are_not() {
        for (message, severity) in [
            ("xe: enabling device (0000 -> 0002)", 3),
            ("xe: ring sdma0 uses VM inv eng 12 on hub 0", 6),
            ("amdgpu: amdgpu: GPU reset begin!", 6),
            ("amdgpu: amdgpu: SMU is resuming... and has stalled", 6),
            ("mlx5_core ens1f0: Link down", 6),
            ("NVRM: kbifCheck: PCIE config space is inaccessible!", 4),
        ] {
            assert!(!is_informational(message, severity), "{message}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn a_format_fits_as_its_regular_expression_does(format in "[ab*]{0,6}", text in "[ab]{0,8}") {
            let expression = regex::Regex::new(&format!("^{}$", format.replace('*', ".*"))).unwrap();
            prop_assert_eq!(fits(&format, &text), expression.is_match(&text));
        }
    }
}
