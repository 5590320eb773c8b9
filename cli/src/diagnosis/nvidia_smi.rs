//! The findings in saved nvidia-smi reports. They are judged as the agent judges a running host's.

use std::time::Duration;

use defib_common::{
    PciAddress,
    resources::{HealthAction, HealthCause, HealthChecks},
    text::printable,
};
use defib_signatures::{
    Action, Remedy,
    health::{CardHealth, remedy},
    nvidia_smi::{CORRUPTED_INFOROM, GpuReport, Report},
};

use super::{Finding, advice};

/// One finding for each problem. A saved report has no plan, so each cause has its default action.
pub fn findings(report: &Report, file: Option<&str>) -> Vec<Finding> {
    let mut findings: Vec<_> = report.gpus.iter().flat_map(findings_of_gpu).collect();
    for (line, text, device) in &report.lost {
        if !text.contains("Insufficient Permissions") {
            let reason = "nvidia-smi does not find a GPU that is on the bus";
            findings.push(finding(*device, HealthCause::NotListed, reason, vec![(*line, printable(text, 400))]));
        }
    }
    for (line, device) in &report.corrupted_inforoms {
        let evidence = vec![(*line, "WARNING: infoROM is corrupted".into())];
        findings.push(finding(Some(*device), HealthCause::Inforom, CORRUPTED_INFOROM, evidence));
    }
    // An nvidia-bug-report has the same report more than once.
    findings.sort_by(|a, b| (a.device, &a.signature).cmp(&(b.device, &b.signature)));
    findings.dedup_by(|later, first| {
        let is_repeat = (later.device, &later.signature) == (first.device, &first.signature);
        if is_repeat {
            first.lines.append(&mut later.lines);
            first.count += 1;
        }
        is_repeat
    });
    findings.into_iter().map(|finding| Finding { file: file.map(Into::into), ..finding }).collect()
}

fn findings_of_gpu(gpu: &GpuReport) -> Vec<Finding> {
    let mut verdicts = gpu.verdicts();
    verdicts.extend(CardHealth::default().judge(
        gpu.address,
        gpu.reading(),
        None,
        &HealthChecks::default(),
        Duration::ZERO,
    ));
    let problems = verdicts.into_iter().filter_map(|verdict| Some((verdict.key.cause, verdict.problem?)));
    problems.map(|(cause, problem)| finding(Some(gpu.address), cause, &problem, gpu.evidence(cause))).collect()
}

fn finding(device: Option<PciAddress>, cause: HealthCause, reason: &str, evidence: Vec<(u64, String)>) -> Finding {
    let action = match (cause.default_action(), remedy(cause)) {
        (HealthAction::Watch, _) => Action::Watch,
        (HealthAction::Repair, Some(Remedy::Replace)) => Action::Replace,
        (HealthAction::Repair, Some(Remedy::Reboot)) => Action::Reboot,
        (HealthAction::Repair, Some(_)) => Action::Reset,
        _ => Action::Inspect,
    };
    let note = match cause {
        HealthCause::RemapPending => Some("Jobs are safe meanwhile, so the reset can wait until the card is idle."),
        HealthCause::Slowdown | HealthCause::FabricState => {
            Some("One report shows one moment; the agent waits for this to last.")
        }
        _ => None,
    };
    let (lines, words): (Vec<_>, Vec<_>) = evidence.into_iter().unzip();
    Finding {
        device,
        action,
        reason: reason.into(),
        signature: format!("nvidia-smi-{cause}"),
        message: words.join("; "),
        lines,
        count: 1,
        notes: note.into_iter().map(String::from).collect(),
        advice: advice::for_device(action, device),
        host: None,
        file: None,
        quoted_from: None,
        blames_host: false,
    }
}
