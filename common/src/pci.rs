//! PCI addresses and ids, parsed once at the edge.

use std::{borrow::Cow, fmt, str::FromStr};

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde_with::{DeserializeFromStr, SerializeDisplay};

/// A PCI function's address. It is written as the kernel writes it, and read in upper or lower case, with or
/// without a domain.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, SerializeDisplay, DeserializeFromStr)]
pub struct PciAddress {
    // Intel VMD numbers its domains from 0x10000.
    domain: u32,
    bus: u8,
    device: u8,
    function: u8,
}

impl PciAddress {
    pub const fn new(domain: u32, bus: u8, device: u8, function: u8) -> Self {
        Self { domain, bus, device: device & 0x1f, function: function & 7 }
    }

    /// The bus, as sysfs names it: `0000:03`.
    pub fn bus(self) -> String {
        format!("{:04x}:{:02x}", self.domain, self.bus)
    }

    /// The address without its function, as a slot's `address` file has it: `0000:03:00`.
    pub fn device(self) -> String {
        format!("{}:{:02x}", self.bus(), self.device)
    }
}

#[derive(Debug, thiserror::Error)]
#[error("{0:?} is not a PCI address; write it as 0000:03:00.0 or 03:00.0")]
pub struct BadPciAddress(String);

/// Parses a hex number that has an allowed count of digits. `from_str_radix` alone would accept a sign.
fn hex(text: &str, digits: std::ops::RangeInclusive<usize>) -> Option<u32> {
    let well_formed = digits.contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_hexdigit());
    if well_formed { u32::from_str_radix(text, 16).ok() } else { None }
}

impl FromStr for PciAddress {
    type Err = BadPciAddress;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parse = || {
            let (rest, function) = text.rsplit_once('.')?;
            let (rest, device) = rest.rsplit_once(':')?;
            let (domain, bus) = rest.split_once(':').unwrap_or(("0000", rest));
            Some(Self {
                // nvidia-smi prints eight digits.
                domain: hex(domain, 4..=8)?,
                bus: hex(bus, 2..=2)? as u8,
                device: hex(device, 2..=2).filter(|&number| number < 32)? as u8,
                function: hex(function, 1..=1).filter(|&number| number < 8)? as u8,
            })
        };
        parse().ok_or_else(|| BadPciAddress(text.to_owned()))
    }
}

impl fmt::Display for PciAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // The digits are written by hand: every sysfs path holds an address, and padded numbers are slow to format.
        let digit = |number: u32| char::from_digit(number & 0xf, 16).unwrap_or('0');
        let domain_digits = (self.domain.max(0xffff).ilog2() / 4 + 1) as usize;
        let mut text = String::with_capacity(domain_digits + 8);
        text.extend((0..domain_digits).rev().map(|place| digit(self.domain >> (4 * place))));
        let [bus, device, function] = [self.bus, self.device, self.function].map(u32::from);
        text.extend([':', digit(bus >> 4), digit(bus), ':', digit(device >> 4), digit(device), '.', digit(function)]);
        f.pad(&text)
    }
}

impl fmt::Debug for PciAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl JsonSchema for PciAddress {
    fn schema_name() -> Cow<'static, str> {
        "PciAddress".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({
            "type": "string",
            "pattern": r"^([0-9a-fA-F]{4,8}:)?[0-9a-fA-F]{2}:[01][0-9a-fA-F]\.[0-7]$",
            "example": "0000:03:00.0",
        })
    }
}

/// A 16-bit vendor or device id, written `0xe20b`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, SerializeDisplay, DeserializeFromStr)]
pub struct PciId(pub u16);

#[derive(Debug, thiserror::Error)]
#[error("{0:?} is not a PCI id; write it as 0xe20b")]
pub struct BadPciId(String);

impl FromStr for PciId {
    type Err = BadPciId;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let id = text.strip_prefix("0x").and_then(|digits| hex(digits, 4..=4));
        id.map(|id| Self(id as u16)).ok_or_else(|| BadPciId(text.to_owned()))
    }
}

impl fmt::Display for PciId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:#06x}", self.0)
    }
}

impl JsonSchema for PciId {
    fn schema_name() -> Cow<'static, str> {
        "PciId".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({ "type": "string", "maxLength": 6, "pattern": "^0x[0-9a-fA-F]{4}$", "example": "0xe20b" })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn an_address_is_read_in_either_case_and_without_its_domain() {
        for text in ["0000:4d:00.0", "0000:4D:00.0", "4d:00.0", "00000000:4D:00.0"] {
            assert_eq!(text.parse::<PciAddress>().unwrap().to_string(), "0000:4d:00.0");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn an_address_survives_printing(domain: u32, bus: u8, device: u8, function: u8) {
            let address = PciAddress::new(domain, bus, device, function);
            prop_assert_eq!(address.to_string().parse::<PciAddress>().unwrap(), address);
        }

        #[test]
        fn the_parser_and_the_schema_accept_the_same_addresses(text in "([0-9aF+]{3,9}:)?[0-9aF+]{1,2}:[0-2][0F]\\.[6-8]") {
            let schema = schemars::schema_for!(PciAddress);
            let pattern = regex::Regex::new(schema.get("pattern").unwrap().as_str().unwrap()).unwrap();
            prop_assert_eq!(text.parse::<PciAddress>().is_ok(), pattern.is_match(&text));
        }
    }
}
