//! The agent's answers to `/metrics` and `/healthz`.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use defib_common::{
    http::Observable,
    socket::{Area, Snapshot},
};
use tokio::sync::watch;

use super::Metrics;

/// The agent's thread beats at least every 5 s.
const STALL_LIMIT: Duration = Duration::from_secs(30);

pub struct Endpoint {
    pub metrics: Metrics,
    pub snapshots: watch::Receiver<Arc<Snapshot>>,
    pub heartbeat: watch::Receiver<Instant>,
}

impl Observable for Endpoint {
    fn metrics(&self) -> Result<String, std::fmt::Error> {
        let snapshot = self.snapshots.borrow().clone();
        self.metrics.encode(&snapshot)
    }

    /// A faulty card is the agent's job, and no ailment. Nor is an API server that is away.
    fn problems(&self) -> Vec<String> {
        let stalled =
            (self.heartbeat.borrow().elapsed() > STALL_LIMIT).then(|| "the agent's main loop has stalled".to_owned());
        let snapshot = self.snapshots.borrow();
        let problems =
            snapshot.problems.iter().filter(|problem| matches!(problem.area, Area::Detector | Area::Journal));
        problems.map(|problem| problem.message.clone()).chain(stalled).collect()
    }
}
