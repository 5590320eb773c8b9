//! Chooses which recovery type to suggest, and which to escalate to.

use defib_common::resources::{Attempt, DeviceIds, Policy, RecoveryType, RepairOption};
use defib_signatures::Remedy;

use crate::vendor;

fn is_possible(options: &[RepairOption], kind: RecoveryType) -> bool {
    options.iter().any(|option| option.r#type == kind && option.refusal.is_none())
}

/// Ends the refusal of a restart that another event of the node has.
pub const RESTART_IS_SHARED: &str = "is to restart the host, which serves this card too";

/// Whether an escalation stops at this step. It waits at a restart that another event has, which may cure this card
/// too, so that no node is replaced in place of a reboot.
fn is_next_step(options: &[RepairOption], kind: RecoveryType) -> bool {
    let is_shared = |refusal: &String| refusal.ends_with(RESTART_IS_SHARED);
    options.iter().any(|option| option.r#type == kind && option.refusal.as_ref().is_none_or(is_shared))
}

/// The recovery type for a remedy. A plan's default reset type stands even where it is refused: only the plan's
/// escalation, or the operator, picks another.
pub fn choose(remedy: Remedy, model: Option<DeviceIds>, policy: &Policy, options: &[RepairOption]) -> RecoveryType {
    use RecoveryType::{Amc, Flr, Rebind, Reboot, Reflash, Sbr, Slot};
    let preferred: &[RecoveryType] = match remedy {
        Remedy::Reflash => return Reflash,
        Remedy::Reboot => return Reboot,
        Remedy::Rebind => &[Rebind, Flr, Sbr, Slot],
        Remedy::Reset if model.as_ref().and_then(vendor::of).is_some_and(|vendor| vendor.prefers_function_reset()) => {
            &[Flr, Sbr, Slot, Rebind]
        }
        // A bus reset reaches the whole card, where an FLR leaves its firmware running.
        Remedy::Reset => &[Sbr, Slot, Flr, Rebind],
        Remedy::PowerCycle | Remedy::Replace => &[Slot, Amc, Sbr],
    };
    let automatic = || preferred.iter().copied().find(|&kind| is_possible(options, kind));
    policy.default_reset_type.or_else(automatic).unwrap_or(preferred[0])
}

/// The plan's first possible step after `first`, if `first` is a reset whose refusal will not lift by itself.
pub fn step_after_refusal(policy: &Policy, first: RecoveryType, options: &[RepairOption]) -> Option<RecoveryType> {
    let option = options.iter().find(|option| option.r#type == first && first.is_reset())?;
    // Only a refusal that may lift by itself comes with a `refusal_reason`.
    let is_refused_for_good = option.refusal.is_some() && option.refusal_reason.is_none();
    if !is_refused_for_good {
        return None;
    }
    policy.escalation_after(first).iter().copied().find(|&kind| is_next_step(options, kind))
}

/// The plan's next step after the last of `attempts` has failed. The step must be possible, and not yet tried in this
/// escalation.
pub fn escalation(policy: &Policy, attempts: &[Attempt], options: &[RepairOption]) -> Option<RecoveryType> {
    let mut concluded = attempts.iter().rev().filter(|attempt| attempt.is_concluded());
    let last = concluded.next()?.r#type;
    let tried: Vec<_> =
        concluded.take_while(|earlier| earlier.escalates_to.is_some()).map(|earlier| earlier.r#type).collect();
    policy.escalation_after(last).iter().copied().find(|&kind| !tried.contains(&kind) && is_next_step(options, kind))
}
