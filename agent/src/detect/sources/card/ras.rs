//! amdgpu's RAS files: each block's corrected (`ce`), uncorrected (`ue`) and deferred (`de`) errors, and the bad pages.

use defib_common::{PciAddress, resources::HealthCause};
use defib_signatures::health::{CardReading, Part};

use super::{counter, total};
use crate::{
    detect::sources::{Context, Sample, names_in},
    host::{Host, attribute},
    vendor,
};

pub fn read(host: &dyn Host, gpu: PciAddress, context: &Context, reading: &mut CardReading, sample: &mut Sample) {
    let folder = attribute(gpu, "ras");
    let files = names_in(host, &folder).into_iter().filter(|name| name.ends_with("_err_count"));
    let blocks: Vec<_> = files.filter_map(|name| host.read(&format!("{folder}/{name}")).ok()).collect();
    reading.memory_corrected = total(blocks.iter().map(|block| counter(block, "ce:")));
    reading.memory_uncorrected = total(blocks.iter().flat_map(|block| [counter(block, "ue:"), counter(block, "de:")]));

    // Each line ends in R for a page that is retired, P for one that is pending, or F for one that cannot be retired.
    let Ok(pages) = host.read(&format!("{folder}/gpu_vram_bad_pages")) else { return };
    let has_page = |flag: &str| pages.lines().any(|line| line.ends_with(flag));
    let is_pending = has_page(": P");
    let pending = is_pending.then(|| "a bad page of its memory waits for a reset".into());
    let failed = has_page(": F").then(|| "a bad page of its memory cannot be retired".into());
    let card = Part::Card(gpu);
    sample
        .verdicts
        .extend([card.verdict(HealthCause::RemapPending, pending), card.verdict(HealthCause::MemoryWorn, failed)]);
    if is_pending && is_host_idle(host, gpu, context) {
        sample.idle_cards.push(gpu);
    }
}

/// Whether no process computes on any of the vendor's GPUs. A reset takes down a whole hive.
fn is_host_idle(host: &dyn Host, gpu: PciAddress, context: &Context) -> bool {
    let Some(vendor) = context.card(gpu).and_then(|card| vendor::of(&card.info.function.ids)) else { return false };
    let same_vendor = context.cards.iter().filter(|card| card.info.function.ids.vendor_id == vendor.id());
    let gpus: Vec<_> = same_vendor.map(|card| card.info.address()).collect();
    vendor.hidden_holders(host, &gpus).is_ok_and(|holders| holders.certain.is_empty() && holders.possible.is_empty())
}
