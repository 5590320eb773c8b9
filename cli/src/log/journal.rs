//! Records with fields: journalctl's JSON and verbose formats, and `dmesg --json`.

use std::sync::LazyLock;

use regex::Regex;
use serde_json::{Map, Value};

use super::{Message, Origin, lines::LONGEST_LINE, pattern};

static VERBOSE_HEADING: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"^[^ ]+ \d{4}-\d\d-\d\d [\d:.]+ [^ ]+ \[s=[^ ]+\]$"));
const VERBOSE_INDENT: &str = "    ";

/// Every log record has one of these fields, which tells a damaged record from other JSON.
const RECORD_FIELDS: [&str; 5] = ["\"MESSAGE\"", "\"__CURSOR\"", "\"_TRANSPORT\"", "\"_BOOT_ID\"", "\"pri\""];

/// The kernel's messages in a JSON record or an array of records. Returns `None` for a damaged record.
pub fn messages(json: &str, number: u64) -> Option<Vec<Message>> {
    let records = match serde_json::from_str(json.trim_end_matches(',')) {
        Ok(Value::Array(records)) => records,
        Ok(record) => vec![record],
        Err(_) if RECORD_FIELDS.iter().any(|field| json.contains(field)) => return None,
        // Part of some other JSON file, such as the Vulkan manifests in an nvidia-bug-report.
        Err(_) => Vec::new(),
    };
    Some(records.iter().filter_map(|record| message(record.as_object()?, number)).collect())
}

/// The record's message, if the kernel wrote it.
fn message(fields: &Map<String, Value>, number: u64) -> Option<Message> {
    let text_of = |name| fields.get(name).and_then(Value::as_str);
    let lacks_or_has = |name, wanted| fields.get(name).is_none_or(|value| value == wanted);
    let is_from_kernel = match text_of("_TRANSPORT") {
        // What programs write to /dev/kmsg arrives this way too, with another facility.
        Some(transport) => transport == "kernel" && lacks_or_has("SYSLOG_FACILITY", "0"),
        None if fields.contains_key("msg") => fields.get("pri")?.as_u64().is_some_and(|priority| priority < 8),
        None => lacks_or_has("SYSLOG_IDENTIFIER", "kernel") && !fields.contains_key("_PID"),
    };
    if !is_from_kernel {
        return None;
    }
    let text = match fields.get("MESSAGE").or(fields.get("msg"))? {
        Value::String(text) => text.clone(),
        // The journal writes text that is not printable UTF-8 as an array of bytes.
        bytes => String::from_utf8_lossy(&serde_json::from_value::<Vec<u8>>(bytes.clone()).ok()?).into(),
    };
    let host = text_of("_HOSTNAME").map(|host| host.chars().take(253).collect());
    Some(Message { origin: Origin { host, quoted_from: None }, parts: vec![(number, text)], is_stamped: true })
}

/// A record that is spread over several lines.
pub struct Block {
    is_json: bool,
    text: String,
    /// The number of the line that has the record's message, or else of its first line.
    pub number: u64,
}

impl Block {
    pub fn begun_by(line: &str, number: u64) -> Option<Self> {
        let is_json = matches!(line.trim(), "{" | "[{" | "},{" | "}, {");
        let is_verbose = line.ends_with(']') && VERBOSE_HEADING.is_match(line);
        (is_json || is_verbose).then(|| Self { is_json, text: String::new(), number })
    }

    /// Adds the line if it belongs to this record, and returns whether it does.
    pub fn extend(&mut self, line: &str, number: u64) -> bool {
        let content = line.trim();
        let belongs = if self.is_json {
            content.is_empty() || content.starts_with(['"', ']']) || content.trim_end_matches(',').parse::<u8>().is_ok()
        } else {
            line.starts_with(VERBOSE_INDENT)
        };
        if belongs && self.text.len() + line.len() < LONGEST_LINE {
            if ["\"MESSAGE\"", "\"msg\"", "MESSAGE="].iter().any(|name| content.starts_with(name)) {
                self.number = number;
            }
            self.text.extend([line, "\n"]);
        }
        belongs
    }

    /// The kernel's messages in this record. Returns `None` if the record is damaged.
    pub fn messages(&self) -> Option<Vec<Message>> {
        if self.is_json {
            let fields = self.text.trim().trim_end_matches(',');
            return messages(&format!("{{{fields}}}"), self.number);
        }
        let mut fields: Vec<(&str, String)> = Vec::new();
        for line in self.text.lines().filter_map(|line| line.strip_prefix(VERBOSE_INDENT)) {
            match (line.split_once('='), fields.last_mut()) {
                (Some((name, value)), _) if !line.starts_with(' ') => fields.push((name, value.into())),
                (_, Some((_, value))) => value.extend(["\n", line.trim_start()]),
                _ => {}
            }
        }
        let fields = fields.into_iter().map(|(name, value)| (name.into(), value.into())).collect();
        Some(message(&fields, self.number).into_iter().collect())
    }
}
