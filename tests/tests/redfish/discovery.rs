//! From the secret to the system that is this host.

use defib_tests::bmc::{ROOT, Reply, SERIAL, SYSTEM, SYSTEMS};
use serde_json::json;

use super::*;

fn list_systems(server: &OwnBmc, links: &[&str]) {
    server.edit(SYSTEMS, |systems| systems["Members"] = links.iter().map(|link| json!({"@odata.id": link})).collect());
}

#[test]
fn a_nodes_own_address_wins_over_the_fleets() {
    let (fleet, own) = (OwnBmc::start(), OwnBmc::start());
    let node = Node::of(&fleet);
    node.set("address.gpu-7", &format!("{}/redfish/v1", own.address().replace("127.0.0.1", "localhost")));
    node.connect().unwrap();
    assert_eq!((fleet.requests().len(), own.requests().len()), (0, 3));
}

#[test]
fn a_secret_names_a_bmc_only_for_nodes_that_it_has_an_address_for() {
    let node = Node::new();
    node.set("address.gpu-8", "127.0.0.1");
    let secret = Secrets::new(node.config.path()).open(SECRET).unwrap();
    let named = || ["gpu-7", "gpu-8"].map(|name| Bmc::has_address_in(&secret, name).unwrap());
    assert_eq!(named(), [false, true]);
    node.assert_turned_away(&["names no BMC", "address.gpu-7"]);
    node.set("address", "127.0.0.1");
    assert_eq!(named(), [true, true]);
}

#[test]
fn credentials_in_the_address_are_refused_and_not_shown() {
    let server = OwnBmc::start();
    let node = Node::of(&server);
    node.set("address", &server.address().replace("//", &format!("//operator:{PASSWORD}@")));
    node.assert_turned_away(&["holds credentials", SECRET]);
    assert!(server.requests().is_empty());
}

#[test]
fn a_server_that_is_not_redfish_is_asked_for_nothing_but_the_root() {
    let server = OwnBmc::start();
    server.answer_with(ROOT, Reply::text(200, "<html>"));
    Node::of(&server).assert_turned_away(&["not a Redfish service", SECRET]);
    assert_eq!(server.requests(), [format!("GET {ROOT}")]);
}

#[test]
fn a_host_without_a_real_uuid_is_proven_by_its_serial_or_not_at_all() {
    let server = OwnBmc::start();
    let mut node = Node::of(&server);
    node.identity.uuid = Some("03000200-0400-0500-0006-000700080009".into());
    node.identity.serial = Some("Default string".into());
    node.assert_turned_away(&["a placeholder", "Default string"]);
    node.identity.serial = Some("9QQ1B22".into());
    node.assert_turned_away(&["9QQ1B22", SERIAL]);
    node.identity.serial = Some(format!("{SERIAL}\n"));
    node.connect().unwrap();
}

#[test]
fn exactly_one_system_must_be_this_host() {
    let (server, twin) = (OwnBmc::start(), "/redfish/v1/Hosts/twin");
    let node = Node::of(&server);
    list_systems(&server, &[twin, SYSTEM]);
    node.assert_turned_away(&[twin, "404"]);
    server.edit(twin, |system| system["UUID"] = json!(UUID));
    node.assert_turned_away(&["several systems", twin, SYSTEM]);
    server.edit(twin, |system| system["UUID"] = json!(OTHER_UUID));
    node.connect().unwrap().power_cycle(&grant()).unwrap();
    assert_eq!(server.resets().len(), 1);
    list_systems(&server, &[]);
    node.assert_turned_away(&["no system"]);
}

#[test]
fn links_and_redirects_are_followed_on_the_bmc_alone() {
    let (server, stranger) = (OwnBmc::start(), OwnBmc::start());
    let node = Node::of(&server);
    let (own, foreign) = (format!("{}{SYSTEM}", server.address()), format!("{}{SYSTEM}", stranger.address()));
    list_systems(&server, &[&foreign]);
    node.assert_turned_away(&["another host", stranger.address()]);
    list_systems(&server, &["/moved"]);
    server.answer_with("/moved", Reply::text(308, "").with("location", &foreign));
    node.assert_turned_away(&["another host"]);
    server.answer_with("/moved", Reply::text(308, "").with("location", "/moved"));
    node.assert_turned_away(&["keeps redirecting"]);
    server.answer_with("/moved", Reply::text(308, "").with("location", &own));
    node.connect().unwrap();
    assert!(stranger.requests().is_empty());
}

#[test]
fn pages_members_and_bodies_are_bounded() {
    let server = OwnBmc::start();
    let node = Node::of(&server);
    server.edit(SYSTEM, |system| system["Description"] = json!("x".repeat(1 << 20)));
    node.assert_turned_away(&["over 1 MiB"]);
    server.edit(SYSTEMS, |systems| systems["Members@odata.nextLink"] = json!(SYSTEMS));
    node.assert_turned_away(&["over 64 pages"]);
    let many: Vec<_> = (0..513).map(|number| format!("{SYSTEMS}/{number}")).collect();
    list_systems(&server, &many.iter().map(String::as_str).collect::<Vec<_>>());
    node.assert_turned_away(&["over 512 members"]);
}

#[test]
fn a_services_words_are_shown_without_the_password_or_control_characters() {
    let server = OwnBmc::start();
    server.answer_with(SYSTEMS, Reply::error(403, &format!("No rights\nwith {PASSWORD}.\x1b[2J"), "Ask for them."));
    Node::of(&server).assert_turned_away(&["No rights with ***.", "Ask for them.", SECRET]);
}
