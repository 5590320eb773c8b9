//! `defib explain`: reports the faults and the unknown messages in saved kernel logs and nvidia-smi reports.

use std::{
    cmp::Reverse,
    path::{Path, PathBuf},
};

use defib_signatures::{
    Signatures,
    unknown::{Baseline, Template},
};

use super::Context;
use crate::{
    diagnosis::{self, Finding},
    failure::{Failure, Result},
    log::{self, Unread},
    view::{self, Unknowns},
};

pub fn run(context: &Context, paths: &[PathBuf], baseline: Option<&Path>, signatures: &Signatures) -> Result {
    let baseline = baseline.map(read_baseline).transpose()?.unwrap_or_default();

    let mut findings = Vec::new();
    let mut unknowns = Unknowns::default();
    let mut kernel_messages = 0;
    let mut gpu_reports = 0;
    let mut unread = Vec::new();
    // Whether some path on the command line gave errors and no log at all.
    let mut is_argument_unread = false;
    for path in paths {
        let diagnoses = diagnosis::diagnose(path, signatures, |_, device, message| {
            let template = Template::of(message);
            if baseline.count_of(&template).is_none() {
                let (group, _) = unknowns.add(&template, Baseline::MOST_TEMPLATES);
                group.notes.count(device);
            }
        });
        is_argument_unread |= diagnoses.logs.is_empty() && !diagnoses.unread.is_empty();
        unread.extend(diagnoses.unread);
        for log in diagnoses.logs {
            findings.extend(log.findings);
            kernel_messages += log.kernel_messages;
            gpu_reports += log.gpu_reports;
        }
    }
    findings.sort_by_key(|finding| (Reverse(finding.action), finding.file.clone(), finding.lines.first().copied()));
    if kernel_messages > 0 || gpu_reports > 0 || !findings.is_empty() || unread.is_empty() {
        context
            .print(&findings, || view::explanation(&findings, &unknowns, kernel_messages, gpu_reports, unread.len()))?;
    }
    let needs_action = findings.iter().any(Finding::needs_action);
    if unread.is_empty() {
        if needs_action { Err(Failure::NeedsAction) } else { Ok(()) }
    } else if needs_action && !is_argument_unread {
        Err(Failure::Failed(Unread::list(&unread)))
    } else {
        Err(Failure::BadInput(Unread::list(&unread)))
    }
}

pub fn read_baseline(path: &Path) -> Result<Baseline> {
    Baseline::read(path)
        .map_err(|reason| Failure::BadInput(format!("cannot use {} as a baseline: {reason}", log::name(path))))
}
