//! What `defib rollout` does to a rollout of any kind.

use serde::{Deserialize, Serialize};

use crate::{
    gate::rollout::summary::Rollout,
    resources::{CardState, UpdateState},
    socket::Refusal,
};

/// A subcommand of `defib rollout` that changes a rollout's `Controls`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Steering {
    Pause,
    Resume,
    Promote,
    Retry,
}

/// The fields of a rollout's spec that steer the rollout. They have the same names in every kind of rollout.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Controls {
    pub suspend: bool,
    pub hold_after_canary: bool,
    pub retry: u32,
}

impl Controls {
    /// Reads the controls from the spec of any kind of rollout, by their serialized names.
    pub fn of(spec: &impl Serialize) -> Self {
        serde_json::from_value(serde_json::json!(spec)).unwrap_or_default()
    }
}

impl Steering {
    /// Changes the controls as a person would by hand, and returns a message that says what will follow.
    pub fn apply(self, Rollout { name, status, .. }: &Rollout, controls: &mut Controls) -> Result<String, Refusal> {
        let refuse = |why: &str| Err(Refusal::Failed(format!("{name} {why}; see `defib rollout status {name}`")));
        let has_failed_or_skipped = !status.error_nodes.is_empty()
            || !status.skipped_nodes.is_empty()
            || status.counts.contains_key(<&str>::from(CardState::Skipped));
        let is_finished = status.state == Some(UpdateState::Completed);
        match self {
            Self::Pause => {
                controls.suspend = true;
                Ok(format!("{name} is paused; work that has begun on a card runs to its end"))
            }
            Self::Resume if status.is_stopped() || is_finished => {
                controls.suspend = false;
                Ok(format!("{name} is not paused, but has {}", if is_finished { "finished" } else { "failed" }))
            }
            Self::Resume => {
                controls.suspend = false;
                Ok(format!("{name} is resumed"))
            }
            Self::Promote if status.is_stopped() => refuse("has failed"),
            Self::Promote if is_finished => refuse("has finished"),
            Self::Promote if !controls.hold_after_canary => refuse("is not held after its canary"),
            Self::Promote if status.soak_started_at.is_none() => refuse("has not finished its canary"),
            Self::Promote => {
                controls.hold_after_canary = false;
                Ok(format!("{name} goes on to the other nodes once its canary has soaked"))
            }
            Self::Retry if !has_failed_or_skipped => refuse("has no failed or skipped node"),
            Self::Retry => {
                controls.retry += 1;
                Ok(format!("{name} tries its failed and skipped nodes again"))
            }
        }
    }
}
