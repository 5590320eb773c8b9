//! The `tests` of a plan, and what a test of a card under load reports.

use std::fmt;

use jiff::Timestamp;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::vocabulary::vocabulary;

vocabulary! {
    TestKind, "kebab-case" {
        /// defib's own test, for `QUICK_SECONDS`.
        Quick,
        /// defib's own test, for as long as the plan or the request says.
        Long,
        /// The suite of the card's vendor.
        Vendor,
    }
}

vocabulary! {
    TestOutcome, "kebab-case" {
        Passed,
        Failed,
        /// The test says nothing of the card, for or against.
        CouldNotTest,
    }
}

vocabulary! {
    /// Why a test was run.
    TestTrigger, "kebab-case" {
        AfterRepair,
        AfterUpdate,
        FirstStart,
        Periodic,
        Requested,
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Tests {
    /// The tests that a card must pass before it is released after a repair, a replacement or a recovery by other
    /// means: `quick`, `long` or `vendor`.
    #[schemars(schema_with = "any_tests")]
    pub after_repair: Vec<TestKind>,
    /// The tests that a card must pass after a firmware update or a driver upgrade.
    #[schemars(schema_with = "any_tests")]
    pub after_update: Vec<TestKind>,
    /// The tests to run, as soon as it is idle, on a card that the node's agent has not seen before.
    #[schemars(schema_with = "any_tests")]
    pub first_start: Vec<TestKind>,
    /// The tests to run on each idle card once in `periodSeconds`: `quick` or `long`. They stop when work arrives.
    #[schemars(schema_with = "own_tests")]
    pub periodic: Vec<TestKind>,
    /// Seconds between two periodic tests of a card. Defaults to 86400, which is a day.
    #[schemars(range(min = 60, max = 31_622_400))]
    pub period_seconds: u32,
    /// Seconds for which the `long` test loads a card. Defaults to 600.
    #[schemars(range(min = 1, max = Tests::LONGEST_SECONDS))]
    pub long_seconds: u32,
    /// How thorough the `vendor` test is, from 1 to 3. Defaults to 2.
    #[schemars(range(min = 1, max = 3))]
    pub vendor_level: u8,
    /// When true, a card that could not be tested after a repair or an update is not released. Defaults to false.
    pub required: bool,
    /// The names of monitors that keep a card open and put no work on it, besides those that defib knows.
    #[schemars(length(max = 64), inner(length(min = 1, max = 255)))]
    pub ignore_processes: Vec<String>,
}

impl Default for Tests {
    fn default() -> Self {
        Self {
            after_repair: Vec::new(),
            after_update: Vec::new(),
            first_start: Vec::new(),
            periodic: Vec::new(),
            period_seconds: 86_400,
            long_seconds: 600,
            vendor_level: 2,
            required: false,
            ignore_processes: Vec::new(),
        }
    }
}

impl Tests {
    pub const QUICK_SECONDS: u32 = 10;
    pub const LONGEST_SECONDS: u32 = 86_400;

    pub fn kinds_for(&self, trigger: TestTrigger) -> &[TestKind] {
        match trigger {
            TestTrigger::AfterRepair => &self.after_repair,
            TestTrigger::AfterUpdate => &self.after_update,
            TestTrigger::FirstStart => &self.first_start,
            TestTrigger::Periodic => &self.periodic,
            TestTrigger::Requested | TestTrigger::Unknown => &[],
        }
    }
}

fn any_tests(_: &mut SchemaGenerator) -> Schema {
    json_schema!({ "type": "array", "maxItems": 3, "items": { "type": "string", "enum": TestKind::KNOWN } })
}

/// A vendor's suite cannot be made to stop within a second, as a periodic test must.
fn own_tests(_: &mut SchemaGenerator) -> Schema {
    let kinds = [TestKind::Quick, TestKind::Long];
    json_schema!({ "type": "array", "maxItems": 2, "items": { "type": "string", "enum": kinds } })
}

/// The test that a `test` request asks for.
#[skip_serializing_none]
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RequestedTest {
    /// `quick`, `long` or `vendor`.
    #[schemars(extend("enum" = TestKind::KNOWN))]
    pub kind: TestKind,
    /// Seconds for which a `long` test loads the card. Unset, the plan's `tests.longSeconds` applies.
    #[schemars(range(min = 1, max = Tests::LONGEST_SECONDS))]
    pub seconds: Option<u32>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct TestResult {
    /// `quick`, `long` or `vendor`.
    pub kind: TestKind,
    /// Why the test ran: `after-repair`, `after-update`, `first-start`, `periodic` or `requested`.
    pub trigger: TestTrigger,
    /// `passed`, `failed`, or `could-not-test`, which says nothing of the card.
    pub outcome: TestOutcome,
    /// What was tested, what went wrong, or why the test could not run.
    pub message: String,
    /// What defib's own test has measured. Absent unless it has passed.
    pub figures: Option<TestFigures>,
    /// Which figure is far below the card's earlier ones or its siblings'. Absent if none is.
    pub slow: Option<String>,
    /// When the test began.
    pub started_at: Timestamp,
    /// When the test ended.
    pub finished_at: Timestamp,
}

impl TestResult {
    /// The outcome for people, with the message, the figures and any slowness.
    pub fn describe(&self) -> String {
        let outcome = self.outcome.to_string().replace('-', " ");
        let figures = self.figures.map(|figures| format!("; {figures}")).unwrap_or_default();
        let slow = self.slow.as_ref().map(|slow| format!("; slow: {slow}")).unwrap_or_default();
        format!("{outcome}: {}{figures}{slow}", self.message)
    }
}

/// The best rates that one run of defib's own test has reached.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct TestFigures {
    /// Millions of 32-bit floating-point operations a second, in a matrix product.
    pub compute_mflops: u32,
    /// Megabytes a second that the card writes to its own memory.
    #[serde(rename = "memoryMBps")]
    pub memory_mbps: u32,
    /// Megabytes a second from the host's memory to the card's.
    #[serde(rename = "hostMBps")]
    pub host_mbps: u32,
}

impl fmt::Display for TestFigures {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [compute, memory, host] =
            [self.compute_mflops, self.memory_mbps, self.host_mbps].map(|mega| f64::from(mega) / 1000.0);
        write!(f, "{compute:.1} GFLOPS, {memory:.1} GB/s on the card, {host:.1} GB/s from the host")
    }
}

/// A test that is loading a card now.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RunningTest {
    /// `quick`, `long` or `vendor`.
    pub kind: TestKind,
    /// How far the test has come, in steps of 10. A vendor's suite stays at 0.
    pub percent: u8,
}
