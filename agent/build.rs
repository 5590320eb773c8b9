//! Packs the names that the agent needs from the PCI ID database into one string. The crate's own tables hold a pointer
//! for each name, and the loader would have to write every one of them into each agent's memory.

use std::{env, error::Error, fs, path::Path};

use pci_ids::{Classes, Vendors};

fn main() -> Result<(), Box<dyn Error>> {
    let mut devices: Vec<_> = Vendors::iter().flat_map(|vendor| vendor.devices()).collect();
    devices.sort_by_key(|device| device.as_vid_pid());
    let mut names = String::new();
    let mut index = Vec::new();
    for device in devices {
        index.push((device.as_vid_pid(), names.len(), device.name().len()));
        names.push_str(device.name());
    }
    let classes: Vec<_> = Classes::iter().map(|class| (class.id(), class.name())).collect();
    let source = format!(
        "static NAMES: &str = {names:?};
         static DEVICES: &[((u16, u16), u32, u16)] = &{index:?};
         static CLASSES: &[(u8, &str)] = &{classes:?};"
    );
    fs::write(Path::new(&env::var("OUT_DIR")?).join("pci_names.rs"), source)?;
    println!("cargo::rerun-if-changed=build.rs");
    Ok(())
}
