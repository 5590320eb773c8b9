//! Which of a node's BlueField cards a `DPUSet` selects.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::{DeviceIds, Labels};
use crate::{PciAddress, PciId};

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct DpuSelector {
    /// The card's PCI address, with dashes and without the function.
    #[schemars(pattern("^([0-9a-fA-F]{4,8}-)?[0-9a-fA-F]{2}-[0-9a-fA-F]{2}$"), extend("example" = "0000-03-00"))]
    pub pci_address: Option<String>,
    /// The card's PCI device id, such as 0xa2dc.
    pub device_id: Option<PciId>,
    /// Labels that the card must all have. A Node's label `PREFIX/dpu-0000-03-00-NAME` gives the card at that address
    /// the label `PREFIX/NAME`. So does `PREFIX/dpu-0-NAME`, for the card that NVIDIA's detector numbers 0.
    #[serde(skip_serializing_if = "Labels::is_empty")]
    #[schemars(extend("maxProperties" = 64))]
    pub match_labels: Labels,
}

impl DpuSelector {
    /// Leaves `match_labels` to `labelled_cards`, since an agent does not know its Node's labels.
    pub fn matches(&self, address: PciAddress, ids: &DeviceIds) -> bool {
        self.has_address(address) && self.device_id.is_none_or(|id| id == ids.device_id)
    }

    fn has_address(&self, address: PciAddress) -> bool {
        self.pci_address.as_ref().is_none_or(|wanted| undashed(wanted) == Some(address))
    }

    /// The cards of a node with these labels that `match_labels` and `pci_address` select. Absent if the selector has no
    /// labels.
    pub fn labelled_cards(&self, node_labels: &Labels) -> Option<Vec<PciAddress>> {
        if self.match_labels.is_empty() {
            return None;
        }
        let mut cards = BTreeMap::<_, Labels>::new();
        for (key, value) in node_labels {
            if let Some((card, own_key)) = card_label(key, node_labels) {
                // A selector may also name the Node's label in full, as one for NVIDIA's operator does.
                cards.entry(card).or_default().extend([(own_key, value.clone()), (key.clone(), value.clone())]);
            }
        }
        let has_all = |labels: &Labels| self.match_labels.iter().all(|(key, value)| labels.get(key) == Some(value));
        cards.retain(|card, labels| has_all(labels) && self.has_address(*card));
        Some(cards.into_keys().collect())
    }
}

fn undashed(address: &str) -> Option<PciAddress> {
    format!("{}.0", address.replace('-', ":")).parse().ok()
}

/// The card that a Node's label is about, and the label's key without the card.
///
/// A number counts only by the address that NVIDIA's detector has published for it. Counting the cards here would erase
/// the wrong one once another had fallen off the bus.
fn card_label(key: &str, node_labels: &Labels) -> Option<(PciAddress, String)> {
    let (prefix, name) = key.split_at(key.find('/').map_or(0, |slash| slash + 1));
    let words: Vec<_> = name.strip_prefix("dpu-")?.split('-').collect();
    let (card, rest) = match words.as_slice() {
        [domain, bus, device, rest @ ..] if domain.len() >= 4 => (undashed(&format!("{domain}-{bus}-{device}"))?, rest),
        [number, rest @ ..] => {
            (undashed(node_labels.get(&format!("feature.node.kubernetes.io/dpu-{number}-pci-address"))?)?, rest)
        }
        [] => return None,
    };
    Some((card, format!("{prefix}{}", rest.join("-"))))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn labels(pairs: &[(&str, &str)]) -> Labels {
        pairs.iter().map(|(key, value)| (key.to_string(), value.to_string())).collect()
    }

    #[test]
    fn a_card_has_the_labels_that_name_its_address_or_its_number() {
        let node = labels(&[
            ("pool", "storage"),
            ("example.com/dpu-0000-40-00-pool", "storage"),
            ("example.com/dpu-0000-50-00-pool", "edge"),
            ("example.com/dpu-7-pool", "storage"),
            ("feature.node.kubernetes.io/dpu-1-pci-address", "0000-50-00"),
            ("feature.node.kubernetes.io/dpu-1-pf0-name", "ens2"),
        ]);
        let select = |wanted: &[(&str, &str)]| {
            let selector = DpuSelector { match_labels: labels(wanted), ..DpuSelector::default() };
            selector.labelled_cards(&node).map(crate::text::listed)
        };
        assert_eq!(select(&[]), None);
        assert_eq!(select(&[("example.com/pool", "storage")]).unwrap(), "0000:40:00.0");
        assert_eq!(select(&[("feature.node.kubernetes.io/dpu-1-pf0-name", "ens2")]).unwrap(), "0000:50:00.0");
        let both = [("example.com/pool", "storage"), ("feature.node.kubernetes.io/pf0-name", "ens2")];
        assert_eq!((select(&both).unwrap(), select(&[("pool", "storage")]).unwrap()), ("".into(), "".into()));
    }
}
