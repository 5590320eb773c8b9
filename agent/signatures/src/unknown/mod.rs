//! Kernel messages that no signature knows. They are evidence for people, and never start a repair.
//!
//! `template` masks a message, `miner` groups messages by their templates, and `table` is an agent's memory of them.
//! `informational` is what drivers say when all is well, and `baseline` what a site's healthy hosts say. `fleet` merges
//! many agents' templates. Nothing here reads a clock, and only `Baseline::read` reads a file.

mod baseline;
mod fleet;
mod informational;
mod lead_up;
mod miner;
mod rate;
mod suggestion;
mod table;
mod template;

pub use self::{
    baseline::Baseline,
    fleet::{Fleet, FleetTemplate, rank_of},
    informational::is_informational,
    miner::{Group, Miner},
    suggestion::suggest_rule,
    table::{Context, Message, Table},
    template::Template,
};

/// The kernel's severity `warning`. A smaller number is graver.
const WARNING: u8 = 4;
