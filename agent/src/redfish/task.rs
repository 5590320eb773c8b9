//! Follows work that a BMC does in the background, at a Task resource or at a task monitor.

use std::time::Duration;

use jiff::{Timestamp, fmt::rfc2822::DateTimeParser};
use reqwest::{StatusCode, Url};

use super::{Bmc, answer::Answer};

/// The state of work that a BMC does in the background.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Task {
    Running { percent: Option<u8>, ask_again: Duration },
    Completed,
    Failed(String),
}

impl Bmc {
    /// Polls the task once. An error means that the task's state is not known now, and may be known later.
    pub fn task(&self, path: &str) -> Result<Task, String> {
        let service = &self.service;
        let url = service.resolve(path)?;
        let answer = service.get(&url)?;
        let name = service.quote(url.path());
        let state = answer.body["TaskState"].as_str();
        let failed = |how: String| Ok(Task::Failed(format!("task {name} of {service} {how}")));
        match (answer.status.as_u16(), state) {
            (_, Some(state @ ("Completed" | "Exception" | "Killed" | "Cancelled"))) if has_failed(&answer) => {
                let reason = answer.message_text().map_or("it gave no reason".into(), |text| service.quote(&text));
                let state = if state == "Completed" { "Completed, with a critical error" } else { state };
                failed(format!("ended as {state} ({reason}); see the BMC's log"))
            }
            (200..=299, Some("Completed")) => Ok(Task::Completed),
            (200..=299, Some(_)) | (202, None) => {
                let percent = answer.body["PercentComplete"].as_u64().and_then(|percent| u8::try_from(percent).ok());
                let ask_again = poll_interval(answer.retry_after.as_deref(), Timestamp::now());
                Ok(Task::Running { percent: percent.filter(|percent| *percent <= 100), ask_again })
            }
            (404 | 410, _) => failed("has vanished, so its result is unknown; see the BMC's log".into()),
            // A monitor ends with the answer that the request itself would have had. A Task resource never does.
            (200..=299, None) if answer.problem.is_none() && !is_task_resource(url.path()) && !is_task(&answer) => {
                if has_failed(&answer) {
                    return failed(format!("failed: {}", service.describe_with_remedy(&answer)));
                }
                Ok(Task::Completed)
            }
            // 401, 403, 408 and 429 are about this poll, and say nothing of the task.
            (status @ 400..=499, _) if !matches!(status, 401 | 403 | 408 | 429) => {
                failed(format!("failed: {}", service.describe_with_remedy(&answer)))
            }
            _ => Err(format!(
                "{service} did not give the state of task {name}: {}",
                service.describe_with_remedy(&answer)
            )),
        }
    }

    /// The path at which to follow the task that a POST has started, or `None` if the work is already done. An error is
    /// a clause for `Service::unknown`.
    pub(super) fn task_started_by(&self, answer: &Answer) -> Result<Option<String>, String> {
        let is_accepted = answer.status == StatusCode::ACCEPTED;
        let resource = if is_task(answer) { answer.body["@odata.id"].as_str() } else { None };
        let location = answer.location.as_deref().filter(|link| is_accepted || link.to_lowercase().contains("task"));
        // The Task resource comes first, since a monitor may give its final answer only once.
        let links = [resource, location, answer.body["TaskMonitor"].as_str()];
        let resolved: Vec<_> = links.into_iter().flatten().map(|link| self.service.resolve(link)).collect();
        if let Some(url) = resolved.iter().flatten().next() {
            return Ok(Some(path_and_query(url)));
        }
        if let Some(Err(why)) = resolved.first() {
            return Err(format!("its task cannot be followed: {why}"));
        }
        let is_unfinished = is_accepted || (is_task(answer) && answer.body["TaskState"] != "Completed");
        if is_unfinished || answer.problem.is_some() || has_failed(answer) {
            return Err(format!("it named no task, and answered {}", self.service.describe(answer)));
        }
        Ok(None)
    }
}

pub fn has_failed(answer: &Answer) -> bool {
    matches!(answer.body["TaskState"].as_str(), Some("Exception" | "Killed" | "Cancelled"))
        || answer.body["TaskStatus"] == "Critical"
        || answer.reports_failure()
}

fn is_task(answer: &Answer) -> bool {
    let text = |key: &str| answer.body[key].as_str();
    text("TaskState").is_some()
        || text("@odata.type").is_some_and(|name| name.starts_with("#Task."))
        || text("@odata.id").is_some_and(is_task_resource)
}

fn is_task_resource(path: &str) -> bool {
    path.trim_end_matches('/').rsplit('/').nth(1) == Some("Tasks")
}

fn path_and_query(url: &Url) -> String {
    url.query().map_or(url.path().into(), |query| format!("{}?{query}", url.path()))
}

/// How long to wait before the next poll. Retry-After is seconds or a date. The bounds spare the BMC, and keep a wrong
/// clock from stalling an update.
fn poll_interval(retry_after: Option<&str>, now: Timestamp) -> Duration {
    let until = |date| Some(DateTimeParser::new().parse_timestamp(date).ok()?.as_second() - now.as_second());
    let seconds = retry_after.and_then(|text| text.parse().ok().or_else(|| until(text)));
    Duration::from_secs(seconds.unwrap_or(1).clamp(1, 30).unsigned_abs())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retry_after_is_obeyed_within_bounds() {
        let date = "Thu, 01 Jan 1970 00:00:12 GMT";
        for (text, seconds) in [("7", 7), ("0", 1), ("-4", 1), ("86400", 30), ("soon", 1), (date, 12)] {
            assert_eq!(poll_interval(Some(text), Timestamp::UNIX_EPOCH).as_secs(), seconds, "{text}");
        }
        assert_eq!(poll_interval(None, Timestamp::UNIX_EPOCH).as_secs(), 1);
    }
}
