//! What the webhook is told of one change of an event.

use defib_common::{
    resources::{Cause, EventBrief, EventState, RecoveryEvent},
    text::printable,
};
use jiff::Timestamp;
use serde::Serialize;
use serde_json::{Value, json};

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Format {
    /// The event's fields
    Json,
    /// A line of text, for an incoming webhook of Slack's or one that copies it
    Slack,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Notification {
    time: Timestamp,
    #[serde(flatten)]
    pub event: EventBrief,
    part: Option<String>,
    state_message: String,
    /// Absent for an event that is new.
    previous_state: Option<EventState>,
    needs_person: Option<Cause>,
}

impl Notification {
    pub fn new(
        event: &RecoveryEvent,
        previous_state: Option<EventState>,
        needs_person: Option<Cause>,
        time: Timestamp,
    ) -> Self {
        let state_message = event.state_message.clone();
        Self { time, event: event.into(), part: event.part.clone(), state_message, previous_state, needs_person }
    }

    pub fn body(&self, format: Format) -> Value {
        match format {
            Format::Json => json!(self),
            // Slack reads these three signs as markup, which can mention a whole channel or disguise a link.
            Format::Slack => {
                json!({ "text": self.line().replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;") })
            }
        }
    }

    fn line(&self) -> String {
        let EventBrief { id, node_name, device, reason, xid, state, .. } = &self.event;
        let place = device.map(|address| address.to_string()).or(self.part.clone()).unwrap_or("the node".into());
        let xid = xid.map(|xid| format!(", Xid {xid}")).unwrap_or_default();
        let news = match &self.needs_person {
            Some(cause) => format!("needs a person ({}): {}", cause.reason, cause.message),
            None => format!("{}: {}", state.as_predicate(), self.state_message),
        };
        printable(&format!("{node_name}: {id} ({reason}{xid}) of {place} {news}"), 2000)
    }
}

#[cfg(test)]
mod tests {
    use defib_common::resources::StateReason;

    use super::*;

    #[test]
    fn a_message_cannot_mention_a_channel() {
        let now = Timestamp::UNIX_EPOCH;
        let event = json!({
            "id": "evt-a", "nodeName": "n1", "gpuBDF": "0000:07:00.0", "reason": "gpu-lost", "xid": 79, "recoveryType": {},
            "state": "failed", "stateReason": "ResetFailed", "stateMessage": "", "detectedAt": now, "lastUpdated": now,
        });
        let cause = StateReason::ResetFailed.because("<!channel> & more");
        let notification = Notification::new(&serde_json::from_value(event).unwrap(), None, Some(cause), now);
        assert_eq!(
            notification.body(Format::Slack)["text"],
            "n1: evt-a (gpu-lost, Xid 79) of 0000:07:00.0 needs a person (ResetFailed): &lt;!channel&gt; &amp; more"
        );
    }
}
