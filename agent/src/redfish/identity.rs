//! Decides whether a ComputerSystem is this host.

use std::{collections::BTreeSet, fmt};

use defib_common::text::printable;
use serde_json::Value;

/// The UUIDs that boards carry until somebody gives them a real one.
const PLACEHOLDER_UUIDS: [u128; 5] = [
    0x11111111_2222_3333_4444_555555555555,
    0x03000200_0400_0500_0006_000700080009,
    0x12345678_1234_5678_90ab_cddeefaabbcc,
    0x00112233_4455_6677_8899_aabbccddeeff,
    0x4c4c4544_0000_2010_8020_80c04f202020,
];
/// Parts of what makers leave in place of a serial number, without case, spaces or punctuation.
const PLACEHOLDER_WORDS: [&str; 16] = [
    "tobefilled",
    "default",
    "serial",
    "specified",
    "available",
    "applicable",
    "notset",
    "notpresent",
    "unknown",
    "undefined",
    "invalid",
    "none",
    "null",
    "empty",
    "system",
    "1234567",
];

/// What this host knows about itself, with which its BMC is found and recognised.
#[derive(Clone, Debug)]
pub struct Identity {
    pub node_name: String,
    /// DMI's `product_uuid`, as read.
    pub uuid: Option<String>,
    /// DMI's `product_serial`, as read.
    pub serial: Option<String>,
    pub is_simulated: bool,
}

/// The UUID and serial numbers of a machine, as the host's DMI or a BMC's ComputerSystem reports them.
pub struct SystemIds {
    uuid: Option<String>,
    serials: Vec<String>,
}

impl SystemIds {
    pub fn of_host(host: &Identity) -> Self {
        Self { uuid: host.uuid.clone(), serials: host.serial.iter().cloned().collect() }
    }

    pub fn of_system(system: &Value) -> Self {
        let text = |key: &str| system[key].as_str().map(str::to_owned);
        // Dell keeps the service tag in SKU. For other makers that is a model, which many hosts share.
        let is_dell = text("Manufacturer").is_some_and(|maker| maker.to_lowercase().starts_with("dell"));
        let mut serials: Vec<_> = text("SerialNumber").into_iter().collect();
        if is_dell && let Some(service_tag) = text("SKU") {
            serials.push(service_tag);
        }
        Self { uuid: text("UUID"), serials }
    }

    /// Whether there is a UUID or a serial number that is not a placeholder.
    pub fn can_prove(&self) -> bool {
        self.real_uuid().is_some() || self.real_serials().next().is_some()
    }

    /// Whether both are the same machine. If both have a real UUID, the UUIDs alone decide, since the sleds of one
    /// chassis can share its serial number.
    pub fn matches(&self, other: &Self) -> bool {
        match (self.real_uuid(), other.real_uuid()) {
            (Some(ours), Some(theirs)) => ours == theirs || ours == swapped(theirs),
            _ => self.real_serials().any(|ours| other.real_serials().any(|theirs| ours.eq_ignore_ascii_case(theirs))),
        }
    }

    fn real_uuid(&self) -> Option<u128> {
        real_uuid(self.uuid.as_deref()?)
    }

    fn real_serials(&self) -> impl Iterator<Item = &str> {
        self.serials.iter().map(|serial| serial.trim()).filter(|serial| is_real_serial(serial))
    }
}

impl fmt::Display for SystemIds {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let show = |text: &str, is_real| {
            format!("\"{}\"{}", printable(text, 64), if is_real { "" } else { " (a placeholder)" })
        };
        match &self.uuid {
            Some(uuid) => write!(formatter, "UUID {}", show(uuid, self.real_uuid().is_some()))?,
            None => write!(formatter, "no UUID")?,
        }
        if self.serials.is_empty() {
            return write!(formatter, " and no serial");
        }
        for serial in &self.serials {
            write!(formatter, " and serial {}", show(serial, is_real_serial(serial)))?;
        }
        Ok(())
    }
}

/// Parses a UUID, unless it is malformed or a placeholder.
fn real_uuid(text: &str) -> Option<u128> {
    let digits = text.trim().replace('-', "");
    let is_well_formed = digits.len() == 32 && digits.bytes().all(|digit| digit.is_ascii_hexdigit());
    if !is_well_formed {
        return None;
    }
    let uuid = u128::from_str_radix(&digits, 16).ok()?;
    let is_placeholder = PLACEHOLDER_UUIDS.iter().any(|&known| known == uuid || known == swapped(uuid));
    (!is_placeholder && distinct_bytes(&uuid.to_be_bytes()) > 3).then_some(uuid)
}

