//! The built-in signatures, as the YAML files in `tables/` give them.

use anyhow::anyhow;
use defib_common::{
    PciAddress,
    resources::{EventReason, RuleAction},
};
use serde::Deserialize;

use super::{
    pattern::Pattern,
    prefix::{Parts, parse_address},
};
use crate::{Action, Meaning, Phase, Remedy, Role, SignalFlags};

/// Each table's title and YAML text, in the order in which the tables are tried.
pub const TABLES: [(&str, &str); 8] = [
    ("Intel", include_str!("../../tables/intel.yaml")),
    ("Problems of the host", include_str!("../../tables/host.yaml")),
    ("AMD", include_str!("../../tables/amd.yaml")),
    ("NVIDIA", include_str!("../../tables/nvidia.yaml")),
    ("NVIDIA Xids", include_str!("../../tables/xid.yaml")),
    ("Mellanox", include_str!("../../tables/mlx5.yaml")),
    ("Any graphics driver", include_str!("../../tables/drm.yaml")),
    ("PCI Express", include_str!("../../tables/pci.yaml")),
];

/// One entry of a table.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Row {
    /// Sites' rules refer to the name, so it must never change. With `xids`, `{}` in the name and in the examples
    /// stands for each code.
    pub name: String,
    #[serde(default)]
    pub xids: Vec<u32>,
    /// The drivers that log the message. An empty list means the driver of any PCI device.
    #[serde(default)]
    drivers: Vec<String>,
    /// Alternatives, matched from the start of `Parts::message` or of an Xid's verdict. A group named `device` finds an
    /// address that is not in the prefix.
    #[serde(default)]
    patterns: Vec<String>,
    pub action: RuleAction,
    /// The event's reason, if that is not `device-error`.
    reason: Option<EventReason>,
    /// The remedy, if that is not the one that goes with the action.
    #[serde(rename = "need")]
    remedy: Option<Remedy>,
    phase: Option<Phase>,
    recovery_seconds: Option<u32>,
    /// For a message whose meaning depends on those around it, or theirs on it. correlation.rs has the rules.
    role: Option<Role>,
    /// See `Meaning::reaches_below`.
    #[serde(default)]
    below: bool,
    /// See `SignalFlags::is_secondary`.
    #[serde(default, rename = "echo")]
    is_secondary: bool,
    #[serde(default)]
    engine_reset: bool,
    pub explanation: String,
    /// A file of the driver's or the kernel's source. An Xid's is NVIDIA's catalog unless it says otherwise.
    #[cfg_attr(not(test), expect(dead_code, reason = "it is for the list in the docs"))]
    pub source: Option<String>,
    /// Lines that the signature must match. The device in them is `0000:03:00.0`, and the workload is `python3`.
    #[serde(default)]
    pub examples: Vec<String>,
}

pub fn rows(table: &str) -> anyhow::Result<Vec<Row>> {
    Ok(serde_saphyr::from_str(table)?)
}

impl Row {
    /// The row's signature, or one for each of its Xids, with that Xid's code.
    pub fn signatures(&self) -> anyhow::Result<Vec<(Option<u32>, Signature)>> {
        if self.xids.is_empty() {
            return Ok(vec![(None, self.signature(self.name.clone())?)]);
        }
        let name = |code: u32| self.name.replace("{}", &code.to_string());
        self.xids.iter().map(|&code| Ok((Some(code), self.signature(name(code))?))).collect()
    }

    fn signature(&self, name: String) -> anyhow::Result<Signature> {
        let pattern = (!self.patterns.is_empty()).then(|| Pattern::new(&self.patterns.join("|")));
        Ok(Signature {
            pattern: pattern.transpose().map_err(|error| anyhow!("the pattern of {name} is wrong: {error}"))?,
            drivers: self.drivers.clone(),
            may_name_device: true,
            reason: self.reason.unwrap_or(EventReason::DeviceError),
            remedy: self.remedy,
            phase: self.phase,
            reaches_below: self.below,
            flags: SignalFlags {
                is_secondary: self.is_secondary,
                is_engine_reset: self.engine_reset,
                recovery_seconds: self.recovery_seconds,
                role: self.role,
                threshold: None,
            },
            ..Signature::new(name, self.explanation.clone(), action_of(self.action))
        })
    }
}

pub fn action_of(action: RuleAction) -> Option<Action> {
    match action {
        RuleAction::None => None,
        RuleAction::Watch => Some(Action::Watch),
        RuleAction::Reset => Some(Action::Reset),
        RuleAction::Reflash => Some(Action::Reflash),
        RuleAction::Reboot => Some(Action::Reboot),
        RuleAction::Replace => Some(Action::Replace),
    }
}

/// A row of a table or a site's rule, ready for matching.
#[derive(Debug)]
pub struct Signature {
    pub name: String,
    pub explanation: String,
    pub drivers: Vec<String>,
    pub pattern: Option<Pattern>,
    /// Whether the pattern's `device` group counts.
    pub may_name_device: bool,
    pub action: Option<Action>,
    pub reason: EventReason,
    pub remedy: Option<Remedy>,
    pub phase: Option<Phase>,
    pub reaches_below: bool,
    pub flags: SignalFlags,
}

impl Signature {
    pub fn new(name: String, explanation: String, action: Option<Action>) -> Self {
        Self {
            name,
            explanation,
            drivers: Vec::new(),
            pattern: None,
            may_name_device: false,
            action,
            reason: EventReason::DeviceError,
            remedy: None,
            phase: None,
            reaches_below: false,
            flags: SignalFlags::default(),
        }
    }

    /// Whether the message is from one of the signature's drivers and fits its pattern. Xids are found by their code
    /// instead.
    pub fn matches(&self, parts: &Parts<'_>) -> bool {
        let Some(pattern) = &self.pattern else { return false };
        let is_from_its_driver = match &self.drivers[..] {
            [] => parts.address.is_some(),
            drivers => drivers.iter().any(|driver| driver.as_bytes() == parts.driver),
        };
        is_from_its_driver && pattern.matches(parts.message)
    }

    pub fn meaning(&self, parts: &Parts<'_>) -> Meaning {
        let usual_remedy = match self.action {
            None | Some(Action::Watch | Action::Inspect) => None,
            Some(Action::Reset) => Some(Remedy::Reset),
            Some(Action::Reflash) => Some(Remedy::Reflash),
            Some(Action::Reboot) => Some(Remedy::Reboot),
            Some(Action::Replace) => Some(Remedy::Replace),
        };
        Meaning {
            name: self.name.clone(),
            explanation: self.explanation.clone(),
            action: self.action,
            address: parts.address.or_else(|| self.captured_address(parts)),
            reaches_below: self.reaches_below,
            fault: usual_remedy.map(|usual| (self.reason, self.remedy.unwrap_or(usual))),
            phase: self.phase,
            flags: self.flags,
        }
    }

    /// The address that the pattern's `device` group finds in the message.
    fn captured_address(&self, parts: &Parts<'_>) -> Option<PciAddress> {
        if !self.may_name_device {
            return None;
        }
        parse_address(self.pattern.as_ref()?.device(parts.message)?)
    }
}
