//! Judges the host's network ports by what they have been. A port that has never been up may have no cable on purpose,
//! so only the plan's `expect.activePorts` can miss it.

mod reading;

use std::{collections::BTreeMap, sync::atomic::AtomicBool, time::Duration};

use defib_common::resources::HealthCause as Cause;
use defib_signatures::health::{HourlyCounter, Part, Verdict};

use self::reading::{PortReader, PortReading};
use super::{Context, HealthSource, Sample};
use crate::{
    host::{Host, attribute},
    pci::Function,
    state::KnownPort,
};

/// A switch's restart takes a port down once or twice. gpud's limit is the same.
const FLAPS_PER_HOUR: u64 = 3;

#[derive(Default)]
pub struct Ports {
    reader: PortReader,
    counters: BTreeMap<String, PortCounters>,
}

#[derive(Default)]
struct PortCounters {
    was_active: bool,
    downs: HourlyCounter,
    /// The most times that the port has gone down in an hour, since it began to flap.
    most_flaps: u64,
    errors: BTreeMap<&'static str, HourlyCounter>,
}

impl HealthSource for Ports {
    fn sample(&mut self, host: &dyn Host, context: &Context, _: &AtomicBool) -> Sample {
        let ports = self.reader.read(host);
        let mut known_ports = context.known_ports.clone();
        for port in ports.iter().filter(|port| port.is_active() && !context.known_ports.contains_key(&port.part())) {
            // A known name at a new address is an adapter that has moved.
            known_ports
                .retain(|part, known| known.name != port.name || ports.iter().any(|other| other.part() == *part));
            known_ports.insert(port.part(), KnownPort { adapter: port.adapter, ..KnownPort::default() });
        }
        self.counters.retain(|part, _| known_ports.contains_key(part));

        let mut active = 0;
        let mut hidden = 0;
        let mut verdicts = Vec::new();
        for (name, known) in &mut known_ports {
            let part = Part::host(name);
            let mut found = Vec::new();
            if let Some(port) = ports.iter().find(|port| port.part() == *name) {
                active += u32::from(port.is_active());
                found.extend(compare(&part, port, known));
                verdicts.extend(self.counters.entry(name.clone()).or_default().judge(&part, port, host.elapsed()));
            } else if let Some(problem) = describe_loss(host, known) {
                found.push(part.verdict(Cause::PortDown, Some(problem)));
            } else {
                hidden += 1;
            }
            let is_worse = found.iter().any(|verdict| verdict.problem.is_some());
            known.worse_since = if is_worse { known.worse_since.or(Some(context.now)) } else { None };
            verdicts.extend(found);
        }
        let expected = context.host_policy.health.expect.and_then(|expected| expected.active_ports);
        let shortfall = expected.filter(|least| active < *least).map(|least| {
            format!("the host has {active} of the {least} active ports that the plan expects; check their cables and adapters")
        });
        if shortfall.is_none() || expected.is_some_and(|least| active + hidden < least) {
            verdicts.push(Part::host("ports").verdict(Cause::MissingPorts, shortfall));
        }
        let unwatched = (hidden > 0).then(|| {
            "some ports are no longer listed: a pod or a guest has their adapters, or their RDMA driver is not loaded".into()
        });
        Sample { verdicts, ports: Some((known_ports, active)), unwatched, ..Sample::default() }
    }
}

/// Why a known port is no longer listed. Absent if its adapter has a driver, since it may be a pod's or a guest's.
fn describe_loss(host: &dyn Host, known: &KnownPort) -> Option<String> {
    let name = &known.name;
    match known.adapter {
        Some(address) if Function::driver_of(host, address).is_some() => None,
        Some(address) if host.exists(&attribute(address, "vendor")) => {
            Some(format!("port {name} is gone: no driver is bound to its adapter, {address}"))
        }
        Some(address) => Some(format!("port {name} is gone: its adapter, {address}, has left the PCI tree; reseat it")),
        None => Some(format!("port {name} is gone")),
    }
}

