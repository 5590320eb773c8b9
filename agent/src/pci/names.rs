//! The names of PCI devices and classes, as `build.rs` has packed them.

// Defines `NAMES`, `CLASSES`, and `DEVICES`, which has each device's ids, in order, with its name's place in `NAMES`.
include!(concat!(env!("OUT_DIR"), "/pci_names.rs"));

pub fn device(vendor_id: u16, device_id: u16) -> Option<&'static str> {
    let position = DEVICES.binary_search_by_key(&(vendor_id, device_id), |(ids, ..)| *ids).ok()?;
    let (_, start, length) = DEVICES[position];
    Some(&NAMES[start as usize..][..length.into()])
}

pub fn class(id: u8) -> Option<&'static str> {
    CLASSES.iter().find(|(own, _)| *own == id).map(|(_, name)| *name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_known_id_has_its_whole_name_and_an_unknown_one_has_none() {
        assert_eq!(device(0x10de, 0x2330), Some("GH100 [H100 SXM5 80GB]"));
        assert_eq!(device(0x10de, 0xfffe), None);
        assert_eq!((class(0x05), class(0x77)), (Some("Memory controller"), None));
    }
}
