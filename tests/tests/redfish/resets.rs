//! Which reset is sent, and what is known of it afterwards.

use defib_tests::bmc::{RESET, Reply, SYSTEM};
use serde_json::{Value, json};

use super::*;

fn offer(server: &OwnBmc, action: Value) {
    server.edit(SYSTEM, |system| system["Actions"]["#ComputerSystem.Reset"] = action);
}

#[test]
fn the_best_allowed_reset_type_is_the_one_sent() {
    let (server, bmc) = connected();
    for (allowed, best) in [
        (json!(["ForceRestart", "FullPowerCycle", "PowerCycle"]), "PowerCycle"),
        (json!(["ForceRestart", "FullPowerCycle"]), "FullPowerCycle"),
        (json!(["ForceOff", "ForceRestart"]), "ForceRestart"),
        (json!(null), "PowerCycle"),
    ] {
        server.edit("/info", |info| *info = json!({"Parameters": [{"Name": "ResetType", "AllowableValues": allowed}]}));
        for action in [
            json!({"target": RESET, "ResetType@Redfish.AllowableValues": allowed}),
            json!({"target": RESET, "@Redfish.ActionInfo": "/info"}),
        ] {
            offer(&server, action);
            let before = server.resets().len();
            assert_eq!(bmc.reset_type().unwrap(), best);
            bmc.power_cycle(&grant()).unwrap();
            assert_eq!(server.resets()[before..], [best]);
        }
    }
}

#[test]
fn a_host_is_never_just_switched_off() {
    let (server, bmc) = connected();
    offer(&server, json!({"target": RESET, "ResetType@Redfish.AllowableValues": ["On", "ForceOff"]}));
    assert_says(&bmc.reset_type().unwrap_err(), &["On, ForceOff", "by hand"]);
    assert_refused(bmc.power_cycle(&grant()), &["On, ForceOff"]);
    offer(&server, Value::Null);
    assert_refused(bmc.power_cycle(&grant()), &["offers no reset"]);
    assert_eq!(posts(&server), 0);
}

#[test]
fn nothing_is_posted_once_the_address_leads_to_another_host() {
    let (server, bmc) = connected();
    server.edit(SYSTEM, |system| system["UUID"] = json!(OTHER_UUID));
    assert_refused(bmc.power_cycle(&grant()), &["no longer this host's", OTHER_UUID]);
    assert_refused(push(&bmc, b"7.0"), &["no longer this host's"]);
    assert_eq!(posts(&server), 0);
}

#[test]
fn a_reset_whose_reply_is_lost_is_unknown_and_not_repeated() {
    let (server, bmc) = connected();
    server.lose_post_replies();
    assert_unknown(bmc.power_cycle(&grant()), &["may have started the power cycle", "lost"]);
    assert_eq!(server.resets(), ["PowerCycle"]);
}

#[test]
fn only_a_clear_refusal_counts_as_one() {
    let (server, bmc) = connected();
    let busy = |status| Reply::error(status, "The host is busy.", "Wait for it.");
    for status in [400, 403, 409, 501, 503] {
        server.answer_with(RESET, busy(status));
        assert_refused(bmc.power_cycle(&grant()), &["The host is busy. Wait for it."]);
    }
    let bare = [303, 502, 503, 504].map(|status| Reply::text(status, ""));
    for reply in bare.into_iter().chain([busy(500), busy(200), Reply::text(200, "<html>")]) {
        let status = reply.status.to_string();
        server.answer_with(RESET, reply);
        assert_unknown(bmc.power_cycle(&grant()), &[&status]);
    }
    assert_eq!(posts(&server), 12);
}

#[test]
fn a_success_that_is_wrapped_as_an_error_is_a_success() {
    let (server, bmc) = connected();
    let wrapped = json!({"error": {"@Message.ExtendedInfo": [{"MessageId": "Base.1.4.Success"}]}});
    server.answer_with(RESET, Reply::json(200, wrapped));
    assert_eq!(bmc.power_cycle(&grant()), Ok(()));
}

#[test]
fn a_reset_is_neither_redirected_nor_sent_to_another_host() {
    let ((server, bmc), stranger) = (connected(), OwnBmc::start());
    server.answer_with("/moved", Reply::text(307, "").with("location", RESET));
    offer(&server, json!({"target": "/moved"}));
    assert_refused(bmc.power_cycle(&grant()), &["redirects"]);
    offer(&server, json!({"target": format!("{}{RESET}", stranger.address())}));
    assert_refused(bmc.power_cycle(&grant()), &["another host"]);
    assert_eq!((posts(&server), server.resets().len(), stranger.requests().len()), (1, 0, 0));
}
