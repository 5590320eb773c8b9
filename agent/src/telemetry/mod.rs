//! What the agent tells the outside: its log, its metrics, its health, and the `notify` hook.

mod health;
pub mod http;
mod metrics;
mod notifier;

use tracing_subscriber::{filter::LevelFilter, prelude::*};

pub use self::{metrics::Metrics, notifier::Notifier};

/// Logs to journald with native fields when systemd has connected standard error to it, and otherwise to standard error.
pub fn start_logging() {
    let journald = if is_stderr_the_journal() { tracing_journald::layer().ok() } else { None };
    let journald = journald.map(|layer| layer.with_field_prefix(Some("DEFIB".into())));
    let plain =
        journald.is_none().then(|| tracing_subscriber::fmt::layer().with_target(false).with_writer(std::io::stderr));
    tracing_subscriber::registry().with(LevelFilter::INFO).with(journald).with(plain).init();
}

/// That `JOURNAL_STREAM` is set is not enough: the variable is inherited by programs whose output goes elsewhere.
fn is_stderr_the_journal() -> bool {
    let stream = std::env::var("JOURNAL_STREAM");
    rustix::fs::fstat(std::io::stderr()).is_ok_and(|file| stream == Ok(format!("{}:{}", file.st_dev, file.st_ino)))
}
