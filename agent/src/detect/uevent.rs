//! What a PCI or DRM uevent means.

use defib_common::{PciAddress, resources::EventReason, text::printable};

use super::{Observation, Phase, Remedy, Signal};
use crate::host::Uevent;

pub fn interpret(uevent: &Uevent) -> Option<Observation> {
    let value = |key| uevent.get(key).map(String::as_str);
    let address: PciAddress = value("DEVPATH")?.rsplit('/').find_map(|part| part.parse().ok())?;
    let signal = |key, fault, phase| {
        let text = printable(&format!("{key}={} from {address}", value(key)?), 200);
        Some(Signal {
            address,
            reaches_below: false,
            source: "uevent",
            text,
            fault,
            phase: Some(phase),
            flags: Default::default(),
        })
    };
    match (value("SUBSYSTEM")?, value("ACTION")?) {
        ("drm", "change") => {
            signal("WEDGED", wedge_fault(value("WEDGED")?), Phase::RecoveryEnds).map(Observation::Signal)
        }
        ("pci", "change") => match value("ERROR_EVENT")? {
            "BEGIN_RECOVERY" => signal("ERROR_EVENT", None, Phase::RecoveryBegins).map(Observation::Signal),
            "SUCCESSFUL_RECOVERY" => signal("ERROR_EVENT", None, Phase::RecoveryEnds).map(Observation::Signal),
            // Depending on the kernel, this uevent comes from the device or from the port above it. It follows
            // non-fatal errors too, so whether there is a fault is left to the log and to a probe.
            "FAILED_RECOVERY" => {
                let failed = signal("ERROR_EVENT", None, Phase::RecoveryEnds)?;
                Some(Observation::Signal(Signal { reaches_below: true, ..failed }))
            }
            _ => None,
        },
        ("pci", "add" | "remove") => Some(Observation::Plugged(address)),
        (_, "add" | "remove" | "bind" | "unbind") => Some(Observation::Rebound),
        _ => None,
    }
}

/// The fault that a `WEDGED` uevent reports. The driver lists the recovery methods that may work, the mildest first.
/// Where it offers a bus reset, that is the one to ask for: it takes down the same work as a rebind, and cures more.
fn wedge_fault(methods: &str) -> Option<(EventReason, Remedy)> {
    let offers = |method| methods.split(',').any(|offered| offered == method);
    let remedy = match methods {
        "none" => return None,
        "vendor-specific" => Remedy::Reflash,
        _ if offers("bus-reset") => Remedy::Reset,
        _ if offers("cold-reset") => Remedy::PowerCycle,
        _ if offers("rebind") => Remedy::Rebind,
        _ => Remedy::Reset,
    };
    Some((EventReason::GpuWedged, remedy))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn wedged(key: &str, methods: &str) -> Option<Signal> {
        let path = "/devices/pci0000:00/0000:00:01.0/0000:03:00.0/drm/card1";
        let fields = [("ACTION", "change"), ("SUBSYSTEM", "drm"), ("DEVPATH", path), (key, methods)];
        match interpret(&fields.into_iter().map(|(key, value)| (key.into(), value.into())).collect())? {
            Observation::Signal(signal) => Some(signal),
            _ => None,
        }
    }

    #[test]
    fn a_wedge_asks_for_what_its_driver_offers() {
        for (methods, remedy) in [
            ("none", None),
            ("rebind", Some(Remedy::Rebind)),
            ("rebind,bus-reset", Some(Remedy::Reset)),
            ("cold-reset", Some(Remedy::PowerCycle)),
            ("vendor-specific", Some(Remedy::Reflash)),
            ("not-invented-yet", Some(Remedy::Reset)),
        ] {
            assert_eq!(wedged("WEDGED", methods).unwrap().fault.map(|(_, remedy)| remedy), remedy, "{methods}");
        }
        assert_eq!(wedged("SYNTH_ARG_WEDGED", "rebind"), None);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn any_wedge_blames_the_device_and_not_its_port(methods in "(?s).{0,300}") {
            let signal = wedged("WEDGED", &methods).unwrap();
            prop_assert_eq!(signal.address.to_string(), "0000:03:00.0");
            prop_assert!(!signal.text.contains(char::is_control));
        }

        #[test]
        fn damaged_uevents_cause_no_panic_and_blame_only_what_their_path_names(
            edits in prop::collection::vec((0..5usize, any::<prop::sample::Index>(), any::<Vec<u8>>()), 0..3),
            subsystem in "pci|drm",
            action in "change|add|remove|bind",
            error in "(BEGIN|SUCCESSFUL|FAILED)_RECOVERY",
        ) {
            let path = "/devices/pci0000:00/0000:00:01.0/0000:03:00.0".to_owned();
            let mut values = [path, subsystem, action, error, "rebind".into()].map(String::into_bytes);
            for (field, place, bytes) in edits {
                let start = place.index(values[field].len());
                values[field].splice(start..start, bytes);
            }
            let keys = ["DEVPATH", "SUBSYSTEM", "ACTION", "ERROR_EVENT", "WEDGED"].map(String::from);
            let uevent: Uevent = keys.into_iter().zip(values.map(|value| String::from_utf8_lossy(&value).into())).collect();
            if let Some(Observation::Signal(Signal { address, .. }) | Observation::Plugged(address)) = interpret(&uevent) {
                prop_assert!(uevent["DEVPATH"].contains(&address.to_string()["0000:".len()..]));
            }
        }
    }
}
