//! Fans, power supplies and batteries, in the older and the newer form of a chassis.

use defib_common::resources::HealthCause::{self, *};
use defib_tests::bmc::SYSTEM;
use serde_json::{Value, json};

use crate::connected;

fn part(name: &str, health: &str) -> Value {
    json!({"Name": name, "Status": {"State": "Enabled", "Health": health}})
}

fn link(path: &str) -> Value {
    json!({"@odata.id": format!("/redfish/v1/{path}")})
}

/// Each sensor's name and cause, and whether it has a problem.
fn sensors(resources: &[(&str, Value)]) -> Result<Vec<(String, HealthCause, bool)>, String> {
    let (server, bmc) = connected();
    server.edit(SYSTEM, |system| system["Links"] = json!({"Chassis": [link("Box")]}));
    for (path, resource) in resources {
        server.edit(&format!("/redfish/v1/{path}"), |known| *known = resource.clone());
    }
    Ok(bmc.sensors()?.into_iter().map(|sensor| (sensor.name, sensor.cause, sensor.problem.is_some())).collect())
}

#[test]
fn a_critical_part_or_a_lost_redundancy_is_a_problem_and_an_empty_bay_is_not() {
    let absent = json!({"Name": "PSU 3", "Status": {"State": "Absent", "Health": "Critical"}});
    let found = sensors(&[
        ("Box", json!({"Thermal": link("Heat"), "Power": link("Volts")})),
        (
            "Heat",
            json!({"Fans": [part("Fan 1", "Warning"), part("Fan 2", "Critical")], "Redundancy": [part("Fans", "Warning")]}),
        ),
        (
            "Volts",
            json!({"PowerSupplies": [part("PSU 1", "OK"), {"Name": "PSU 2"}, absent], "Voltages": [part("VBAT", "Critical")]}),
        ),
    ]);
    let expected = [
        ("Fan 1", Fan, false),
        ("Fan 2", Fan, true),
        ("Fans", Fan, true),
        ("PSU 1", PowerSupply, false),
        ("VBAT", Battery, true),
    ];
    assert_eq!(found.unwrap(), expected.map(|(name, cause, is_bad)| (name.to_owned(), cause, is_bad)));
}

#[test]
fn the_subsystems_of_a_newer_bmc_are_read_and_a_chassis_with_neither_is_an_error() {
    let found = sensors(&[
        ("Box", json!({"PowerSubsystem": link("Volts")})),
        ("Volts", json!({"PowerSupplies": link("Supplies")})),
        ("Supplies", json!({"Members": [link("One")]})),
        ("One", part("PSU 1", "Critical")),
    ]);
    assert_eq!(found.unwrap(), [("PSU 1".to_owned(), PowerSupply, true)]);
    assert!(sensors(&[("Box", json!({}))]).unwrap_err().contains("no fan or power supply"));
}
