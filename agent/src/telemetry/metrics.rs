//! Prometheus metrics. Labels come from fixed vocabularies and from the host's own devices, so they are bounded.

use std::{
    fmt,
    sync::{Arc, Mutex, PoisonError},
};

use defib_common::{
    PciAddress, attention,
    resources::{AttemptResult, EventReason, EventState, Health, RecoveryEvent, RecoveryType},
    socket::{Area, Snapshot},
};
use defib_signatures::health::CardHealth;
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

use super::health;

pub type Labels = Vec<(&'static str, String)>;

pub fn labels<const N: usize>(pairs: [(&'static str, &dyn fmt::Display); N]) -> Labels {
    pairs.into_iter().map(|(name, value)| (name, value.to_string())).collect()
}

/// The metrics that are recorded as things happen. The others are read from a snapshot at each scrape.
#[derive(Clone)]
pub struct Metrics {
    raised: Family<Labels, Counter>,
    attempts: Family<Labels, Counter>,
    durations: Family<Labels, Histogram, fn() -> Histogram>,
    cards: Arc<Mutex<Vec<(PciAddress, CardHealth)>>>,
}

impl Default for Metrics {
    fn default() -> Self {
        let metrics = Self {
            cards: Arc::default(),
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

    pub fn set_card_readings(&self, cards: Vec<(PciAddress, CardHealth)>) {
        *self.cards.lock().unwrap_or_else(PoisonError::into_inner) = cards;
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
        let status = &snapshot.status;
        health::register_readings(&mut registry, &self.cards.lock().unwrap_or_else(PoisonError::into_inner));
        health::register_findings(&mut registry, status);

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
        // This is empty in a cluster. The reconciler has the metric there, since it also knows of agents that are silent.
        let pages = snapshot
            .needs_person
            .iter()
            .filter_map(|(id, reason)| Some((attention::labels(status.event(id)?, *reason), 1)));
        gauge(attention::METRIC, attention::METRIC_HELP, pages.collect());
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
