//! The state of all NVIDIA GPUs, from nvidia-smi. Each run ends before the next begins, and none outlasts the sample, so
//! no GPU is held in between.

use std::{
    collections::{BTreeMap, BTreeSet},
    io,
    sync::atomic::{AtomicBool, Ordering},
};

use defib_common::{PciAddress, resources::HealthCause, text::listed};
use defib_signatures::{
    health::{CardReading, Part},
    nvidia_smi::{self, CORRUPTED_INFOROM, GpuReport, Report},
};

use super::{Card, Context, HealthSource, Sample};
use crate::{
    host::{Exit, Host},
    pci::Function,
    state::Board,
    vendor::{
        GpuState,
        nvidia::{self, smi},
    },
};

/// nvidia-smi's exit code when it finds no such GPU.
const NOT_FOUND: i32 = 6;

#[derive(Default)]
pub struct NvidiaSmi {
    /// Whether each GPU's infoROM is corrupted. The check reads the GPU's flash, so it is made only once.
    inforoms: BTreeMap<PciAddress, bool>,
}

/// Runs nvidia-smi with these arguments.
type Run<'a> = &'a dyn Fn(&[&str]) -> io::Result<Exit>;

impl HealthSource for NvidiaSmi {
    fn sample(&mut self, host: &dyn Host, context: &Context, cancel: &AtomicBool) -> Sample {
        let has_driver = |card: &&Card| card.info.present && nvidia::has_nvidia_driver(&card.info.function);
        let gpus: Vec<_> = context.cards.iter().filter(has_driver).collect();
        // nvidia-smi would wake every GPU.
        if !gpus.iter().all(|gpu| Function::is_awake(host, gpu.info.address())) {
            return Sample::unwatched("NVIDIA's GPUs are not read while one of them sleeps".into());
        }
        let run = |arguments: &[&str]| match gpus[..] {
            _ if cancel.load(Ordering::SeqCst) => Err(io::ErrorKind::Interrupted.into()),
            // The proof of one card must not open the others, of which one may be under repair.
            [only] if !arguments.contains(&"-i") => {
                smi::run(host, &[arguments, &["-i", &only.info.address().to_string()]].concat(), 1)
            }
            _ => smi::run(host, arguments, gpus.len()),
        };
        let (mut sample, hang) = match self.read(host, context, &gpus, &run) {
            Ok(sample) => (sample, None),
            Err(error) if error.kind() == io::ErrorKind::TimedOut => (Sample::default(), Some("nvidia-smi hangs")),
            Err(error) => return Sample::unwatched(format!("the state of NVIDIA's GPUs is not read: {error}")),
        };
        let verdict =
            |gpu: &&Card| Part::Card(gpu.info.address()).verdict(HealthCause::ToolHangs, hang.map(String::from));
        sample.verdicts.extend(gpus.iter().map(verdict));
        sample
    }
}

