//! `reboot` and `powercycle`. The simulated host takes its agent down with it, and comes back with a new boot id.

use defib_common::resources::*;
use defib_tests::{
    Machine, Rehearsal,
    bmc::{OwnBmc, SYSTEM, Sushy, write_key},
    eventually,
};
use serde_json::json;

use crate::{GPU, OTHER};

const HOOKS: [(&str, &str); 2] = [("drain", ""), ("release", "")];
const ALWAYS: &str = "approvals: [{id: always, selector: {recoveryType: reboot}, persistent: true}]";

fn reboots(host: &Rehearsal) -> u64 {
    host.hardware()["tools"]["reboots_asked"].as_u64().unwrap()
}

#[test]
fn a_reboot_needs_a_drain_hook_and_ends_with_a_new_boot_and_a_proven_card() {
    let host = Rehearsal::with("", &[]);
    let (id, boot) = (host.inject(GPU, "wedged-hard").id, host.snapshot().status.boot_id);
    host.run(&format!("defib inject {OTHER} held"));
    assert!(host.run(&format!("defib approve {id} --as reboot")).contains("no drain hook"));

    HOOKS.iter().for_each(|(name, script)| host.hook(name, script));
    host.reload();
    assert_eq!(host.await_state(GPU, EventState::Succeeded).attempts.len(), 1);
    assert_ne!(host.snapshot().status.boot_id, boot);
    host.await_success("grep release hooks.log");
    assert_eq!((reboots(&host), host.hooks_run().as_str()), (1, "drain release"));
}

#[test]
fn a_reboot_that_cures_nothing_fails_and_a_second_card_brings_about_no_second_reboot() {
    let host = Rehearsal::with(ALWAYS, &HOOKS);
    host.run(&format!("defib hold --for 1h; defib repair {GPU} --as reboot"));
    host.refuses(&format!("defib repair {OTHER} --as reboot"), 1, "is to restart the host");
    [GPU, OTHER].iter().for_each(|card| _ = host.inject(card, "dead"));
    host.try_run("defib hold --release");

    host.await_reason(GPU, StateReason::VerificationFailed);
    let second = host.await_reason(OTHER, StateReason::NeedsEventApproval);
    assert!(second.state_message.contains("was told to restart"), "{}", second.state_message);
    assert_eq!((reboots(&host), host.hooks_run().as_str()), (1, "drain"));
}

#[test]
fn a_host_that_does_not_go_down_is_not_told_again_even_by_a_restarted_agent() {
    let host = Rehearsal::with(&format!("{ALWAYS}, timeouts: {{settleSeconds: 0, rebootSeconds: 3}}"), &HOOKS);
    host.equip(json!({ "quirk": "pretends" }));
    host.run(&format!("defib repair {GPU} --as reboot"));
    host.await_event(GPU, |event| event.state_message.contains("go down") || event.state == EventState::Failed);
    host.stop();
    host.start("");
    assert!(host.await_reason(GPU, StateReason::RebootFailed).unproven);
    assert_eq!(reboots(&host), 1);
}