fn is_real_serial(text: &str) -> bool {
    let letters: String = text.to_lowercase().chars().filter(char::is_ascii_alphanumeric).collect();
    letters.len() >= 4
        && distinct_bytes(letters.as_bytes()) > 2
        && !PLACEHOLDER_WORDS.iter().any(|word| letters.contains(word))
}

/// Counts the different byte values. Filler such as zeros, or zeros and a final 1, has very few.
fn distinct_bytes(bytes: &[u8]) -> usize {
    bytes.iter().collect::<BTreeSet<_>>().len()
}

/// The UUID with the bytes of its first three fields reversed. SMBIOS stores those fields little-endian, and BMCs
/// differ on whether to undo that.
fn swapped(uuid: u128) -> u128 {
    let mut bytes = uuid.to_be_bytes();
    for field in [0..4, 4..6, 6..8] {
        bytes[field].reverse();
    }
    u128::from_be_bytes(bytes)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;

    const UUID: &str = "27946b59-9e44-4fa7-8e91-f3527a1ef094";

    fn is_match(uuid: &str, serial: &str, system: Value) -> bool {
        SystemIds { uuid: Some(uuid.into()), serials: vec![serial.into()] }.matches(&SystemIds::of_system(&system))
    }

    #[test]
    fn a_uuid_matches_in_either_byte_order() {
        assert!(is_match(UUID, "", json!({"UUID": "596B9427-449E-A74F-8E91-F3527A1EF094"})));
    }

    #[test]
    fn a_serial_decides_only_where_a_real_uuid_is_lacking() {
        assert!(is_match(UUID, "7XK2Q93\n", json!({"SerialNumber": "7XK2Q93 "})));
        assert!(is_match(UUID, "7XK2Q93", json!({"SerialNumber": "7XK2Q93", "UUID": "0".repeat(32)})));
        assert!(!is_match(UUID, "7XK2Q93", json!({"SerialNumber": "7XK2Q94"})));
        assert!(!is_match(UUID, "7XK2Q93", json!({"SerialNumber": "7XK2Q93", "UUID": UUID.replace('7', "8")})));
    }

    #[test]
    fn a_sku_is_a_serial_on_a_dell_alone() {
        assert!(is_match("", "7XK2Q93", json!({"Manufacturer": "Dell Inc.", "SKU": "7XK2Q93", "SerialNumber": "CN7"})));
        assert!(!is_match("", "7XK2Q93", json!({"Manufacturer": "Other", "SKU": "7XK2Q93"})));
    }

    #[test]
    fn placeholders_prove_nothing_even_when_equal() {
        let known = ["03000200-0400-0500-0006-000700080009", "00020003-0004-0005-0006-000700080009", "Not Settable"];
        for uuid in known.map(String::from).into_iter().chain(["0".repeat(32), "F".repeat(32)]) {
            assert!(!is_match(&uuid, "", json!({"UUID": uuid})), "{uuid}");
        }
        let words = ["To Be Filled By O.E.M.", "Default string", "System Serial Number", "Not Specified", "N/A"];
        for serial in words.into_iter().chain(["", "0123456789", "1234567890", "0000001", "XXXXXXXX", "......"]) {
            assert!(!is_match("", serial, json!({"SerialNumber": serial})), "{serial}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn a_uuid_matches_itself_and_not_one_that_is_a_bit_away(bytes: [u8; 16], bit in 0..128u32) {
            let uuid = u128::from_be_bytes(bytes);
            let ours = format!("{uuid:032x}\n");
            let matches = |theirs: u128| is_match(&ours, "", json!({"UUID": format!("{theirs:032X}")}));
            prop_assert!(matches(uuid) && matches(swapped(uuid)));
            prop_assert!(!matches(uuid ^ (1 << bit)));
        }

        #[test]
        fn any_text_is_shown_on_one_line_and_is_not_this_host(uuid in "(?s).{0,40}", serial in "(?s).{0,40}") {
            let system = json!({"UUID": uuid, "SerialNumber": serial});
            prop_assert!(!SystemIds::of_system(&system).to_string().contains(char::is_control));
            prop_assert!(!is_match(UUID, "7XK2Q93", system));
        }
    }
}
