//! Reads and judges what nvidia-smi prints.
//!
//! `nvidia-smi -q` says nearly all that the driver knows of every GPU, and unlike a `--query-gpu` it is not refused for
//! one field that a release lacks. `report` finds such reports in any text, `fields` picks the values that matter, and
//! `judge` says what they mean. `nvlink` reads the listings of `nvidia-smi nvlink`.

mod fields;
mod judge;
mod nvlink;
mod report;
#[cfg(test)]
mod tests;

pub use self::{
    fields::GpuReport,
    judge::CORRUPTED_INFOROM,
    nvlink::{LinkErrors, link_errors, links_up},
    report::{Report, ReportReader},
};
