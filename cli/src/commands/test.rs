//! `defib test`: puts cards under load one after another, through their agent or, with none, by itself.

use std::time::{Duration, Instant};

use defib_common::{
    PciAddress,
    resources::{
        Device, RequestAction, RequestSpec, RequestedTest, RunningTest, TestKind, TestOutcome, TestResult, TestTrigger,
    },
    socket::Command,
};
use serde::Serialize;

use super::Context;
use crate::{
    arguments::Test,
    device_name::{self, DeviceName},
    failure::{Failure, Result},
    view,
};

/// An agent that dies in a cluster leaves its test on show. A live one ends any test well within this time of its length.
const PATIENCE: Duration = Duration::from_secs(600);
const VENDOR_SECONDS: u32 = 3 * 3600;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct CardResult {
    #[serde(skip_serializing_if = "Option::is_none")]
    node_name: Option<String>,
    device: PciAddress,
    #[serde(flatten)]
    result: TestResult,
}

pub fn run(context: &Context, arguments: Test) -> Result {
    let kind = match (arguments.vendor, arguments.seconds) {
        (true, _) => TestKind::Vendor,
        (false, Some(_)) => TestKind::Long,
        (false, None) => TestKind::Quick,
    };
    let test = RequestedTest { kind, seconds: arguments.seconds };
    #[cfg(feature = "host")]
    if arguments.simulate.is_some() || crate::client::is_for_this_host_alone(&context.target) {
        return print(context, &without_agent(context, &arguments, test)?);
    }
    print(context, &through_agent(context, arguments.device.as_ref(), test)?)
}

fn print(context: &Context, results: &[CardResult]) -> Result {
    context.print(results, || view::test_results(results.iter().map(|card| (card.device, &card.result))))?;
    if results.iter().all(|card| card.result.outcome == TestOutcome::Passed) {
        Ok(())
    } else {
        Err(Failure::NeedsAction)
    }
}

/// The named card, or else all the cards of one host.
fn choose(name: Option<&DeviceName>, mut devices: Vec<Device>) -> Result<Vec<Device>> {
    if let Some(name) = name {
        let device = device_name::resolve(name, &devices)?;
        if !device.testable {
            return Err(Failure::BadInput(format!(
                "{} has no test: it is no GPU, or its agent is too old",
                device.address
            )));
        }
        return Ok(vec![device.clone()]);
    }
    devices.retain(|device| device.testable);
    match devices.first() {
        None => Err(Failure::Failed("there is no card to test; for a cluster's, name its node with --node".into())),
        Some(first) if devices.iter().any(|device| device.node_name != first.node_name) => {
            Err(Failure::BadInput("say whose cards to test, with --node".into()))
        }
        Some(_) => Ok(devices),
    }
}

/// Prints a line when a test begins, and for a long one at each tenth.
fn show_progress(context: &Context, device: PciAddress, shown: &mut Option<u8>, running: RunningTest) -> Result {
    let percent = if running.kind == TestKind::Long { running.percent } else { 0 };
    if shown.replace(percent) == Some(percent) {
        return Ok(());
    }
    let done = if percent > 0 { format!(": {percent}%") } else { String::new() };
    context.progress(&format!("running the {} test on {device}{done}", running.kind))
}

fn through_agent(context: &Context, name: Option<&DeviceName>, test: RequestedTest) -> Result<Vec<CardResult>> {
    let mut results = Vec::new();
    for card in choose(name, context.client()?.snapshot()?.status.devices)? {
        let result = await_test(context, &card, test)?;
        results.push(CardResult { node_name: card.node_name, device: card.address, result });
    }
    // A card may have turned out slow beside the siblings that were tested after it.
    let devices = context.client()?.snapshot()?.status.devices;
    for card in &mut results {
        let device = devices.iter().find(|device| device.address == card.device && device.node_name == card.node_name);
        let last = device.and_then(|device| device.last_test.as_ref());
        if let Some(last) = last.filter(|last| last.started_at == card.result.started_at) {
            card.result.slow = last.slow.clone();
        }
    }
    Ok(results)
}

fn await_test(context: &Context, card: &Device, test: RequestedTest) -> Result<TestResult> {
    let client = context.client()?;
    let address = card.address;
    let request = RequestSpec {
        node_name: card.node_name.clone(),
        device: Some(address),
        test: Some(test),
        ..RequestSpec::new(RequestAction::Test)
    };
    client.send(Command::Request(request))?;
    let seconds = if test.kind == TestKind::Vendor { VENDOR_SECONDS } else { test.seconds.unwrap_or(0) };
    let deadline = Instant::now() + Duration::from_secs(seconds.into()) + PATIENCE;
    let mut watch = client.watch(card.node_name.as_slice())?;
    let mut shown = None;
    let earlier = card.last_test.as_ref().map(|last| last.started_at);
    while Instant::now() < deadline {
        let Some(device) = watch.next()?.status.devices.into_iter().find(|device| device.address == address) else {
            break;
        };
        match (device.running_test, device.last_test) {
            (Some(running), _) => show_progress(context, address, &mut shown, running)?,
            (None, Some(last)) if last.trigger == TestTrigger::Requested && Some(last.started_at) != earlier => {
                return Ok(*last);
            }
            (None, _) => break,
        }
    }
    Err(Failure::Failed(format!("the test of {address} has no result; its agent may have stopped")))
}

#[cfg(feature = "host")]
fn without_agent(context: &Context, arguments: &Test, test: RequestedTest) -> Result<Vec<CardResult>> {
    use defib_agent::{local_test::LocalTests, scan::scan};

    let (host, documents) = super::scan::host_and_documents(arguments.simulate);
    let signatures = || crate::site::signatures_in(&documents);
    let failed = |error| Failure::Failed(format!("{error:#}"));
    let scanned = scan(host.clone(), &documents.plans, signatures()?, None).map_err(failed)?;
    let cards = choose(arguments.device.as_ref(), scanned.devices.into_iter().map(|scanned| scanned.device).collect())?;
    let mut tests = LocalTests::new(host, &documents.plans, signatures()?).map_err(failed)?;
    for card in &cards {
        let mut shown = None;
        // The table that follows reports an output that is closed.
        tests.run(card.address, test, |running| drop(show_progress(context, card.address, &mut shown, running)));
    }
    let result =
        |card: &Device| Some(CardResult { node_name: None, device: card.address, result: tests.result(card.address)? });
    cards
        .iter()
        .map(|card| result(card).ok_or_else(|| Failure::Failed(format!("{} has left the bus", card.address))))
        .collect()
}
