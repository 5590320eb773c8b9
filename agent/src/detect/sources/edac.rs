//! The errors of the host's DIMMs, as the kernel's EDAC driver counts them since the boot.

use std::{collections::BTreeMap, sync::atomic::AtomicBool};

use defib_common::resources::HealthCause;
use defib_signatures::health::{HourlyCounter, Part};

use super::{Context, HealthSource, Sample, names_in, read_number};
use crate::host::Host;

const CONTROLLERS: &str = "/sys/devices/system/edac/mc";

#[derive(Default)]
pub struct Edac {
    /// The corrected errors of each memory controller.
    corrected: BTreeMap<String, HourlyCounter>,
}

impl HealthSource for Edac {
    fn sample(&mut self, host: &dyn Host, context: &Context, _: &AtomicBool) -> Sample {
        let mut sample = Sample::default();
        for name in names_in(host, CONTROLLERS) {
            let folder = format!("{CONTROLLERS}/{name}");
            let Some(uncorrected) = read_number(host, &format!("{folder}/ue_count")) else { continue };
            let part = Part::host(&format!("memory {name}"));
            let failed = (uncorrected > 0).then(|| {
                format!("{} has had an uncorrected error; replace it", worst_dimm(host, &name, "dimm_ue_count"))
            });
            sample.verdicts.push(part.verdict(HealthCause::HostMemory, failed));

            let corrected = self.corrected.entry(name.clone()).or_default();
            corrected.follow(read_number(host, &format!("{folder}/ce_count")), host.elapsed());
            let excess = corrected
                .describe_excess(context.host_policy.health.corrected_errors_per_hour, "corrected errors")
                .map(|excess| {
                    format!("{} has had {excess}; plan to replace it", worst_dimm(host, &name, "dimm_ce_count"))
                });
            sample.verdicts.push(part.verdict(HealthCause::HostErrors, excess));
        }
        if sample.is_empty() {
            return Sample::unwatched("the errors of DIMMs are not counted: no EDAC driver is loaded".into());
        }
        sample
    }
}

/// Names the controller's DIMM with the highest count in `file`. Not every error can be traced to one.
fn worst_dimm(host: &dyn Host, controller: &str, file: &str) -> String {
    let folder = format!("{CONTROLLERS}/{controller}");
    let counts = names_in(host, &folder)
        .into_iter()
        .filter_map(|dimm| Some((read_number(host, &format!("{folder}/{dimm}/{file}"))?, dimm)));
    let worst = counts.filter(|(count, _)| *count > 0).max();
    match worst.and_then(|(_, dimm)| host.read(&format!("{folder}/{dimm}/dimm_label")).ok()) {
        Some(label) => format!("DIMM {label}"),
        None => format!("a DIMM of memory controller {controller}"),
    }
}
