//! Prometheus metrics. Labels come from fixed vocabularies and from the host's own devices, so they are bounded.

use std::{
    fmt,
    sync::{Arc, Mutex, PoisonError},
};

use defib_common::{
    PciAddress,
    resources::{AttemptResult, EventReason, EventState, Health, RecoveryEvent, RecoveryType},
    socket::{Area, Snapshot},
};
use prometheus_client::{
    metrics::{
        counter::Counter,
        family::Family,
        gauge::Gauge,
        histogram::{Histogram, exponential_buckets},
    },
    registry::Registry,
};
use strum::VariantArray;

use crate::detect::{Degradation, Symptom};

type Tags = Vec<(&'static str, String)>;

fn tags<const N: usize>(pairs: [(&'static str, &dyn fmt::Display); N]) -> Tags {
    pairs.into_iter().map(|(name, value)| (name, value.to_string())).collect()
}

/// What is counted as it happens. The rest is read from a snapshot when asked for.
#[derive(Clone)]
pub struct Metrics {
    raised: Family<Tags, Counter>,
    attempts: Family<Tags, Counter>,
    durations: Family<Tags, Histogram, fn() -> Histogram>,
    degradation: Arc<Mutex<Vec<(PciAddress, Degradation)>>>,
}

impl Default for Metrics {
    fn default() -> Self {
        let metrics = Self {
            degradation: Arc::default(),
            raised: Family::default(),
            attempts: Family::default(),
            durations: Family::new_with_constructor(|| Histogram::new(exponential_buckets(1.0, 2.0, 11))),
        };
        // A series that starts at 1 shows no increase, and its first event would fire no alert.
        for reason in EventReason::KNOWN {
            drop(metrics.raised.get_or_create(&tags([("reason", reason)])));
        }
        for (kind, result) in
            RecoveryType::KNOWN.iter().flat_map(|kind| AttemptResult::KNOWN.iter().map(move |result| (kind, result)))
        {
            drop(metrics.attempts.get_or_create(&tags([("type", kind), ("result", result)])));
        }
        metrics
    }
}

impl Metrics {
    pub fn count_changes(&self, before: Option<&RecoveryEvent>, event: &RecoveryEvent) {
        if before.is_none() {
            self.raised.get_or_create(&tags([("reason", &event.reason)])).inc();
        }
        let had_ended = |number| {
            before.is_some_and(|before| before.attempts.iter().any(|old| old.number == number && old.result.is_some()))
        };
        for attempt in event.attempts.iter().filter(|attempt| !had_ended(attempt.number)) {
            let (Some(result), Some(end)) = (attempt.result, attempt.finished_at) else { continue };
            self.attempts.get_or_create(&tags([("type", &attempt.r#type), ("result", &result)])).inc();
            if attempt.touched_hardware {
                let seconds = end.duration_since(attempt.started_at).as_secs_f64().max(0.0);
                self.durations.get_or_create(&tags([("type", &attempt.r#type)])).observe(seconds);
            }
        }
    }

    pub fn set_degradation(&self, degradation: Vec<(PciAddress, Degradation)>) {
        *self.degradation.lock().unwrap_or_else(PoisonError::into_inner) = degradation;
    }

    fn register_degradation(&self, registry: &mut Registry) {
        let (errors, [degraded, temperatures, lanes]) =
            (Family::<Tags, Counter>::default(), <[Family<Tags, Gauge>; 3]>::default());
        for (device, degradation) in self.degradation.lock().unwrap_or_else(PoisonError::into_inner).iter() {
            let counts = [
                ("pcie-corrected", degradation.pcie_corrected.total),
                ("ras-corrected", degradation.memory_corrected.total),
                ("ras-uncorrected", degradation.sample.memory_uncorrected.unwrap_or(0)),
                ("engine-reset", degradation.engine_resets.total),
            ];
            counts.into_iter().for_each(|(kind, count)| {
                _ = errors.get_or_create(&tags([("device", device), ("kind", &kind)])).inc_by(count)
            });
            for symptom in Symptom::VARIANTS {
                degraded
                    .get_or_create(&tags([("device", device), ("cause", symptom)]))
                    .set(degradation.symptoms.contains_key(symptom).into());
            }
            for (part, is_memory) in [("core", false), ("memory", true)] {
                let hottest = degradation
                    .sample
                    .sensors
                    .iter()
                    .filter(|sensor| sensor.is_memory == is_memory)
                    .map(|sensor| sensor.degrees)
                    .max();
                hottest.into_iter().for_each(|degrees| {
                    _ = temperatures.get_or_create(&tags([("device", device), ("part", &part)])).set(degrees)
                });
            }
            degradation
                .sample
                .link_width
                .into_iter()
                .for_each(|width| _ = lanes.get_or_create(&tags([("device", device)])).set(width.into()));
        }
        registry.register("device_errors", "Errors that raise no event, by kind", errors);
        registry.register("device_degraded", "1 for each cause that makes a device degraded", degraded);
        registry.register(
            "device_temperature_celsius",
            "The hottest sensor of each part, while the device is awake",
            temperatures,
        );
        registry.register("device_link_width", "Lanes between the card and its port", lanes);
    }

    pub fn encode(&self, snapshot: &Arc<Snapshot>) -> Result<String, fmt::Error> {
        let mut registry = Registry::with_prefix("defib");
        registry.register("events_raised", "Events raised, by reason", self.raised.clone());
        registry.register("attempts", "Repair attempts that have ended, by type and result", self.attempts.clone());
        registry.register(
            "attempt_duration_seconds",
            "From the grant to the result, for attempts that touched hardware",
            self.durations.clone(),
        );
        self.register_degradation(&mut registry);
        let status = &snapshot.status;

        let overruns = Family::<Tags, Counter>::default();
        for detector in &status.detectors {
            overruns.get_or_create(&tags([("detector", &detector.name)])).inc_by(detector.overruns);
        }
        registry.register(
            "detector_overruns",
            "Times that the kernel dropped messages before they were read",
            overruns,
        );

        let mut gauge = |name: &str, help: &str, values: Vec<(Tags, usize)>| {
            let family = Family::<Tags, Gauge>::default();
            values.into_iter().for_each(|(tags, value)| _ = family.get_or_create(&tags).set(value as i64));
            registry.register(name, help, family);
        };
        let health = status.devices.iter().flat_map(|device| {
            let levels = Health::KNOWN.iter().chain([&Health::Unknown]);
            levels.map(|level| {
                (tags([("device", &device.address), ("health", level)]), usize::from(device.health == *level))
            })
        });
        gauge("device_health", "1 for each device's present health", health.collect());
        let open = EventState::KNOWN.iter().filter(|state| state.is_open());
        let open = open.map(|state| {
            (tags([("state", state)]), status.events.iter().filter(|event| event.state == *state).count())
        });
        gauge("open_events", "Open events, by state", open.collect());
        let up = status
            .detectors
            .iter()
            .map(|detector| (tags([("detector", &detector.name)]), usize::from(detector.error.is_none())));
        gauge("detector_up", "1 while a detector works", up.collect());
        let problems = Area::VARIANTS.iter().map(|area| {
            (
                tags([("area", &<&str>::from(area))]),
                snapshot.problems.iter().filter(|problem| problem.area == *area).count(),
            )
        });
        gauge("problems", "Problems that need an operator, as `defib status` lists them", problems.collect());
        gauge(
            "unknown_messages",
            "Kernel messages that were unknown and new or frequent in the last day",
            vec![(tags([]), status.unknown_messages.len())],
        );
        gauge("holds", "Holds in force", vec![(tags([]), snapshot.holds.len())]);
        gauge("build_info", "The agent's version", vec![(tags([("version", &snapshot.version)]), 1)]);

        let mut text = String::new();
        prometheus_client::encoding::text::encode(&mut text, &registry)?;
        Ok(text)
    }
}
