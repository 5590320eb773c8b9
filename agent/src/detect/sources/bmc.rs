//! Fans, power supplies, the battery and the board, as the host's BMC sees them: through ipmitool where the host has
//! an interface to its BMC, and otherwise by Redfish under the plan's secret.

use std::{collections::BTreeMap, sync::atomic::AtomicBool, time::Duration};

use defib_common::{resources::HealthCause as Cause, text::listed};
use defib_signatures::health::Part;

use super::{Context, HealthSource, Sample};
use crate::{host::Host, redfish::SensorState};

/// The kernel's IPMI driver and a slow BMC need a tenth of a second for each of some hundred requests.
const IPMITOOL_LIMIT: Duration = Duration::from_secs(240);

pub struct BmcSensors;

impl HealthSource for BmcSensors {
    fn sample(&mut self, host: &dyn Host, context: &Context, _: &AtomicBool) -> Sample {
        let login = context.access.as_ref().zip(context.host_policy.bmc_credentials_secret.as_ref());
        let sensors = match (ask_ipmitool(host, context.bmc_limit.unwrap_or(IPMITOOL_LIMIT)), login) {
            (Err(_), Some((access, secret))) => access.bmc(host, secret).and_then(|bmc| bmc.sensors()),
            (Err(why), None) => Err(format!("{why}, and the plan has no bmcCredentialsSecret")),
            (found, _) => found,
        };
        let sensors = match sensors {
            Ok(sensors) => sensors,
            Err(why) => return Sample::unwatched(format!("fans, power supplies and the battery are not read: {why}")),
        };
        // Sensors may share a name, and a good one must not hide a bad one.
        let mut worst = BTreeMap::<_, Option<String>>::new();
        for SensorState { name, cause, problem } in sensors {
            let known = worst.entry((name, cause)).or_default();
            *known = known.take().or(problem);
        }
        let verdict = |((name, cause), problem): ((String, Cause), Option<String>)| {
            let problem = problem.map(|problem| format!("the BMC says of {name}: {problem}; {}", advice(cause)));
            Part::host(&format!("sensor {name}")).verdict(cause, problem)
        };
        Sample { verdicts: worst.into_iter().map(verdict).collect(), ..Sample::default() }
    }
}

fn advice(cause: Cause) -> &'static str {
    match cause {
        Cause::Fan => "check the fans",
        Cause::PowerSupply => "check the power supplies and their feeds",
        Cause::Battery => "replace the battery",
        _ => "see the BMC's event log",
    }
}

fn ask_ipmitool(host: &dyn Host, limit: Duration) -> Result<Vec<SensorState>, String> {
    if !host.exists("/sys/class/ipmi/ipmi0") {
        return Err("the host has no IPMI interface".into());
    }
    // Only the verbose listing gives each sensor's type. Names are as each maker likes them.
    let exit = host.ask_tool("ipmitool", &["-v", "sdr", "list"], limit).map_err(|error| error.to_string())?;
    let sensors = parse_sensors(&exit.output);
    if sensors.is_empty() { Err(format!("ipmitool lists no sensor: it {exit}")) } else { Ok(sensors) }
}

/// Judges each sensor of `ipmitool -v sdr list` that is of a known type and has a reading.
fn parse_sensors(listing: &str) -> Vec<SensorState> {
    listing.split("Sensor ID  ").skip(1).filter_map(parse_sensor).collect()
}

/// `block` is one sensor's lines, from within the first.
fn parse_sensor(block: &str) -> Option<SensorState> {
    /// The states that are faults. Others, such as `Presence detected`, are not.
    const BAD_STATES: [&str; 15] = [
        "Failure detected",
        "Predictive failure",
        "Power Supply AC lost",
        "AC lost",
        "Config",
        "Redundancy Lost",
        "Redundancy Degraded",
        "Non-Redundant",
        "Transition to Critical",
        "Transition to Non-recoverable",
        "IERR",
        "Thermal Trip",
        "FRB",
        "Uncorrectable machine check",
        "SM BIOS Uncorrectable",
    ];

    // A block that is cut short may lack just the line that shows the fault.
    let (block, _) = block.split_once("\n\n")?;
    let field = |name: &str| {
        let line = block.lines().find(|line| line.trim_start().starts_with(name))?;
        Some(line.split_once(": ")?.1.trim())
    };
    let name = field(":")?;
    let cause = match field("Sensor Type")?.rsplit_once(" (")?.1 {
        "0x04)" => Cause::Fan,
        // A power supply, and the power unit that the supplies form.
        "0x08)" | "0x09)" => Cause::PowerSupply,
        "0x29)" => Cause::Battery,
        "0x02)" if name.to_lowercase().contains("bat") => Cause::Battery,
        // A temperature, a voltage, and a processor.
        "0x01)" | "0x02)" | "0x07)" => Cause::Board,
        _ => return None,
    };
    if matches!(field("Sensor Reading")?, "No Reading" | "Disabled") {
        return None;
    }
    let problems: Vec<_> = if let Some(status) = field("Status") {
        let is_critical = status.ends_with(" Critical") || status.ends_with("Non-Recoverable");
        is_critical.then_some(status).into_iter().collect()
    } else {
        // The lists after this one are of the states that the sensor could have.
        let listed_states = block.lines().skip_while(|line| !line.starts_with(" States Asserted")).skip(1);
        let states = listed_states.map_while(|line| line.trim().strip_prefix('[')?.strip_suffix(']'));
        let is_bad_battery = |state: &str| cause == Cause::Battery && matches!(state, "Low" | "Failed");
        states.filter(|state| is_bad_battery(state) || BAD_STATES.iter().any(|bad| state.starts_with(bad))).collect()
    };
    Some(SensorState { name: name.into(), cause, problem: (!problems.is_empty()).then(|| listed(problems)) })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const LISTING: &str = "\
Sensor ID              : FAN1 (0x41)
 Sensor Type (Threshold)  : Fan (0x04)
 Sensor Reading        : 900 (+/- 0) RPM
 Status                : Lower Non-Critical

Sensor ID              : FAN2 (0x42)
 Sensor Type (Threshold)  : Fan (0x04)
 Sensor Reading        : No Reading
 Status                : Not Available

Sensor ID              : VBAT (0x43)
 Sensor Type (Threshold)  : Voltage (0x02)
 Sensor Reading        : 2.100 (+/- 0) Volts
 Status                : Lower Critical

Sensor ID              : Status (0x62)
 Sensor Type (Discrete): Power Supply (0x08)
 Sensor Reading        : 0h
 States Asserted       : Power Supply
                         [Presence detected]
 Assertions Enabled    : Power Supply
                         [Failure detected]

Sensor ID              : Status (0x63)
 Sensor Type (Discrete): Power Supply (0x08)
 Sensor Reading        : 0h
 States Asserted       : Power Supply
                         [Presence detected]
                         [Failure detected]

";

    #[test]
    fn a_critical_reading_or_an_asserted_failure_is_a_problem_and_no_reading_is_nothing() {
        let found: Vec<_> = parse_sensors(LISTING).into_iter().map(|sensor| (sensor.cause, sensor.problem)).collect();
        let problem = |text: &str| Some(text.to_owned());
        let supplies = [(Cause::PowerSupply, None), (Cause::PowerSupply, problem("Failure detected"))];
        assert_eq!(found, [[(Cause::Fan, None), (Cause::Battery, problem("Lower Critical"))], supplies].concat());
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn a_listing_that_is_cut_short_changes_no_verdict(length in 0..LISTING.len()) {
            prop_assert!(parse_sensors(LISTING).starts_with(&parse_sensors(&LISTING[..length])));
        }
    }
}
