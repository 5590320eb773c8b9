//! Validates a BFB (BlueField boot stream). A BFB is a chain of images. Each image's header has a CRC, and a bitmap of
//! the ids of the images that follow.

use std::io::{self, Read};

use flate2::CrcReader;

const MAGIC: u32 = 0x1302_6642;
const HEADER_BYTES: usize = 24;
/// The id of the image that holds the installer.
const INITRAMFS: u8 = 63;

/// Succeeds if the file is a complete installer bundle. The CRCs reveal damage, but do not prove where the file came
/// from.
pub fn validate(mut file: impl Read) -> Result<(), String> {
    let mut offset = 0u64;
    let mut has_installer = false;
    // The last header's bitmap of the images that follow it. `None` before the first image.
    let mut announced_ids: Option<u64> = None;
    loop {
        let problem = |what: &str| format!("at byte {offset}, {what}");
        let unreadable = |error: io::Error| problem(&format!("it cannot be read: {error}"));
        let mut header = Vec::new();
        file.by_ref().take(HEADER_BYTES as u64).read_to_end(&mut header).map_err(unreadable)?;
        match announced_ids {
            Some(0) if header.is_empty() && has_installer => return Ok(()),
            Some(0) if header.is_empty() => {
                return Err(problem("it ends with no initramfs, so it is no installer; use a bf-bundle"));
            }
            Some(0) => {
                return Err(problem(
                    "something follows its last image; use the BFB as NVIDIA ships it, with no bf.cfg",
                ));
            }
            _ if header.starts_with(b"MTFW") => {
                return Err(problem("it is NIC firmware and no BFB; flash it with a GPUFirmwareUpdate"));
            }
            _ if !MAGIC.to_le_bytes().starts_with(&header[..header.len().min(4)]) => {
                return Err(problem("there is no BFB image; check the URL"));
            }
            _ => {}
        }
        let Ok::<[u8; HEADER_BYTES], _>(header) = header.try_into() else {
            return Err(problem("it is cut short before an image's header ends; publish it again"));
        };
        let little_endian = |start: usize, bytes: usize| {
            header[start..start + bytes].iter().rev().fold(0, |sum, byte| sum << 8 | u64::from(*byte))
        };
        let major_version = header[4] & 0xf;
        let minor_version = header[4] >> 4;
        let header_words = header[6] >> 4;
        let id = header[7];
        let padded = little_endian(8, 4).next_multiple_of(8);
        let expected_crc = little_endian(12, 4);
        let following_ids = little_endian(16, 8);
        if major_version != 1 || minor_version > 2 || header_words != 3 {
            return Err(problem("an image has a header of an unknown version"));
        }
        if announced_ids.is_some_and(|ids| ids.checked_shr(id.into()).is_none_or(|bit| bit & 1 == 0)) {
            return Err(problem(&format!("image {id} is not among those that the one before it announces")));
        }
        let mut payload = CrcReader::new(file.by_ref().take(padded));
        let found = io::copy(&mut payload, &mut io::sink()).map_err(unreadable)?;
        if found < padded {
            let end = offset + HEADER_BYTES as u64 + found;
            return Err(problem(&format!(
                "image {id} has {padded} bytes, and the file is cut short at byte {end}; publish it again"
            )));
        }
        if u64::from(payload.crc().sum()) != expected_crc {
            return Err(problem(&format!("image {id} fails its CRC; publish it again")));
        }
        has_installer |= id == INITRAMFS;
        announced_ids = Some(following_ids);
        offset += HEADER_BYTES as u64 + padded;
    }
}

/// Builds a bundle from pairs of image id and payload. This is for tests and rehearsals: no card would boot the bundle.
pub fn assemble(images: &[(u8, &[u8])]) -> Vec<u8> {
    let mut file = Vec::new();
    for (index, (id, payload)) in images.iter().enumerate() {
        let mut padded = payload.to_vec();
        padded.resize(payload.len().next_multiple_of(8), 0);
        let mut crc = flate2::Crc::new();
        crc.update(&padded);
        let following = images[index + 1..].iter().fold(0u64, |ids, (id, _)| ids | 1 << (id % 64));
        let words =
            [MAGIC.to_le_bytes(), [0x21, 0, 0x30, *id], (payload.len() as u32).to_le_bytes(), crc.sum().to_le_bytes()];
        file.extend([words.as_flattened(), &following.to_le_bytes(), &padded].concat());
    }
    file
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    #[test]
    fn the_format_is_that_of_nvidias_own_tool() {
        let made = assemble(&[(1, b"hello"), (62, b"hello")]);
        let hex: String = made.iter().map(|byte| format!("{byte:02x}")).collect();
        let by_mlx_mkbfb = "42660213 21003001 05000000 1db513ff 00000000 00000040 68656c6c 6f000000 \
                            42660213 2100303e 05000000 1db513ff 00000000 00000000 68656c6c 6f000000";
        assert_eq!(hex, by_mlx_mkbfb.replace(' ', ""));
        assert!(validate(&made[..]).unwrap_err().starts_with("at byte 64, it ends with no initramfs"));
        for (foreign, words) in [(&b"MTFW1234"[..], "NIC firmware"), (b"<html>", "no BFB image"), (b"", "cut short")] {
            assert!(validate(foreign).is_err_and(|why| why.starts_with("at byte 0, ") && why.contains(words)));
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..ProptestConfig::default() })]
        #[test]
        fn a_bundle_passes_whole_and_fails_if_it_is_cut_extended_or_damaged(payload in prop::collection::vec(any::<u8>(), 1..99), place: prop::sample::Index) {
            let mut file = assemble(&[(1, b"bl2"), (INITRAMFS, &payload), (62, b"")]);
            prop_assert_eq!(validate(&file[..]), Ok(()));
            prop_assert!(validate(&file[..place.index(file.len())]).is_err());
            prop_assert!(validate(file.chain(&payload[..])).is_err());
            file[56 + place.index(payload.len())] ^= 1;
            prop_assert!(validate(&file[..]).unwrap_err().starts_with("at byte 32, image 63 fails its CRC"));
        }
    }
}
