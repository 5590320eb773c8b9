//! What `defib rollout` does to a rollout of any kind.

use serde::{Deserialize, Serialize};

use crate::{
    gate::rollout::summary::Rollout,
    resources::{CardState, UpdateState},
    socket::Refusal,
};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Steering {
    Pause,
    Resume,
    Promote,
    Retry,
}

/// The fields of a spec that steer it. They have these names in every kind that has them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Controls {
    pub suspend: bool,
    pub hold_after_canary: bool,
    pub retry: u32,
}

impl Controls {
    pub fn of(spec: &impl Serialize) -> Self {
        serde_json::from_value(serde_json::json!(spec)).unwrap_or_default()
    }
}

impl Steering {
    /// Changes the controls as a person would by hand, and says what follows from that.
    pub fn apply(self, Rollout { name, status, .. }: &Rollout, controls: &mut Controls) -> Result<String, Refusal> {
        let refuse = |why: &str| Err(Refusal::Failed(format!("{name} {why}; see `defib rollout status {name}`")));
        let was_left_out = status.error_nodes.len() + status.skipped_nodes.len() > 0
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
            Self::Retry if !was_left_out => refuse("has no failed or skipped node"),
            Self::Retry => {
                controls.retry += 1;
                Ok(format!("{name} tries its failed and skipped nodes again"))
            }
        }
    }
}
