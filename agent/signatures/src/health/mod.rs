//! Judges the readings of counters and sensors.
//!
//! A judge turns a reading into a `Verdict` for each thing that the reading shows: wrong, or well. What could not be
//! read gets no verdict. `Findings` gathers the verdicts, and says which problems have lasted long enough to count.

mod card;
mod counter;
mod findings;
mod rules;
mod siblings;
mod verdict;

pub use self::{
    card::{CardHealth, CardReading, LoadedLink, Sensor, Workload},
    counter::HourlyCounter,
    findings::{Dismissal, Findings},
    rules::{event_reason, is_shared, remedy},
    siblings::compare_with_siblings,
    verdict::{Finding, FindingKey, Part, Verdict},
};