/// Compares the port with the best that it has been, and updates that.
fn compare(part: &Part, port: &PortReading, known: &mut KnownPort) -> Vec<Verdict> {
    let name = &port.name;
    known.name.clone_from(name);
    if !port.is_active() {
        // A link that is up and never gets past INIT has no subnet manager.
        let advice = if port.state == "DOWN" { "check its cable and its switch" } else { "check the subnet manager" };
        return vec![
            part.verdict(Cause::PortDown, Some(format!("port {name} is {}, and was active; {advice}", port.state))),
        ];
    }
    known.gigabits = known.gigabits.max(port.gigabits);
    known.lanes = known.lanes.max(port.lanes);
    known.had_gid |= port.has_gid == Some(true);

    let slow_port = port.gigabits.zip(known.gigabits).filter(|(now, best)| now < best);
    let slow_port =
        slow_port.map(|(now, best)| format!("port {name} runs at {now} Gb/s, and ran at {best}; check its cable"));
    let narrow_adapter = port.lanes.zip(known.lanes).filter(|(now, best)| now < best);
    let narrow_adapter = narrow_adapter
        .map(|(now, best)| format!("the PCIe link of port {name} is x{now}, and was x{best}; reseat its adapter"));
    let mut verdicts = vec![part.verdict(Cause::PortDown, None)];
    if port.gigabits.is_some() {
        verdicts.push(part.verdict(Cause::PortRate, slow_port.or(narrow_adapter)));
    }
    if let Some(has_gid) = port.has_gid {
        let lost = (known.had_gid && !has_gid).then(|| format!("port {name} has lost its GID; check its IP address"));
        verdicts.push(part.verdict(Cause::PortGid, lost));
    }
    verdicts
}

impl PortCounters {
    fn judge(&mut self, part: &Part, port: &PortReading, clock: Duration) -> [Verdict; 2] {
        let name = &port.name;
        // The counter sticks at 255, and some ports have none, so a fall that is seen counts too.
        let has_fallen = std::mem::replace(&mut self.was_active, port.is_active()) && !port.is_active();
        if self.downs.follow(port.downs, clock) == 0 && has_fallen {
            self.downs.add(1, clock);
        }
        let downs = self.downs.in_last_hour();
        self.most_flaps = if downs < FLAPS_PER_HOUR { 0 } else { self.most_flaps.max(downs) };
        let flaps = (self.most_flaps > 0)
            .then(|| format!("port {name} went down {} times in an hour; check its cable", self.most_flaps));

        let mut errors = None;
        for &(file, limit, value) in &port.errors {
            let counter = self.errors.entry(file).or_default();
            counter.follow(Some(value), clock);
            errors = errors.or(counter.describe_excess(limit, file.rsplit('/').next().unwrap_or(file)));
        }
        let errors = errors.map(|excess| format!("port {name} has counted {excess}; check its cable"));
        [part.verdict(Cause::PortFlaps, flaps), part.verdict(Cause::PortErrors, errors)]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn port(state: &str, downs: u64, symbol_errors: u64) -> PortReading {
        let errors = vec![("counters/symbol_error", 120, symbol_errors)];
        PortReading {
            name: "mlx5_3/1".into(),
            state: state.into(),
            downs: Some(downs),
            errors,
            ..PortReading::default()
        }
    }

    fn problems(readings: &[(u64, PortReading)]) -> Vec<String> {
        let mut counters = PortCounters::default();
        let judge = |(minute, port): &(u64, PortReading)| {
            let verdicts = counters.judge(&Part::host("port"), port, Duration::from_secs(60 * minute));
            verdicts.into_iter().filter_map(|verdict| verdict.problem).collect()
        };
        readings.iter().map(judge).collect()
    }

    #[test]
    fn old_counts_and_cleared_counters_are_no_problem_and_flaps_keep_their_words_until_they_lapse() {
        let readings = [(0, 90, 9000), (1, 0, 0), (2, 2, 119), (30, 5, 119), (70, 5, 119), (91, 5, 119)];
        let found = problems(&readings.map(|(minute, downs, errors)| (minute, port("ACTIVE", downs, errors))));
        let flaps = "port mlx5_3/1 went down 5 times in an hour; check its cable";
        assert_eq!(found, ["", "", "", flaps, flaps, ""]);
    }

    #[test]
    fn a_port_whose_counter_is_stuck_at_its_maximum_is_still_seen_to_flap() {
        let readings: Vec<_> =
            (0..).zip(["ACTIVE", "DOWN"].repeat(3)).map(|(minute, state)| (minute, port(state, 255, 0))).collect();
        assert!(problems(&readings)[5].contains("3 times"));
    }

    #[test]
    fn a_port_that_never_had_a_gid_or_whose_rate_is_unread_is_not_blamed() {
        let mut known = KnownPort { gigabits: Some(400), ..KnownPort::default() };
        let reading = PortReading { has_gid: Some(false), ..port("ACTIVE", 0, 0) };
        assert!(compare(&Part::host("port"), &reading, &mut known).iter().all(|verdict| verdict.problem.is_none()));
    }
}
