//! How a command names a device: by its PCI address, or by its UUID or a serial number.

use std::str::FromStr;

use defib_common::{PciAddress, resources::Device, socket::Refusal, text::listed};

use crate::failure::{Failure, Result};

#[derive(Clone, Debug, PartialEq)]
pub enum DeviceName {
    Address(PciAddress),
    Other(String),
}

impl FromStr for DeviceName {
    type Err = <PciAddress as FromStr>::Err;

    /// Text that looks like neither a UUID nor a serial number is taken for a mistyped address.
    fn from_str(text: &str) -> std::result::Result<Self, Self::Err> {
        let name = text.trim();
        let is_other =
            name.len() >= 6 && name.chars().all(|sign| sign.is_ascii_alphanumeric() || sign == '-' || sign == '_');
        match text.parse() {
            Err(_) if is_other => Ok(Self::Other(name.into())),
            address => address.map(Self::Address),
        }
    }
}

/// The one device that has this UUID or serial number.
pub fn find<'a>(name: &str, devices: &'a [Device]) -> Result<&'a Device> {
    match devices.iter().filter(|device| device.is_called(name)).collect::<Vec<_>>()[..] {
        [only] => Ok(only),
        [] => Err(Failure::BadInput(format!(
            "no device has the UUID or serial number {name}; `defib devices` lists them"
        ))),
        ref several => Err(Failure::BadInput(format!(
            "{} devices are called {name}, such as {}; name one by its PCI address",
            several.len(),
            listed(several.iter().take(3).map(|device| device.address))
        ))),
    }
}

/// The one device that has this name.
pub fn resolve<'a>(name: &DeviceName, devices: &'a [Device]) -> Result<&'a Device> {
    let address = match name {
        DeviceName::Address(address) => *address,
        DeviceName::Other(name) => return find(name, devices),
    };
    match devices.iter().filter(|device| device.address == address).collect::<Vec<_>>()[..] {
        [only] => Ok(only),
        [] => Err(Refusal::no_such_device(address).into()),
        ref several => {
            Err(Failure::BadInput(format!("{} nodes have a device at {address}; say which with --node", several.len())))
        }
    }
}
