//! Shows whether the findings that led to a repair are gone, and which card is in a slot now.

use std::sync::atomic::AtomicBool;

use defib_common::resources::{CardIdentity, HealthCause, Policy};
use defib_signatures::{
    Remedy,
    health::{CardHealth, remedy},
};

use crate::{
    detect::sources::{Card, Context, Sample, SourceId},
    host::Host,
    pci::{DeviceInfo, Function},
    vendor::{GpuStates, VerifyError},
};

/// One sample from each source that says anything of the card.
fn sample_card(host: &dyn Host, device: &DeviceInfo, policy: &Policy, gpu_states: &GpuStates) -> Vec<Sample> {
    let function = Function { driver: Function::driver_of(host, device.address()), ..device.function.clone() };
    let device = DeviceInfo { function, present: true, ..device.clone() };
    let sources = SourceId::of_cards([&device].into_iter());
    let card = Card { was_listed: true, ..Card::new(device, policy) };
    let context = Context { cards: vec![card], gpu_states: gpu_states.clone(), ..Context::default() };
    sources.into_iter().map(|source| source.open().sample(host, &context, &AtomicBool::new(false))).collect()
}

/// The board's serial number and UUID, as the card's driver gives them now.
pub fn read_names(host: &dyn Host, device: &DeviceInfo) -> CardIdentity {
    let mut names = CardIdentity::default();
    let samples = sample_card(host, device, &Policy::default(), &GpuStates::new());
    for (_, board) in samples.into_iter().flat_map(|sample| sample.boards) {
        names.board_serial = names.board_serial.or(board.serial);
        names.uuid = names.uuid.or(board.uuid);
    }
    names
}

/// Samples the card once, and fails if it still has a problem of one of these causes. One sample cannot show a rate, so
/// errors that go on raise a new event later.
pub fn confirm_cured(
    host: &dyn Host,
    device: &DeviceInfo,
    causes: &[HealthCause],
    policy: &Policy,
    gpu_states: &GpuStates,
) -> Result<(), VerifyError> {
    if causes.iter().all(|cause| *cause == HealthCause::Reported) {
        return Ok(());
    }
    let address = device.address();
    let mut verdicts = Vec::new();
    for sample in sample_card(host, device, policy, gpu_states) {
        verdicts.extend(sample.verdicts);
        for (_, reading) in sample.readings {
            verdicts.extend(CardHealth::default().judge(address, reading, None, &policy.health, host.elapsed()));
        }
    }
    for &cause in causes {
        let of_cause = || verdicts.iter().filter(|verdict| verdict.key.cause == cause);
        if let Some(problem) = of_cause().find_map(|verdict| verdict.problem.as_ref()) {
            let text = format!("{address} is not cured: {problem}");
            return Err(match remedy(cause) {
                Some(Remedy::Replace) => VerifyError::Defect(text),
                Some(_) => VerifyError::Missing(text),
                None => VerifyError::Throttled(text),
            });
        }
        // No heavier reset would make the card any easier to judge.
        if of_cause().next().is_none() && must_be_seen_cured(cause) {
            return Err(VerifyError::Throttled(format!(
                "{cause} cannot be judged on {address} now; try the card under load, then dismiss the event"
            )));
        }
    }
    Ok(())
}

/// Whether only a verdict can show that the cause is cured. The others are rates, or are part of every card's proof.
fn must_be_seen_cured(cause: HealthCause) -> bool {
    use HealthCause::{
        CoreTemperature, MemoryTemperature, NotListed, OddOneOut, SlowLink, Throttling, ToolHangs, UncorrectedEcc,
    };
    matches!(
        cause,
        CoreTemperature
            | MemoryTemperature
            | NotListed
            | OddOneOut
            | SlowLink
            | Throttling
            | ToolHangs
            | UncorrectedEcc
    )
}
