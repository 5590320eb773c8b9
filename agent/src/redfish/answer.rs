//! A Redfish service's HTTP response, and the messages in its body.

use defib_common::https;
use std::io::Read;

use reqwest::{
    StatusCode,
    blocking::Response,
    header::{LOCATION, RETRY_AFTER},
};
use serde_json::Value;

/// The limit on one body. Real resources are tens of KiB, and a whole collection of them is held in memory at once.
const MAX_BYTES: u64 = 1 << 20;

pub struct Answer {
    pub status: StatusCode,
    pub location: Option<String>,
    pub retry_after: Option<String>,
    /// The JSON body. It is null if the response has none, or if it cannot be parsed.
    pub body: Value,
    /// Why the body could not be read. The status counts all the same.
    pub problem: Option<String>,
    /// How many bytes of the body were read.
    pub size: usize,
}

impl Answer {
    pub fn receive(response: Response) -> Self {
        let header = |name| Some(response.headers().get(name)?.to_str().ok()?.to_owned());
        let status = response.status();
        let location = header(LOCATION);
        let retry_after = header(RETRY_AFTER);
        let mut bytes = Vec::new();
        let body = match response.take(MAX_BYTES + 1).read_to_end(&mut bytes) {
            Err(error) => Err(format!("a body that broke off ({})", https::explain(&error))),
            Ok(size) if size as u64 > MAX_BYTES => Err("a body of over 1 MiB".into()),
            Ok(_) if bytes.trim_ascii().is_empty() => Ok(Value::Null),
            Ok(_) => serde_json::from_slice(&bytes).map_err(|_| "a body that is not JSON".to_owned()),
        };
        let problem = body.as_ref().err().cloned();
        Self { status, location, retry_after, body: body.unwrap_or_default(), problem, size: bytes.len() }
    }

    /// Whether the body reports a failure, whatever the status. Some services wrap a success in `error` too.
    pub fn reports_failure(&self) -> bool {
        let error = &self.body["error"];
        let is_success = |id: &Value| id.as_str().is_some_and(|id| id.ends_with(".Success"));
        let is_benign = is_success(&error["code"])
            || self.messages().any(|message| is_success(&message["MessageId"]) || severity(message) == Some("OK"));
        self.messages().any(|message| severity(message) == Some("Critical")) || !(error.is_null() || is_benign)
    }

    /// The text of each Message with its Resolution, not yet made safe to show. Messages that only report progress are
    /// left out if there are others, and otherwise only the last of them is given.
    pub fn message_text(&self) -> Option<String> {
        let (informational, problems): (Vec<_>, Vec<_>) =
            self.messages().partition(|message| severity(message) == Some("OK"));
        let chosen = if problems.is_empty() { informational.last().copied().into_iter().collect() } else { problems };
        let sentences = chosen.into_iter().flat_map(|message| {
            let resolution = message["Resolution"].as_str().filter(|text| text.trim_end_matches('.') != "None");
            [message["Message"].as_str().or(message["MessageId"].as_str()), resolution]
        });
        let sentences: Vec<_> = sentences.flatten().collect();
        if sentences.is_empty() {
            return self.body["error"]["message"].as_str().map(str::to_owned);
        }
        Some(sentences.join(" "))
    }

    fn messages(&self) -> impl Iterator<Item = &Value> {
        let body = &self.body;
        [&body["error"]["@Message.ExtendedInfo"], &body["@Message.ExtendedInfo"], &body["Messages"]]
            .into_iter()
            .flat_map(items)
    }
}

/// The items of a JSON array. Any other value has none.
pub fn items(list: &Value) -> &[Value] {
    list.as_array().map(Vec::as_slice).unwrap_or_default()
}

fn severity(message: &Value) -> Option<&str> {
    message["MessageSeverity"].as_str().or(message["Severity"].as_str())
}
