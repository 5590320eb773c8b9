//! Finding the AMCs, and pushing to them.

use defib_agent::redfish::Component;
use defib_tests::bmc::{AMCS, FIRST_VERSION, MONITORS, PUSH, Push, Reply, SYSTEMS, TaskStyle, UPDATE_SERVICE};
use serde_json::{Value, json};

use super::*;

#[test]
fn the_inventory_has_the_amcs_of_every_page_and_no_copies() {
    let (_server, bmc) = connected();
    let expected = AMCS.map(|path| Component { path: path.into(), version: FIRST_VERSION.into() });
    assert_eq!(bmc.amc_inventory().unwrap(), expected);
}

#[test]
fn a_push_carries_the_whole_file_to_the_amcs_alone() {
    let (server, bmc) = connected();
    let content: Vec<u8> = b"7.0\n".iter().copied().chain((0..=255).cycle().take(300_000)).collect();
    push(&bmc, &content).unwrap();
    assert!(server.pushes() == [Push { name: "amc.bin".into(), targets: AMCS.map(String::from).into(), content }]);
    assert!(bmc.amc_inventory().unwrap().iter().all(|amc| amc.version == "7.0"));
}

#[test]
fn the_amc_of_another_host_in_the_chassis_is_left_alone() {
    let (server, twin) = (OwnBmc::start(), "/redfish/v1/Hosts/twin");
    server.edit(twin, |system| system["UUID"] = json!(OTHER_UUID));
    server.edit(SYSTEMS, |systems| systems["Members"].as_array_mut().unwrap().push(json!({"@odata.id": twin})));
    server.edit(AMCS[1], |amc| amc["RelatedItem"] = json!([{"@odata.id": format!("{twin}/Processors/GPU0")}]));
    push(&Node::of(&server).connect().unwrap(), b"7.0").unwrap();
    assert_eq!(server.amc_versions(), ["7.0", FIRST_VERSION]);
}

#[test]
fn nothing_is_pushed_without_amcs_versions_or_a_way_to_push() {
    for (paths, key, value, phrase) in [
        (&AMCS[..], "Id", json!("CPLD"), "lists no AMC"),
        (&AMCS[1..], "Version", Value::Null, "no Version"),
        (&[UPDATE_SERVICE], "MultipartHttpPushUri", Value::Null, "no MultipartHttpPushUri"),
        (&[UPDATE_SERVICE], "FirmwareInventory", Value::Null, "no FirmwareInventory"),
        (&[UPDATE_SERVICE], "ServiceEnabled", json!(false), "disabled"),
    ] {
        let (server, bmc) = connected();
        paths.iter().for_each(|path| server.edit(path, |resource| resource[key] = value.clone()));
        assert_says(&bmc.amc_inventory().unwrap_err(), &[phrase]);
        assert_refused(push(&bmc, b"7.0"), &[phrase]);
        assert_eq!(posts(&server), 0);
    }
}

#[test]
fn a_file_that_is_too_large_empty_or_missing_is_never_sent() {
    let (server, bmc) = connected();
    server.edit(UPDATE_SERVICE, |service| service["MaxImageSizeBytes"] = json!(4));
    assert_refused(push(&bmc, b"7.0.1"), &["5 bytes", "takes 4"]);
    assert_refused(push(&bmc, b""), &["empty"]);
    assert_refused(bmc.push_amc(&grant(), &Node::new().secret(), "amc.bin"), &["cannot be read"]);
    assert_eq!(posts(&server), 0);
    push(&bmc, b"7.01").unwrap();
}

#[test]
fn a_push_that_is_done_at_once_has_no_task() {
    let (server, bmc) = connected();
    server.set_task_style(TaskStyle::Immediate);
    assert_eq!(push(&bmc, b"7.0"), Ok(None));
    assert_eq!(server.amc_versions(), ["7.0", "7.0"]);
}

#[test]
fn a_refused_push_carries_the_services_words() {
    let (server, bmc) = connected();
    server.answer_with(PUSH, Reply::error(409, "An update is running.", "Wait for it."));
    assert_refused(push(&bmc, b"7.0"), &["409", "An update is running. Wait for it."]);
}

#[test]
fn a_push_whose_reply_is_lost_is_unknown_and_not_repeated() {
    let (server, bmc) = connected();
    server.lose_post_replies();
    assert_unknown(push(&bmc, b"7.0"), &["may have started the AMC update"]);
    assert_eq!(server.pushes().len(), 1);
}

#[test]
fn a_push_that_cannot_be_followed_is_not_taken_for_done() {
    let (server, bmc) = connected();
    let running = Reply::json(200, json!({"TaskState": "Running"}));
    for reply in [Reply::text(202, ""), Reply::text(200, "<html>"), Reply::error(200, "No.", "None."), running] {
        server.answer_with(PUSH, reply);
        assert_unknown(push(&bmc, b"7.0"), &["named no task"]);
    }
}

#[test]
fn neither_the_image_nor_the_login_goes_to_another_host() {
    let ((server, bmc), stranger) = (connected(), OwnBmc::start());
    let foreign = format!("{}{MONITORS}/1", stranger.address());
    server.answer_with(PUSH, Reply::text(202, "").with("location", &foreign));
    assert_unknown(push(&bmc, b"7.0"), &["another host"]);
    assert_says(&bmc.task(&foreign).unwrap_err(), &["another host"]);
    let foreign = format!("{}{PUSH}", stranger.address());
    server.edit(UPDATE_SERVICE, |service| service["MultipartHttpPushUri"] = json!(foreign));
    assert_refused(push(&bmc, b"7.0"), &["another host"]);
    assert!(stranger.requests().is_empty());
}
