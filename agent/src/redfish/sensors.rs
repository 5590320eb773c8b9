//! Reads the health of the fans, power supplies, batteries and sensors of this host's chassis.

use defib_common::resources::HealthCause as Cause;
use serde_json::Value;

use super::{Bmc, answer::items};

/// The most chassis read for one system. A GPU tray is often a chassis of its own.
const MOST_CHASSIS: usize = 16;

/// What a BMC says of one of its sensors or parts.
#[derive(Clone, Debug, PartialEq)]
pub struct SensorState {
    pub name: String,
    pub cause: Cause,
    /// Absent if the part is well.
    pub problem: Option<String>,
}

/// The lists of parts in one of a chassis's resources, each with the cause of its problems.
type Lists = &'static [(&'static str, Cause)];

/// For cooling and for power: the resource that most BMCs have, then the one that replaces it in newer ones.
const RESOURCES: [[(&str, Lists); 2]; 2] = [
    [
        ("Thermal", &[("Fans", Cause::Fan), ("Redundancy", Cause::Fan), ("Temperatures", Cause::Board)]),
        ("ThermalSubsystem", &[("Fans", Cause::Fan), ("FanRedundancy", Cause::Fan)]),
    ],
    [
        (
            "Power",
            &[("PowerSupplies", Cause::PowerSupply), ("Redundancy", Cause::PowerSupply), ("Voltages", Cause::Board)],
        ),
        (
            "PowerSubsystem",
            &[
                ("PowerSupplies", Cause::PowerSupply),
                ("PowerSupplyRedundancy", Cause::PowerSupply),
                ("Batteries", Cause::Battery),
            ],
        ),
    ],
];

impl Bmc {
    pub fn sensors(&self) -> Result<Vec<SensorState>, String> {
        let service = &self.service;
        let system = self.proven_system()?;
        let mut sensors = Vec::new();
        for link in items(&system["Links"]["Chassis"]).iter().take(MOST_CHASSIS) {
            let chassis = service.read(&service.resolve(link["@odata.id"].as_str().unwrap_or_default())?)?;
            for choices in RESOURCES {
                let Some((name, lists)) = choices.into_iter().find(|(name, _)| chassis[name].is_object()) else {
                    continue;
                };
                let resource = service.read(&service.link(&chassis, name)?)?;
                for &(list, cause) in lists {
                    // A list is in the resource itself, or is a collection that the resource links to.
                    let mut parts = items(&resource[list]).to_vec();
                    if resource[list].is_object() {
                        parts.extend(
                            service.members(&service.link(&resource, list)?)?.into_iter().map(|(_, part)| part),
                        );
                    }
                    sensors.extend(parts.iter().filter_map(|part| judge(part, list, cause)));
                }
            }
        }
        if sensors.is_empty() {
            return Err(format!("{service} gives the health of no fan or power supply"));
        }
        sensors.extend(judge(&system["ProcessorSummary"], "Processors", Cause::Board));
        for sensor in &mut sensors {
            sensor.name = service.quote(&sensor.name);
        }
        Ok(sensors)
    }
}

/// `list` names a part that has no name of its own. A part that is absent, or has no health, gets no verdict.
fn judge(part: &Value, list: &str, cause: Cause) -> Option<SensorState> {
    let name = ["Name", "FanName", "GroupName"].iter().find_map(|key| part[key].as_str()).unwrap_or(list);
    let cause = if list == "Voltages" && name.to_lowercase().contains("bat") { Cause::Battery } else { cause };
    if part["Status"]["State"] == "Absent" {
        return None;
    }
    let health = part["Status"]["Health"].as_str()?;
    // A warning from a fan or a sensor is only a reading near its limit.
    let is_bad = match health {
        "Critical" => true,
        "Warning" => list.ends_with("Redundancy") || matches!(cause, Cause::PowerSupply | Cause::Battery),
        "OK" => false,
        _ => return None,
    };
    Some(SensorState { name: name.into(), cause, problem: is_bad.then(|| format!("its health is {health}")) })
}
