//! `defib learn`: makes a baseline of the unknown messages in healthy hosts' logs.

use std::{
    fs,
    path::{Path, PathBuf},
};

use defib_common::Sha256Digest;
use defib_signatures::{
    Signatures,
    unknown::{Baseline, Miner, Template},
};

use super::{Context, explain::read_baseline};
use crate::{
    diagnosis,
    failure::{Failure, Result, warn},
    log::{self, Unread},
};

/// The log that is being read. Its index changes with each path, and with each file under a path.
#[derive(Default)]
struct CurrentLog {
    index: usize,
    name: String,
}

/// The most lines that a template has had in one log.
#[derive(Default)]
struct Peak {
    current_log: usize,
    in_current_log: u32,
    most: u32,
}

impl Peak {
    fn count(&mut self, log: usize) {
        self.in_current_log = if log == self.current_log { self.in_current_log.saturating_add(1) } else { 1 };
        self.most = self.most.max(self.in_current_log);
        self.current_log = log;
    }
}

pub fn run(context: &Context, paths: &[PathBuf], destination: Option<&Path>, signatures: &Signatures) -> Result {
    if context.format.is_structured() {
        return Err(Failure::BadInput("a baseline has a format of its own, and no JSON".into()));
    }
    check_destination(destination)?;

    let mut miner = Miner::<Peak>::default();
    let mut current = CurrentLog::default();
    for path in paths {
        current.index += 1;
        let diagnoses = diagnosis::diagnose(path, signatures, |name, _, message| {
            if name != current.name {
                current.index += 1;
                current.name = name.into();
            }
            let (group, _) = miner.add(&Template::of(message), Baseline::MOST_TEMPLATES);
            group.notes.count(current.index);
        });
        if diagnoses.logs.iter().all(|log| log.kernel_messages == 0) && !diagnoses.unread.is_empty() {
            return Err(Failure::BadInput(Unread::list(&diagnoses.unread)));
        } else if !diagnoses.unread.is_empty() {
            warn(&format!("warning: {}", Unread::list(&diagnoses.unread)));
        }
        for log in diagnoses.logs.iter().filter(|log| log.findings.iter().any(|finding| finding.needs_action())) {
            warn(&format!("warning: {} holds a fault, so it is not a healthy log; see `defib explain`", log.name));
        }
    }
    if miner.groups().is_empty() {
        return Err(Failure::BadInput(
            "there is nothing to learn: no device has an unknown message in these logs".into(),
        ));
    }
    if miner.groups().len() == Baseline::MOST_TEMPLATES {
        warn(&format!("warning: only the {} templates that were seen last are kept", Baseline::MOST_TEMPLATES));
    }
    write(&Baseline::new(miner.groups().iter().map(|group| (group.template.clone(), group.notes.most))), destination)
}

/// Overwrites nothing but a baseline, so that a slip such as `--write *.log` cannot destroy a log.
pub fn check_destination(destination: Option<&Path>) -> Result {
    if let Some(path) = destination
        && fs::metadata(path).is_ok_and(|file| file.is_file() && file.len() > 0)
        && read_baseline(path).is_err()
    {
        return Err(Failure::BadInput(format!("{} exists and is not a baseline; name another file", log::name(path))));
    }
    Ok(())
}

/// Writes the baseline to `destination` or standard output, and its checksum to standard error.
pub fn write(baseline: &Baseline, destination: Option<&Path>) -> Result {
    let text = baseline.to_string();
    match destination {
        Some(path) => fs::write(path, &text)
            .map_err(|error| Failure::Failed(format!("cannot write {}: {error}", log::name(path))))?,
        None => say!("{}", text.trim_end())?,
    }
    warn(&format!("templates: {}; checksum: {}", text.lines().count() - 1, Sha256Digest::of(text.as_bytes())));
    Ok(())
}
