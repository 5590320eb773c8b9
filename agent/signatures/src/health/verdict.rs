//! What a health check says of one part.

use std::fmt;

use defib_common::{PciAddress, resources::HealthCause, text::printable};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Part {
    Card(PciAddress),
    /// Any other part, by a name that stays the same after a reboot.
    Host(String),
}

impl Part {
    /// A part of the host. Its name may come from firmware, and is made safe to show.
    pub fn host(name: &str) -> Self {
        Self::Host(printable(name, 80))
    }

    /// The verdict that the part has this problem, or is well as far as `cause` goes.
    pub fn verdict(&self, cause: HealthCause, problem: Option<String>) -> Verdict {
        let problem = problem.map(|problem| printable(&problem, 300));
        Verdict { key: FindingKey { part: self.clone(), cause }, problem }
    }
}

impl fmt::Display for Part {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Card(address) => address.fmt(f),
            Self::Host(name) => name.fmt(f),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct FindingKey {
    pub part: Part,
    pub cause: HealthCause,
}

/// What one reading shows of one part, for one cause.
#[derive(Clone, Debug, PartialEq)]
pub struct Verdict {
    pub key: FindingKey,
    /// Absent if the part is well. The text holds no reading that moves, since each change is a write to the API server.
    pub problem: Option<String>,
}

/// A problem that has lasted long enough to count.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Finding {
    pub key: FindingKey,
    pub text: String,
}