#[test]
fn a_power_cycle_escalates_from_a_reset_through_a_real_bmc_emulator_and_bad_credentials_stop_it_before_the_drain() {
    let (bmc, host) =
        (Sushy::start_with_tls(), Rehearsal::with("bmcCredentialsSecret: bmc, escalation: [powercycle]", &HOOKS));
    let secret = host.path("config/secrets/bmc");
    bmc.write_secret(&secret);
    write_key(&secret, "password", "not-the-password");
    let id = host.inject(GPU, "wedged-hard").id;
    host.await_event(GPU, |event| event.option(RecoveryType::Powercycle).is_err_and(|why| why.contains("secret bmc")));
    host.refuses(&format!("defib approve {id} --as powercycle"), 1, "secret bmc");
    assert_eq!(host.hooks_run(), "");

    bmc.write_secret(&secret);
    host.reload();
    host.await_event(GPU, |event| event.option(RecoveryType::Powercycle).is_ok());
    host.run(&format!("defib approve {id} --escalate-to powercycle"));
    host.await_event(GPU, |event| event.state_message.contains("go down"));
    eventually(|| (bmc.resets() == 1).then_some(()).ok_or("the BMC has had no reset".into()));
    host.try_run(&format!("defib inject {GPU} rebooted"));
    let kinds: Vec<_> =
        host.await_state(GPU, EventState::Succeeded).attempts.iter().map(|attempt| attempt.r#type).collect();
    assert_eq!((kinds, bmc.resets(), reboots(&host)), (vec![RecoveryType::Sbr, RecoveryType::Powercycle], 1, 0));
}

#[test]
fn a_power_cycle_whose_answer_is_lost_is_not_sent_again() {
    let (bmc, host) = (OwnBmc::start(), Rehearsal::with("bmcCredentialsSecret: bmc", &HOOKS));
    bmc.write_secret(&host.path("config/secrets/bmc"));
    bmc.lose_post_replies();
    let id = host.inject(GPU, "wedged-hard").id;
    host.await_success(&format!("defib approve {id} --as powercycle"));
    host.await_event(GPU, |event| event.state_message.contains("go down"));
    host.crash();
    host.start("");
    host.try_run(&format!("defib inject {GPU} rebooted"));
    host.await_state(GPU, EventState::Succeeded);
    assert_eq!(bmc.resets(), ["PowerCycle"]);
}

#[test]
fn a_reboot_hook_takes_the_place_of_systemctl_and_a_host_with_neither_is_refused_before_the_drain() {
    let host = Rehearsal::with("", &HOOKS);
    host.equip(json!({ "has_systemd": false }));
    let id = host.inject(GPU, "wedged-hard").id;
    host.refuses(&format!("defib approve {id} --as reboot"), 1, "give the agent a reboot hook");

    host.hook("reboot", "echo $DEFIB_TYPE >type");
    host.reload();
    host.await_success(&format!("defib approve {id} --as reboot"));
    host.await_event(GPU, |event| event.state_message.contains("go down"));
    host.try_run(&format!("defib inject {GPU} rebooted"));
    host.await_state(GPU, EventState::Succeeded);
    assert_eq!((reboots(&host), host.run("cat type")), (0, "reboot".into()));
}

#[test]
fn an_unfinished_repair_is_left_to_the_kind_of_agent_that_began_it() {
    let host = Rehearsal::with(ALWAYS, &HOOKS);
    host.equip(json!({ "quirk": "pretends" }));
    host.run(&format!("defib repair {GPU} --as reboot"));
    host.await_event(GPU, |event| event.state_message.contains("go down"));
    host.stop();
    let in_cluster = Rehearsal::AGENT.replace("--standalone", "");
    host.refuses(&format!("KUBECONFIG=none {in_cluster}"), 2, "a standalone agent began the repair");
    host.run("sed -i 's/\"standalone\":true/\"standalone\":false/' state/journal.json");
    host.refuses(Rehearsal::AGENT, 2, "a cluster's agent began the repair");
}

#[test]
fn a_bmc_that_offers_only_a_warm_reset_is_not_said_to_cycle_the_power() {
    let (bmc, host) = (OwnBmc::start(), Rehearsal::with("bmcCredentialsSecret: bmc", &HOOKS));
    bmc.write_secret(&host.path("config/secrets/bmc"));
    bmc.edit(SYSTEM, |system| {
        system["Actions"]["#ComputerSystem.Reset"]["ResetType@Redfish.AllowableValues"] = json!(["ForceRestart"])
    });
    let id = host.inject(GPU, "wedged-hard").id;
    assert!(host.await_success(&format!("defib approve {id} --as powercycle")).contains("only ForceRestart"));
    host.await_event(GPU, |event| event.state_message.contains("go down"));
    host.try_run(&format!("defib inject {GPU} rebooted"));
    assert!(host.await_state(GPU, EventState::Succeeded).state_message.contains("only ForceRestart"));
}