impl NvidiaSmi {
    fn read(&mut self, host: &dyn Host, context: &Context, gpus: &[&Card], run: Run<'_>) -> io::Result<Sample> {
        let mut sample = Sample::default();
        let all = run(&["-q"])?;
        let mut reports = Report::of(&all.output).gpus;
        // One GPU that has no handle keeps nvidia-smi from reporting the others, so each missing GPU is asked alone.
        let mut refusals = Vec::new();
        for gpu in gpus {
            let address = gpu.info.address();
            if reports.iter().all(|report| report.address != address) {
                let exit = run(&["-q", "-i", &address.to_string()])?;
                match Report::of(&exit.output).gpus.into_iter().find(|report| report.address == address) {
                    Some(report) => reports.push(report),
                    None => refusals.push((gpu, exit)),
                }
            }
        }
        let mut unread = Vec::new();
        for (gpu, exit) in refusals {
            let address = gpu.info.address();
            if is_lost(host, gpu, &exit, !reports.is_empty()) {
                let problem = format!("it is on the bus, and nvidia-smi does not find it: it {exit}");
                sample.verdicts.push(Part::Card(address).verdict(HealthCause::NotListed, Some(problem)));
            } else {
                unread.push(address);
                sample.unwatched = Some(format!("nvidia-smi says nothing of {}: it {exit}", listed(&unread)));
            }
        }

        let is_host_idle = reports.iter().all(GpuReport::is_idle);
        reports.retain(|report| gpus.iter().any(|gpu| gpu.info.address() == report.address));
        let has_links = reports.iter().any(GpuReport::has_settled_links);
        let link_states = if has_links { run(&["nvlink", "--status"])?.output } else { String::new() };
        let link_states = nvidia_smi::links_up(&link_states);
        let link_errors = if link_states.values().all(BTreeMap::is_empty) {
            String::new()
        } else {
            run(&["nvlink", "--errorcounters"])?.output
        };
        let link_errors = nvidia_smi::link_errors(&link_errors);

        for report in &reports {
            let address = report.address;
            let card = Part::Card(address);
            let uuid = report.uuid();
            let errors = uuid.as_deref().and_then(|uuid| link_errors.get(uuid));
            let mut reading = CardReading {
                fabric_retries: errors.map(|errors| errors.retries),
                fabric_crc_errors: errors.map(|errors| errors.crc_errors),
                ..report.reading()
            };
            if let Some(links) = uuid.as_deref().and_then(|uuid| link_states.get(uuid))
                && report.has_settled_links()
            {
                reading.fabric_links = Some(links.values().filter(|is_up| **is_up).count());
                sample
                    .verdicts
                    .push(card.verdict(HealthCause::FabricLink, lost_links(links, context.gpu_states.get(&address))));
            }
            let inforom = self.is_inforom_corrupted(address, run)?.then(|| CORRUPTED_INFOROM.into());
            sample.verdicts.extend(report.verdicts());
            sample
                .verdicts
                .extend([card.verdict(HealthCause::Inforom, inforom), card.verdict(HealthCause::NotListed, None)]);
            sample.readings.push((address, reading));
            let board = Board { uuid, serial: report.board_serial(), vbios: report.vbios(), driver_version: None };
            sample.boards.push((address, board));
            if is_host_idle || (report.is_idle() && context.card(address).is_some_and(|card| card.is_drained_alone)) {
                sample.idle_cards.push(address);
            }
        }
        Ok(sample)
    }

    /// Only nvidia-smi's summary checks the infoROM.
    fn is_inforom_corrupted(&mut self, gpu: PciAddress, run: Run<'_>) -> io::Result<bool> {
        if let Some(is_corrupted) = self.inforoms.get(&gpu) {
            return Ok(*is_corrupted);
        }
        let is_corrupted = run(&["-i", &gpu.to_string()])?.output.contains("infoROM is corrupted");
        self.inforoms.insert(gpu, is_corrupted);
        Ok(is_corrupted)
    }
}

/// Whether nvidia-smi's refusal to report a GPU is the GPU's fault. `finds_others` says whether it reports any other.
fn is_lost(host: &dyn Host, gpu: &Card, exit: &Exit, finds_others: bool) -> bool {
    let has_no_handle = !Report::of(&exit.output).lost.is_empty() && !exit.output.contains("Insufficient Permissions");
    // A tool that has never found any GPU may only lack their device nodes.
    let is_left_out = exit.code == Some(NOT_FOUND) && (finds_others || gpu.was_listed);
    (has_no_handle || is_left_out) && !gpu.has_host_failure && !nvidia::is_withheld(host, gpu.info.address())
}

/// Names the links that are down, and were up when the GPU was last healthy.
fn lost_links(links: &BTreeMap<u8, bool>, before: Option<&GpuState>) -> Option<String> {
    let Some(GpuState::Nvidia(before)) = before else { return None };
    let down: BTreeSet<_> =
        before.nvlinks.iter().filter(|link| links.is_empty() || links.get(link) == Some(&false)).collect();
    (!down.is_empty()).then(|| format!("NVLinks that were up are down: {}", listed(down)))
}
