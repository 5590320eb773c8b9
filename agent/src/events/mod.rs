//! The life of an event, as pure functions of what happened and when. Nothing here touches the host.

mod choice;
mod degradation;
mod history;
mod projection;
mod tracked;

pub use self::{
    degradation::{Degradation, Symptom},
    history::History,
    tracked::{NodeWorkState, TrackedEvent},
};
