//! Kills the whole agent before and after each journal write and each hardware write, in every type of repair.
//!
//! The rules that every schedule is held to apply here too. At the end no slot is off and no driver unbound.

use std::time::Duration;

use defib_agent::simulator::Injection;
use defib_common::resources::{AttemptResult, EventState};
use defib_simulation::{CARDS, Fleet, Settings, play, settle};
use defib_tests::bmc::OwnBmc;
use serde_json::json;
use tokio::time::sleep;

const NODE: &str = "node0";

/// Returns whether the agent died, and whether the repair succeeded.
fn repair(kind: &str, fault: Option<Injection>, halves: u32) -> (bool, bool) {
    let (bmc, mut has_succeeded) = ((kind == "powercycle").then(OwnBmc::start), false);
    let context = format!("{kind}, dying after {halves} halves of a write");
    let outcome = play(Settings::default(), async |world| {
        bmc.iter().for_each(|bmc| bmc.write_secret(&world.path("config/secrets/bmc")));
        let source = json!({ "volumeSource": { "name": "new" } });
        let plan = json!({
            "firmware": { "file": "gfx.bin", "source": source }, "bmcCredentialsSecret": bmc.as_ref().map(|_| "bmc"),
            "pause": { "services": ["xpumd"] }, "timeouts": { "settleSeconds": 0, "rebootSeconds": 10 },
        });
        let fleet = Fleet::start(world, 1, 1, plan);
        match kind {
            "driver-upgrade" => fleet.run_driver(),
            "dpu-install" => fleet.plug_dpus(),
            _ => {}
        }
        sleep(Duration::from_secs(1)).await;
        fleet.light_fuse(NODE, halves);
        if let Some(fault) = fault {
            fleet.inject(NODE, CARDS[0], fault);
            sleep(Duration::from_secs(5)).await;
            let terms = json!({ "eventId": fleet.events(NODE)[0].id, "override": { "recoveryType": kind } });
            fleet.apply("RecoveryApproval", "once", terms);
        } else if kind == "driver-upgrade" {
            fleet.release_driver("second");
            fleet.order_upgrade();
        } else if kind == "dpu-install" {
            fleet.order_dpus("first");
        } else {
            let content = json!({ "source": source, "files": [{ "type": "GFX", "filename": "gfx.bin" }] });
            let spec =
                json!({ "pciDeviceID": "0xe20b", "updateMethod": "direct", "content": content, "activation": kind });
            fleet.apply("GPUFirmwareUpdate", "update", spec);
        }
        if let Some(bmc) = &bmc {
            sleep(Duration::from_secs(9)).await;
            bmc.resets().first().into_iter().for_each(|_| fleet.cut_power(NODE));
        }
        settle(&fleet).await;

        let (boots, most_flashes) = fleet.simulator(NODE).inspect(|machine| {
            (machine.tools.boots, machine.functions.values().map(|function| function.chip.flashes).max())
        });
        assert!(boots <= 1 && most_flashes <= Some(1) && bmc.iter().all(|bmc| bmc.resets().len() <= 1), "{context}");
        let events = fleet.events(NODE);
        has_succeeded = !events.is_empty() && events.iter().all(|event| event.state == EventState::Succeeded);
        // Only what was journalled, and may or may not have been begun, is given up.
        for attempt in events
            .iter()
            .flat_map(|event| &event.attempts)
            .filter(|attempt| attempt.result == Some(AttemptResult::Failed))
        {
            let message = attempt.message.as_deref().unwrap();
            assert!(message.contains("no record") || message.contains("not told again"), "{context}: {message}");
        }
    });
    assert_eq!(outcome.violation, None, "{context}");
    (outcome.tally.contains_key("deaths beside a write"), has_succeeded)
}

fn at_every_step(kind: &str, fault: Option<Injection>) {
    let runs: Vec<_> = (0..).map(|halves| repair(kind, fault, halves)).take_while(|(died, _)| *died).collect();
    let given_up = runs.iter().filter(|(_, has_succeeded)| !has_succeeded).count();
    println!("{kind}: {} deaths, of which {given_up} failed the attempt", runs.len());
    // A death on either side of a save that announces a flash or a restart leaves its result unknown. The most such
    // saves are four: one for each of two cards' flashes, and one for each of the journal's copies of a restart.
    assert!(runs.len() > 20 && given_up <= 8, "{kind}: {runs:?}");
}

#[test]
fn a_reset_ends_whole_wherever_the_agent_dies() {
    use Injection::*;
    for (kind, fault) in [
        ("rebind", WedgedSoft),
        ("flr", Wedged),
        ("sbr", Wedged),
        ("sbr", Vanished),
        ("slot", WedgedHard),
        ("amc", WedgedHard),
    ] {
        at_every_step(kind, Some(fault));
    }
}

#[test]
fn nothing_is_flashed_twice_wherever_the_agent_dies() {
    at_every_step("reflash", Some(Injection::Survivability));
    ["reset", "reboot"].into_iter().for_each(|activation| at_every_step(activation, None));
}

#[test]
fn no_host_is_restarted_twice_wherever_the_agent_dies() {
    ["reboot", "powercycle"].into_iter().for_each(|kind| at_every_step(kind, Some(Injection::WedgedHard)));
}

#[test]
fn a_driver_upgrade_and_a_dpu_install_end_whole_wherever_the_agent_dies() {
    ["driver-upgrade", "dpu-install"].into_iter().for_each(|kind| at_every_step(kind, None));
}

#[test]
fn no_host_is_restarted_under_a_dpu_that_has_not_shut_down() {
    let outcome = play(Settings::default(), async |world| {
        let fleet = Fleet::start(world, 1, 1, json!({}));
        fleet.plug_dpus();
        fleet
            .simulator(NODE)
            .change(|machine| machine.dpus[0].injected_failure = serde_json::from_str("\"never-shuts-down\"").unwrap());
        fleet.order_dpus("first");
        settle(&fleet).await;
        assert!(fleet.events(NODE)[0].state_message.contains("has not shut down"));
        assert_eq!(fleet.simulator(NODE).inspect(|machine| machine.tools.reboots_asked), 0);
    });
    assert_eq!(outcome.violation, None);
}
