//! A stand-in for `ipmitool -v sdr list`, in the layout of ipmitool's ipmi_sdr.c.

use defib_common::resources::Injection;

use super::{machine::Machine, tools::ToolOutput};

/// Each sensor: the injection that breaks it, its name, its type, and its status or states when well and when broken.
const SENSORS: [(Injection, &str, &str, &str, &str); 6] = [
    (Injection::FanSlow, "FAN3", "Fan (0x04)", "ok", "Lower Critical"),
    (Injection::FanRedundancyLost, "Fan Redundancy", "Fan (0x04)", "[Fully Redundant]", "[Redundancy Lost]"),
    (Injection::PsuFails, "PS2 Status", "Power Supply (0x08)", "[Presence detected]", "[Failure detected]"),
    (Injection::PsuRedundancyLost, "PS Redundancy", "Power Supply (0x08)", "[Fully Redundant]", "[Redundancy Lost]"),
    (Injection::BatteryLow, "CMOS Battery", "Battery (0x29)", "[Presence Detected]", "[Low]"),
    (Injection::CpuMisconfigured, "CPU1 Status", "Processor (0x07)", "[Presence detected]", "[Configuration Error]"),
];

/// The name of the sensor that the injection breaks.
pub fn sensor_for(injection: Injection) -> Option<&'static str> {
    SENSORS.iter().find(|(breaking, ..)| *breaking == injection).map(|(_, name, ..)| *name)
}

impl Machine {
    pub fn ipmitool(&self, arguments: &[&str]) -> ToolOutput {
        if arguments != ["-v", "sdr", "list"] {
            return (1, "Invalid command".into());
        }
        let mut listing = String::new();
        for (number, (_, name, kind, well, broken)) in (0x30..).zip(SENSORS) {
            let state = if self.parts.failed_sensors.iter().any(|failed| failed == name) { broken } else { well };
            listing += &format!("Sensor ID              : {name} ({number:#x})\n");
            listing += &if state.starts_with('[') {
                let title = kind.split(" (").next().unwrap_or_default();
                format!(
                    " Sensor Type (Discrete): {kind}\n Sensor Reading        : 0h\n States Asserted       : {title}\n\
                     {:25}{state}\n OEM                   : 0\n\n",
                    ""
                )
            } else {
                format!(
                    " Sensor Type (Threshold)  : {kind}\n Sensor Reading        : 4200 (+/- 0) RPM\n \
                     Status                : {state}\n\n"
                )
            };
        }
        (0, listing)
    }
}
