//! How config space is read.

use proptest::{collection::vec, prelude::*, sample::select, test_runner::RngSeed};

use super::{
    PORT,
    patched_host::{CONFIG_WORDS, PatchedHost, config_space},
};
use crate::pci::config;

#[test]
fn a_function_that_reads_all_ones_or_is_not_ready_does_not_answer() {
    for (ids, answers) in [(0x352a_8086, true), (u32::MAX, false), (0xffff_0001, false)] {
        let host = PatchedHost::with_config(Ok(vec![ids]));
        assert_eq!(config::answers(&host, PORT).unwrap(), answers, "{ids:08x}");
    }
}

#[test]
fn a_power_controller_counts_only_in_a_slot_that_is_implemented_and_hot_pluggable() {
    const WITH_SLOT: u32 = 0x0100_0010;
    const WITHOUT_SLOT: u32 = 0x0000_0010;

    for (express_header, slot_capabilities, expected) in
        [(WITH_SLOT, 0x42, true), (WITH_SLOT, 0x40, false), (WITH_SLOT, 0x02, false), (WITHOUT_SLOT, 0x42, false)]
    {
        // Power management comes first, and leads to PCI Express at 0x60. Both pointers have their reserved bits set.
        let space = config_space(&[(0x34, 0x43), (0x40, 0x6301), (0x60, express_header), (0x74, slot_capabilities)]);
        let found = config::has_power_controller(&PatchedHost::with_config(Ok(space)), PORT).unwrap();
        assert_eq!(found, expected, "{express_header:08x} {slot_capabilities:02x}");
    }
}

#[test]
fn a_serial_number_is_found_behind_other_capabilities_unless_it_is_blank() {
    let serial = |high, low| {
        // Advanced Error Reporting comes first, and leads to the serial number at 0x140.
        let space = config_space(&[(0x100, 0x1401_0001), (0x140, 0x0001_0003), (0x144, low), (0x148, high)]);
        config::serial(&PatchedHost::with_config(Ok(space)), PORT)
    };
    assert_eq!(serial(0x0123_4567, 0x89ab_cdef).as_deref(), Some("01-23-45-67-89-ab-cd-ef"));
    assert_eq!(serial(0, 0), None);
    assert_eq!(serial(u32::MAX, u32::MAX), None);
}

#[test]
fn a_list_of_capabilities_that_is_a_loop_is_given_up() {
    let host = PatchedHost::with_config(Ok(config_space(&[(0x34, 0x40), (0x40, 0x4001), (0x100, 0x1001_0001)])));
    assert!(!config::has_power_controller(&host, PORT).unwrap());
    assert_eq!(config::serial(&host, PORT), None);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    /// `PatchedHost` fails a walk that does not end, or that reads an unaligned word.
    #[test]
    fn the_capability_walks_end_and_never_panic_on_arbitrary_bytes(
        mut space in vec(any::<u32>(), CONFIG_WORDS),
        readable_words in select(vec![16, 64, CONFIG_WORDS, CONFIG_WORDS]),
    ) {
        space.truncate(readable_words);
        let host = PatchedHost::with_config(Ok(space));
        let power_controller = config::has_power_controller(&host, PORT);
        let serial = config::serial(&host, PORT);
        if readable_words == CONFIG_WORDS {
            prop_assert!(power_controller.is_ok());
        } else {
            prop_assert_eq!(serial, None);
        }
    }
}
