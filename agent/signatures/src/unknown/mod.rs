//! Kernel messages that no signature knows. They are evidence for people, and never start a repair.
//!
//! `template` masks a message, `miner` groups messages by their templates, `table` is an agent's memory of them, and
//! `baseline` is what healthy hosts say. Nothing here reads a clock, and only `Baseline::read` reads a file.

mod baseline;
mod miner;
mod rate;
mod table;
mod template;

pub use self::{
    baseline::Baseline,
    miner::{Group, Miner},
    table::Table,
    template::Template,
};
