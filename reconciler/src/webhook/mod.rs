//! Posts each change of an event to the site's webhook, in order, without ever holding up a repair.

mod notification;

use std::{
    path::{Path, PathBuf},
    sync::OnceLock,
    time::Duration,
};

use defib_common::{backoff, https, text::decode};
use prometheus_client::metrics::{counter::Counter, family::Family};
use reqwest::{Url, header::CONTENT_TYPE, redirect::Policy};
use tokio::{sync::mpsc, time::Instant};

use self::notification::Format;
pub use self::notification::Notification;

const QUEUE_LENGTH: usize = 1000;
/// How long one notification is tried for.
const DELIVERY_LIMIT: Duration = Duration::from_secs(300);
const REQUEST_LIMIT: Duration = Duration::from_secs(10);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

#[derive(clap::Args)]
pub struct WebhookOptions {
    /// Post each change of an event to the address in this folder's file `url`, which is read anew each time; a private CA goes in `ca.crt`
    #[arg(long, value_name = "DIR")]
    webhook_secret: Option<PathBuf>,
    /// What the webhook is sent
    #[arg(long, value_enum, value_name = "FORMAT", default_value = "json")]
    webhook_format: Format,
}

type Results = Family<[(&'static str, &'static str); 1], Counter>;

#[derive(Default)]
pub struct Webhook {
    /// Empty if there is no webhook.
    queue: OnceLock<mpsc::Sender<Notification>>,
    pub results: Results,
}

/// Why a notification did not arrive.
enum Failure {
    /// Another try may work, though not before the server has asked for.
    Transient {
        why: String,
        retry_after: Duration,
    },
    Permanent(String),
}

impl From<String> for Failure {
    fn from(why: String) -> Self {
        Self::Transient { why, retry_after: Duration::ZERO }
    }
}

impl Webhook {
    /// Starts the task that delivers notifications, if the options name a webhook.
    pub fn start(&self, options: &WebhookOptions) {
        let Some(folder) = options.webhook_secret.clone() else { return };
        if let Err(why) = read_url(&folder) {
            tracing::warn!("the webhook will be told nothing until this is mended: {why}");
        }
        // A series that starts at 1 shows no increase, and its first failure would fire no alert.
        for result in ["sent", "failed", "dropped"] {
            drop(self.results.get_or_create(&[("result", result)]));
        }
        let (sender, mut queue) = mpsc::channel::<Notification>(QUEUE_LENGTH);
        self.queue.get_or_init(|| sender);
        let (format, results) = (options.webhook_format, self.results.clone());
        tokio::spawn(async move {
            while let Some(notification) = queue.recv().await {
                let outcome = deliver(&folder, notification.body(format).to_string()).await;
                if let Err(why) = &outcome {
                    tracing::warn!("the webhook was not told of {}: {why}", notification.event.id);
                }
                results.get_or_create(&[("result", if outcome.is_ok() { "sent" } else { "failed" })]).inc();
            }
        });
    }

    pub fn send(&self, notification: impl FnOnce() -> Notification) {
        if let Some(queue) = self.queue.get()
            && let Err(error) = queue.try_send(notification())
        {
            tracing::warn!(
                "the webhook is {QUEUE_LENGTH} notifications behind, and is not told of {}",
                error.into_inner().event.id
            );
            self.results.get_or_create(&[("result", "dropped")]).inc();
        }
    }
}

async fn deliver(folder: &Path, body: String) -> Result<(), String> {
    let started = Instant::now();
    let mut failures = 0;
    loop {
        let (why, retry_after) = match post(folder, body.clone()).await {
            Ok(()) => return Ok(()),
            Err(Failure::Permanent(why)) => return Err(why),
            Err(Failure::Transient { why, retry_after }) => (why, retry_after),
        };
        let pause = backoff(Duration::from_secs(1), failures, LONGEST_PAUSE).max(retry_after.min(DELIVERY_LIMIT));
        failures += 1;
        if started.elapsed() >= DELIVERY_LIMIT {
            return Err(format!("{why} (tried {failures} times)"));
        }
        tokio::time::sleep(pause).await;
    }
}

/// The URL is itself the credential, so no message quotes it.
fn read_url(folder: &Path) -> Result<Url, String> {
    let file = folder.join("url");
    let remedy = "give the Secret a key named url, with an http or https address";
    let bytes =
        std::fs::read(&file).map_err(|error| format!("{} cannot be read: {error}; {remedy}", file.display()))?;
    let url = decode(&bytes).and_then(|text| Url::parse(text.trim()).ok());
    url.filter(|url| matches!(url.scheme(), "http" | "https"))
        .ok_or_else(|| format!("{} holds no URL; {remedy}", file.display()))
}

async fn post(folder: &Path, body: String) -> Result<(), Failure> {
    let url = read_url(folder)?;
    let authorities: Vec<_> = [folder.join("ca.crt")].into_iter().filter(|file| file.exists()).collect();
    // Loading the system's CAs takes milliseconds, which the one thread that reconciles should not spend.
    let build = move || {
        let builder = https::builder(&authorities)?.redirect(Policy::none()).timeout(REQUEST_LIMIT);
        builder.build().map_err(|error| https::explain(&error))
    };
    let client = tokio::task::spawn_blocking(build).await.map_err(|error| error.to_string())??;
    let request = client.post(url).header(CONTENT_TYPE, "application/json").body(body);
    let answer = request.send().await.map_err(|error| https::explain(&error))?;
    let why = format!("it answered {}", answer.status());
    match answer.status().as_u16() {
        200..=299 => Ok(()),
        408 | 429 | 500..=599 => {
            Err(Failure::Transient { why, retry_after: https::retry_after(answer.headers()).unwrap_or_default() })
        }
        _ => Err(Failure::Permanent(format!("{why}; check its URL and --webhook-format"))),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[tokio::test]
    async fn a_webhook_that_is_far_behind_costs_no_more_memory() {
        let webhook = Webhook::default();
        webhook.start(&WebhookOptions { webhook_secret: Some("absent".into()), webhook_format: Format::Json });
        let now = jiff::Timestamp::UNIX_EPOCH;
        let event = json!({
            "id": "evt-a", "nodeName": "n1", "reason": "gpu-lost", "recoveryType": {}, "state": "failed",
            "stateReason": "ResetFailed", "stateMessage": "", "detectedAt": now, "lastUpdated": now,
        });
        let event = serde_json::from_value(event).unwrap();
        for _ in 0..QUEUE_LENGTH + 7 {
            webhook.send(|| Notification::new(&event, None, None, now));
        }
        assert_eq!(webhook.results.get_or_create(&[("result", "dropped")]).get(), 7);
    }
}
