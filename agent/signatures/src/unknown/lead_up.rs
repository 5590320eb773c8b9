//! Tells whether a template's messages came before a fault.

use std::collections::BTreeSet;

use defib_common::PciAddress;
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

/// A message leads up to a fault if it is at most this much older.
const LONGEST_LEAD: SignedDuration = SignedDuration::from_mins(10);
/// A driver goes on for some lines once it has announced a fault, and the agent may read those at the same moment.
const SHORTEST_LEAD: SignedDuration = SignedDuration::from_secs(1);
const MOST_DEVICES: usize = 16;

/// A run of one template's messages, with no gap longer than `LONGEST_LEAD`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Run {
    first: Timestamp,
    last: Timestamp,
    devices: BTreeSet<PciAddress>,
}

impl Run {
    /// `earlier` with one more message, or a new run if that one is over.
    pub fn extended(earlier: Option<Self>, device: PciAddress, now: Timestamp) -> Self {
        let mut run = match earlier {
            Some(run) if run.is_recent(now) => Self { last: now, ..run },
            _ => Self { first: now, last: now, devices: BTreeSet::new() },
        };
        if run.devices.len() < MOST_DEVICES {
            run.devices.insert(device);
        }
        run
    }

    fn is_recent(&self, now: Timestamp) -> bool {
        now.duration_since(self.last).abs() <= LONGEST_LEAD
    }

    pub fn leads_up_to(&self, device: PciAddress, fault_time: Timestamp) -> bool {
        self.devices.contains(&device)
            && self.is_recent(fault_time)
            && fault_time.duration_since(self.first) >= SHORTEST_LEAD
    }
}
