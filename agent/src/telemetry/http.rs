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

/// The agent's main loop sends a heartbeat at least every 5 s.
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

    /// A faulty card does not make the agent unhealthy, since repairing it is the agent's job. Nor does an API server
    /// that cannot be reached.
    fn problems(&self) -> Vec<String> {
        let has_stalled = self.heartbeat.borrow().elapsed() > STALL_LIMIT;
        let snapshot = self.snapshots.borrow();
        let mut problems: Vec<_> = snapshot
            .problems
            .iter()
            .filter(|problem| matches!(problem.area, Area::Detector | Area::Journal))
            .map(|problem| problem.message.clone())
            .collect();
        if has_stalled {
            problems.push("the agent's main loop has stalled".to_owned());
        }
        problems
    }
}
