//! Whether a card is large enough for its flavor.

use std::collections::BTreeMap;

use defib_common::{PciAddress, quantity, resources::FlavorSpec};

use crate::{host::Host, vendor::mstflint};

const GIB: f64 = (1u64 << 30) as f64;

/// The flavor's `cpu` and `memory`, as they are written.
pub type Needs = BTreeMap<&'static str, String>;

pub fn needs_of(flavor: &FlavorSpec) -> Needs {
    ["cpu", "memory"].into_iter().filter_map(|name| Some((name, flavor.needed(name)?))).collect()
}

/// Fails if the card has less than it needs. This call may block.
pub fn check(host: &dyn Host, card: PciAddress, needs: &Needs) -> Result<(), String> {
    let unknown = compare(&mstflint::description(host, card)?, needs)
        .map_err(|lack| format!("{card} {lack}; give it a smaller flavor, or leave it out by dpuSelector"))?;
    for name in unknown {
        tracing::warn!(device = %card, "the card does not say how much {name} it has, so dpuResources is not checked");
    }
    Ok(())
}

/// Compares the needs with a card's description, which says such things as `16 Arm cores; 32GB on-board DDR`. Returns
/// the resources that it does not mention.
fn compare(description: &str, needs: &Needs) -> Result<Vec<&'static str>, String> {
    let number_before = |words: &str| {
        let (before, _) = description.split_once(words)?;
        before.rsplit([' ', ';', ',']).next()?.parse::<f64>().ok()
    };
    // Every BlueField-2 has at most eight cores, and its description does not say so.
    let cores = number_before(" Arm cores").or(description.contains("BlueField-2").then_some(8.0));
    let memory = number_before("GB on-board DDR");
    let mut unknown = Vec::new();
    for (name, found, unit, factor) in [("cpu", cores, "cores", 1.0), ("memory", memory, "GiB of memory", GIB)] {
        let Some(needed) = needs.get(name) else { continue };
        match found {
            Some(found) if quantity::parse(needed).is_some_and(|needed| needed > found * factor) => {
                return Err(format!("has {found} {unit}, and the flavor's dpuResources.{name} is {needed}"));
            }
            Some(_) => {}
            None => unknown.push(name),
        }
    }
    Ok(unknown)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_card_is_too_small_only_by_what_its_description_says() {
        let needs = |cpu: &str, memory: &str| Needs::from([("cpu", cpu.into()), ("memory", memory.into())]);
        let third = "NVIDIA BlueField-3 B3140L E-Series FHHL SuperNIC; 8 Arm cores; 16GB on-board DDR; integrated BMC";
        let second = "BlueField-2 E-Series DPU 100GbE Dual-Port QSFP56; 32GB on-board DDR; FHHL";
        assert_eq!(compare(third, &needs("8000m", "16Gi")), Ok(vec![]));
        assert!(compare(third, &needs("16", "16Gi")).unwrap_err().starts_with("has 8 cores"));
        assert!(compare(third, &needs("8", "16385Mi")).unwrap_err().starts_with("has 16 GiB"));
        assert!(compare(second, &needs("16", "32Gi")).unwrap_err().starts_with("has 8 cores"));
        assert_eq!(compare("An OEM's adapter", &needs("64", "1Ti")), Ok(vec!["cpu", "memory"]));
    }
}
