//! Compares this build with what version 0.1 stored and offered. `tests/fixtures/0.1/README.md` describes the files.
//!
//! The cluster suite includes this file too.

use std::{collections::BTreeSet, fs, path::PathBuf};

use defib_tests::project;
use serde_json::Value;

pub fn fixture(name: &str) -> PathBuf {
    project().join("tests/fixtures/0.1").join(name)
}

/// The objects that were saved from an API server, by the name of each file.
pub fn saved_resources() -> [(&'static str, Vec<Value>); 3] {
    ["../resources-0.1.json", "resources-running.json", "resources-finished.json"]
        .map(|name| (name, serde_json::from_slice(&fs::read(fixture(name)).unwrap()).unwrap()))
}

/// The paths at which `new` lacks a key of `old` or has another value. `new` may have more keys.
///
/// A key counts even if its value is null or empty, or renaming a field that the fixture leaves unset would pass.
pub fn lost_fields(old: &Value, new: Option<&Value>, path: &str) -> Vec<String> {
    match (old, new) {
        (Value::Object(old), Some(Value::Object(new))) => {
            old.iter().flat_map(|(key, old)| lost_fields(old, new.get(key), &format!("{path}.{key}"))).collect()
        }
        (Value::Array(old), Some(Value::Array(new))) => {
            let lost_in_item = |(index, old)| lost_fields(old, new.get(index), &format!("{path}[{index}]"));
            old.iter().enumerate().flat_map(lost_in_item).collect()
        }
        (old, Some(new)) if old == new => Vec::new(),
        (old, Some(new)) => vec![format!("{path} was {old}, and is {new}")],
        (_, None) => vec![format!("{path} is gone")],
    }
}

/// The lines of `interface/PART.txt` that are not among those `offered` now.
///
/// If `DEFIB_WRITE_INTERFACE` names a folder, `offered` is also saved there, to pin a new release.
pub fn no_longer_offered(part: &str, offered: &BTreeSet<String>) -> Vec<String> {
    let name = format!("{part}.txt");
    if let Some(folder) = std::env::var_os("DEFIB_WRITE_INTERFACE") {
        let text: String = offered.iter().map(|line| format!("{line}\n")).collect();
        fs::write(PathBuf::from(folder).join(&name), text).unwrap();
    }
    let pinned = fs::read_to_string(fixture("interface").join(&name)).unwrap();
    assert!(!pinned.is_empty(), "{name} pins nothing");
    pinned.lines().filter(|line| !offered.contains(*line)).map(String::from).collect()
}

/// Each metric's type, and each of its labels. The values count too, except those that depend on the host.
pub fn metric_names(exposition: &str) -> BTreeSet<String> {
    let mut names = BTreeSet::new();
    for line in exposition.lines() {
        if let Some(name_and_type) = line.strip_prefix("# TYPE ") {
            names.insert(name_and_type.to_owned());
        } else if let Some((name, labels)) = line.split_once('{').filter(|_| line.starts_with("defib_")) {
            let labels = labels.split('}').next().unwrap().split(',').filter_map(|label| label.split_once('='));
            names.extend(labels.map(|(label, value)| match label {
                "device" | "version" | "plan" | "rollout" | "le" => format!("{name} {label}"),
                _ => format!("{name} {label}={value}"),
            }));
        }
    }
    names
}
