//! `defib learn --fleet`: merges the agents' templates into a baseline, and ranks them.

use std::{
    collections::BTreeSet,
    fs::File,
    io::{self, Read, Write},
    path::{Path, PathBuf},
};

use defib_common::{resources::MessageTemplate, text::decode};
use defib_signatures::unknown::{Baseline, Fleet};
use serde::Deserialize;

use super::{Context, learn};
use crate::{
    failure::{Failure, Result, warn},
    log, view,
};

const MAX_FILE_BYTES: u64 = 256 << 20;

pub fn run(context: &Context, paths: &[PathBuf], destination: Option<&Path>) -> Result {
    learn::check_destination(destination)?;
    let mut fleet = Fleet::default();
    if paths.is_empty() {
        for templates in context.client()?.message_templates()? {
            fleet.add_node(&templates);
        }
    }
    let mut seen = BTreeSet::new();
    for path in paths {
        let remedy = "save `defib status -o json` on each standalone host";
        let hosts =
            read_statuses(path).map_err(|why| Failure::BadInput(format!("{}: {why}; {remedy}", log::name(path))))?;
        for host in hosts {
            // Hosts that were cloned from one image may share a name, but never a boot ID.
            if host.boot_id.is_empty() || seen.insert((host.node_name.clone(), host.boot_id)) {
                fleet.add_node(&host.message_templates);
            } else {
                warn(&format!("{}: {} has been counted already, and is left out", log::name(path), host.node_name));
            }
        }
    }
    let ranked = fleet.ranked();
    let usual = ranked.iter().filter(|found| found.in_baseline);
    let baseline = Baseline::new(usual.map(|found| (found.template.clone(), found.count)));
    let report = || view::fleet_templates(&ranked, fleet.nodes());
    if destination.is_none() && !context.format.is_structured() {
        // Standard output is the baseline's. The report has rules to paste, so its lines get no prefix.
        let _ = writeln!(io::stderr(), "{}", report().trim_end());
        return learn::write(&baseline, None);
    }
    context.print(&ranked, report)?;
    if destination.is_some() {
        learn::write(&baseline, destination)?;
    }
    Ok(())
}

/// What is needed of one item of `defib status -o json`.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct HostStatus {
    /// Empty in a cluster's status, which has no templates.
    node_name: String,
    #[serde(default)]
    boot_id: String,
    #[serde(default)]
    message_templates: Vec<MessageTemplate>,
}

/// Reads a file that may hold the output of several hosts, one after another.
fn read_statuses(path: &Path) -> std::result::Result<Vec<HostStatus>, String> {
    let input: Box<dyn Read> = if path == Path::new("-") {
        Box::new(io::stdin())
    } else {
        Box::new(File::open(path).map_err(|error| error.to_string())?)
    };
    let mut bytes = Vec::new();
    input.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes).map_err(|error| error.to_string())?;
    if bytes.len() as u64 > MAX_FILE_BYTES {
        return Err(format!("it is larger than {} MiB", MAX_FILE_BYTES >> 20));
    }
    // Joining files with cat leaves a byte order mark at the start of each.
    let text = decode(&bytes).ok_or("it is not text")?.replace('\u{feff}', "");
    let mut hosts = Vec::new();
    for list in serde_json::Deserializer::from_str(&text).into_iter::<Vec<HostStatus>>() {
        hosts.extend(list.map_err(|error| error.to_string())?);
    }
    if hosts.is_empty() || hosts.iter().any(|host| host.node_name.is_empty()) {
        return Err("it is not a standalone host's status".into());
    }
    Ok(hosts)
}
