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

type Labels = Vec<(&'static str, String)>;

fn labels<const N: usize>(pairs: [(&'static str, &dyn fmt::Display); N]) -> Labels {
    pairs.into_iter().map(|(name, value)| (name, value.to_string())).collect()
}

/// The metrics that are recorded as things happen. The others are read from a snapshot at each scrape.
#[derive(Clone)]
pub struct Metrics {
    raised: Family<Labels, Counter>,
    attempts: Family<Labels, Counter>,
    durations: Family<Labels, Histogram, fn() -> Histogram>,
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
            drop(metrics.raised.get_or_create(&labels([("reason", reason)])));
        }
        for kind in RecoveryType::KNOWN {
            for result in AttemptResult::KNOWN {
                drop(metrics.attempts.get_or_create(&labels([("type", kind), ("result", result)])));
            }
        }
        metrics
    }
}

impl Metrics {
    /// Counts `event` if it is new, and each of its attempts that has ended since `before`.
    pub fn count_changes(&self, before: Option<&RecoveryEvent>, event: &RecoveryEvent) {
        if before.is_none() {
            self.raised.get_or_create(&labels([("reason", &event.reason)])).inc();
        }
        let had_ended = |number| {
            before.is_some_and(|before| before.attempts.iter().any(|old| old.number == number && old.result.is_some()))
        };
        for attempt in event.attempts.iter().filter(|attempt| !had_ended(attempt.number)) {
            let (Some(result), Some(end)) = (attempt.result, attempt.finished_at) else { continue };
            self.attempts.get_or_create(&labels([("type", &attempt.r#type), ("result", &result)])).inc();
            if attempt.touched_hardware {
                let seconds = end.duration_since(attempt.started_at).as_secs_f64().max(0.0);
                self.durations.get_or_create(&labels([("type", &attempt.r#type)])).observe(seconds);
            }
        }
    }

    pub fn set_degradation(&self, degradation: Vec<(PciAddress, Degradation)>) {
        *self.degradation.lock().unwrap_or_else(PoisonError::into_inner) = degradation;
    }

    fn register_degradation(&self, registry: &mut Registry) {
        let errors = Family::<Labels, Counter>::default();
        let degraded = Family::<Labels, Gauge>::default();
        let temperatures = Family::<Labels, Gauge>::default();
        let lanes = Family::<Labels, Gauge>::default();
        for (device, degradation) in self.degradation.lock().unwrap_or_else(PoisonError::into_inner).iter() {
            let counts = [
                ("pcie-corrected", degradation.pcie_corrected.total),
                ("ras-corrected", degradation.memory_corrected.total),
                ("ras-uncorrected", degradation.sample.memory_uncorrected.unwrap_or(0)),
                ("engine-reset", degradation.engine_resets.total),
            ];
            for (kind, count) in counts {
                errors.get_or_create(&labels([("device", device), ("kind", &kind)])).inc_by(count);
            }
            for symptom in Symptom::VARIANTS {
                degraded
                    .get_or_create(&labels([("device", device), ("cause", symptom)]))
                    .set(degradation.symptoms.contains_key(symptom).into());
            }
            for (part, is_memory) in [("core", false), ("memory", true)] {
                let sensors = degradation.sample.sensors.iter().filter(|sensor| sensor.is_memory == is_memory);
                if let Some(hottest) = sensors.map(|sensor| sensor.degrees).max() {
                    temperatures.get_or_create(&labels([("device", device), ("part", &part)])).set(hottest);
                }
            }
            if let Some(width) = degradation.sample.link_width {
                lanes.get_or_create(&labels([("device", device)])).set(width.into());
            }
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

        let overruns = Family::<Labels, Counter>::default();
        for detector in &status.detectors {
            overruns.get_or_create(&labels([("detector", &detector.name)])).inc_by(detector.overruns);
        }
        registry.register(
            "detector_overruns",
            "Times that the kernel dropped messages before they were read",
            overruns,
        );

        let mut gauge = |name: &str, help: &str, values: Vec<(Labels, usize)>| {
            let family = Family::<Labels, Gauge>::default();
            for (labels, value) in values {
                family.get_or_create(&labels).set(value as i64);
            }
            registry.register(name, help, family);
        };
        let health = status.devices.iter().flat_map(|device| {
            let levels = Health::KNOWN.iter().chain([&Health::Unknown]);
            levels.map(|level| {
                (labels([("device", &device.address), ("health", level)]), usize::from(device.health == *level))
            })
        });
        gauge("device_health", "1 for each device's present health", health.collect());
        let open = EventState::KNOWN.iter().filter(|state| state.is_open()).map(|state| {
            let count = status.events.iter().filter(|event| event.state == *state).count();
            (labels([("state", state)]), count)
        });
        gauge("open_events", "Open events, by state", open.collect());
        let up = status
            .detectors
            .iter()
            .map(|detector| (labels([("detector", &detector.name)]), usize::from(detector.error.is_none())));
        gauge("detector_up", "1 while a detector works", up.collect());
        let problems = Area::VARIANTS.iter().map(|area| {
            let count = snapshot.problems.iter().filter(|problem| problem.area == *area).count();
            (labels([("area", &<&str>::from(area))]), count)
        });
        gauge("problems", "Problems that need an operator, as `defib status` lists them", problems.collect());
        gauge(
            "unknown_messages",
            "Kernel messages that were unknown and new or frequent in the last day",
            vec![(labels([]), status.unknown_messages.len())],
        );
        gauge("holds", "Holds in force", vec![(labels([]), snapshot.holds.len())]);
        gauge("build_info", "The agent's version", vec![(labels([("version", &snapshot.version)]), 1)]);

        let mut text = String::new();
        prometheus_client::encoding::text::encode(&mut text, &registry)?;
        Ok(text)
    }
}
