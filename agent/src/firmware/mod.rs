//! Firmware: where it comes from, what a card has, and what a flash must achieve.

mod access;
mod card;
mod plan;
pub mod source;
mod version;

pub(crate) use self::{
    access::{Access, Reading},
    card::{CardFirmware, VersionStatus},
    plan::{FlashPlan, Part, Subject},
    version::is_same as is_same_version,
};
