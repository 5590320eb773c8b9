//! What `defib rollout` has done to a rollout in a cluster. It is kept in annotations, because a GitOps tool would
//! revert a change of the spec, and leaves alone the annotations that it did not write.

use kube::core::ObjectMeta;
use serde_json::{Value, json};

use super::{Controls, Steering};
use crate::{
    resources::{Condition, Conditions, DPUSet, DriverUpgrade, GPUFirmwareUpdate},
    text::listed,
};

const PAUSED: &str = "defib.dev/paused";
const RESUMED_GENERATION: &str = "defib.dev/resumed-generation";
const PROMOTED_REVISION: &str = "defib.dev/promoted-revision";
const RETRIES: &str = "defib.dev/retries";
/// The condition by which a status shows which overrides it was worked out under.
const CONDITION: &str = "Steered";

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Overrides {
    /// A pause lasts until `defib rollout resume`, whatever becomes of the spec.
    is_paused: bool,
    /// `suspend` is overridden for this generation of the spec only, so that whoever sets it again is obeyed.
    resumed_generation: Option<i64>,
    /// `holdAfterCanary` is overridden for this revision only, so that the next one is held again.
    promoted_revision: Option<String>,
    /// Added to the spec's `retry`.
    retries: u32,
}

impl Overrides {
    pub fn of(metadata: &ObjectMeta) -> Self {
        let value = |key| metadata.annotations.as_ref()?.get(key);
        Self {
            is_paused: value(PAUSED).is_some_and(|value| value != "false"),
            resumed_generation: value(RESUMED_GENERATION).and_then(|value| value.parse().ok()),
            promoted_revision: value(PROMOTED_REVISION).cloned(),
            retries: value(RETRIES).and_then(|value| value.parse().ok()).unwrap_or(0),
        }
    }

    /// The controls that apply, given those of this `generation` of the spec, and the status's `revision`.
    pub fn apply(&self, written: Controls, generation: Option<i64>, revision: Option<&str>) -> Controls {
        let is_resumed = self.resumed_generation.is_some() && self.resumed_generation == generation;
        let is_promoted = self.promoted_revision.is_some() && self.promoted_revision.as_deref() == revision;
        Controls {
            suspend: self.is_paused || (written.suspend && !is_resumed),
            hold_after_canary: written.hold_after_canary && !is_promoted,
            retry: written.retry.saturating_add(self.retries),
        }
    }

    /// The annotations of a merge patch that carries out `steering`.
    pub fn patch(&self, steering: Steering, written: Controls, generation: Option<i64>, revision: &str) -> Value {
        match steering {
            Steering::Pause => json!({ PAUSED: "true" }),
            Steering::Resume if written.suspend => {
                json!({ PAUSED: null, RESUMED_GENERATION: generation.unwrap_or_default().to_string() })
            }
            Steering::Resume => json!({ PAUSED: null, RESUMED_GENERATION: null }),
            Steering::Promote => json!({ PROMOTED_REVISION: revision }),
            Steering::Retry => json!({ RETRIES: self.retries.saturating_add(1).to_string() }),
        }
    }

    /// Absent if there are no overrides.
    fn describe(&self) -> Option<String> {
        let parts = [
            self.is_paused.then(|| "paused".to_owned()),
            self.resumed_generation.map(|generation| format!("resumed at generation {generation}")),
            self.promoted_revision.as_ref().map(|revision| format!("promoted revision {revision}")),
            (self.retries > 0).then(|| format!("retries: {}", self.retries)),
        ];
        (*self != Self::default()).then(|| listed(parts.into_iter().flatten()))
    }

    pub(super) fn condition(&self, conditions: &Conditions<'_>) -> Option<Condition> {
        Some(conditions.of(CONDITION, true, "ByCommand", self.describe()?))
    }

    /// Whether a status with these conditions was worked out under these overrides.
    pub(super) fn are_observed_in(&self, conditions: &[Condition]) -> bool {
        let observed = conditions.iter().find(|condition| condition.r#type == CONDITION);
        observed.map(|condition| condition.message.clone()) == self.describe()
    }
}

/// A rollout whose spec can be made to show the controls that apply. Such a copy must never be written back.
pub trait Steered {
    fn apply_overrides(&mut self);
}

impl Steered for GPUFirmwareUpdate {
    fn apply_overrides(&mut self) {
        let revision = self.status.as_ref().map(|status| status.revision.as_str());
        let controls =
            Overrides::of(&self.metadata).apply(Controls::of(&self.spec), self.metadata.generation, revision);
        self.spec.suspend = controls.suspend;
        self.spec.hold_after_canary = controls.hold_after_canary;
        self.spec.retry = controls.retry;
    }
}

impl Steered for DriverUpgrade {
    fn apply_overrides(&mut self) {
        let revision = self.status.as_ref().map(|status| status.revision.as_str());
        let controls =
            Overrides::of(&self.metadata).apply(Controls::of(&self.spec), self.metadata.generation, revision);
        self.spec.suspend = controls.suspend;
        self.spec.safeguards.hold_after_canary = controls.hold_after_canary;
        self.spec.retry = controls.retry;
    }
}

impl Steered for DPUSet {
    fn apply_overrides(&mut self) {
        let revision = self.status.as_ref().map(|status| status.rollout.revision.as_str());
        let controls =
            Overrides::of(&self.metadata).apply(Controls::of(&self.spec), self.metadata.generation, revision);
        self.spec.suspend = controls.suspend;
        self.spec.safeguards.hold_after_canary = controls.hold_after_canary;
        self.spec.retry = controls.retry;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HELD: Controls = Controls { suspend: true, hold_after_canary: true, retry: 2 };

    /// The overrides after these commands, on generation 1 and revision `a`.
    fn after(written: Controls, commands: &[Steering]) -> Overrides {
        let mut metadata = json!({ "annotations": {} });
        let read = |metadata: &Value| Overrides::of(&serde_json::from_value(metadata.clone()).unwrap());
        for &command in commands {
            let patch = read(&metadata).patch(command, written, Some(1), "a");
            json_patch::merge(&mut metadata["annotations"], &patch);
        }
        read(&metadata)
    }

    #[test]
    fn a_pause_outlasts_any_edit_and_a_resume_or_a_promotion_covers_only_what_it_saw() {
        let running = Controls::default();
        assert!(after(running, &[Steering::Pause]).apply(running, Some(2), Some("b")).suspend);
        assert_eq!(after(running, &[Steering::Pause, Steering::Resume]), Overrides::default());

        let freed = after(HELD, &[Steering::Resume, Steering::Promote, Steering::Retry, Steering::Retry]);
        assert_eq!(freed.apply(HELD, Some(1), Some("a")), Controls { retry: 4, ..running });
        assert_eq!(freed.apply(HELD, Some(2), Some("b")), Controls { retry: 4, ..HELD });
        assert!(after(HELD, &[Steering::Resume, Steering::Pause]).apply(HELD, Some(1), None).suspend);
    }
}
