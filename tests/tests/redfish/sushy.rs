//! Against a service that this project did not write.

use defib_tests::{bmc::Sushy, eventually};

use super::*;

fn node_of(sushy: &Sushy) -> Node {
    let node = Node::new();
    sushy.write_secret(&node.secret());
    node
}

#[test]
fn the_host_is_found_and_reset_once() {
    let sushy = Sushy::start();
    let bmc = node_of(&sushy).connect().unwrap();
    assert_eq!(bmc.reset_type().unwrap(), "ForceRestart");
    assert_says(&bmc.amc_inventory().unwrap_err(), &["MultipartHttpPushUri"]);
    assert_eq!((sushy.resets(), sushy.power_state().as_str()), (0, "Off"));
    bmc.power_cycle(&grant()).unwrap();
    eventually(|| (sushy.power_state() == "On").then_some(()).ok_or("it is still off".into()));
    assert_eq!(sushy.resets(), 1);
}

#[test]
fn a_wrong_password_names_the_secret() {
    let sushy = Sushy::start();
    let node = node_of(&sushy);
    node.set("password", "mistyped");
    node.assert_turned_away(&["401", "credentials are wrong", SECRET]);
}

#[test]
fn another_hosts_bmc_is_refused_with_both_identities() {
    let sushy = Sushy::start();
    let mut node = node_of(&sushy);
    node.identity.uuid = Some(OTHER_UUID.into());
    node.assert_turned_away(&["not proven", OTHER_UUID, UUID, SECRET]);
    assert_eq!(sushy.resets(), 0);
}

#[test]
fn a_private_certificate_needs_its_ca_or_an_explicit_waiver() {
    let sushy = Sushy::start_with_tls();
    let node = node_of(&sushy);
    node.connect().unwrap();
    fs::remove_file(node.secret().join("ca.crt")).unwrap();
    node.assert_turned_away(&["not trusted", "ca.crt", "insecureSkipTLSVerify"]);
    node.set("insecureSkipTLSVerify", "false");
    node.assert_turned_away(&["not trusted"]);
    node.set("insecureSkipTLSVerify", "yes");
    node.assert_turned_away(&["write true or false"]);
    node.set("insecureSkipTLSVerify", "true");
    node.connect().unwrap();
}
