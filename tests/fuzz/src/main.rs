//! Gives libFuzzer's input to the parser that `DEFIB_PARSER` names.
#![no_main]

use std::sync::LazyLock;

use defib_fuzz::{Check, PARSERS};

static CHECK: LazyLock<Check> = LazyLock::new(|| {
    let wanted = std::env::var("DEFIB_PARSER").unwrap_or_default();
    PARSERS.iter().find(|(name, _)| *name == wanted).expect("DEFIB_PARSER must name a folder of seeds/").1
});

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    CHECK(input);
});
