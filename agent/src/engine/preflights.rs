//! Gets ready, on other threads and before any drain, what an attempt will need: its files, and a BMC that lets it in.
//! A plan's baseline of kernel messages comes the same way.

use std::{
    fs::File,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use defib_common::{PciAddress, Sha256Digest, resources::*};

use super::{Engine, Report, Setup, worker::Backoff};
use crate::{
    attempt::DriverCheck,
    dpu,
    firmware::source::{FetchRequest, Fetched},
    grant::Grant,
    threads,
    unknown::Baseline,
    vendor::tool::{path_argument, tool_for},
};

const LONGEST_FETCH_PAUSE: Duration = Duration::from_secs(30);
/// A retry that fails again within this time leaves the last complaint on show.
const QUIET_RETRY: Duration = Duration::from_secs(2);

#[derive(Clone, Debug, PartialEq)]
pub enum Preflight {
    Fetch {
        request: FetchRequest,
        kinds: Vec<FirmwareType>,
        model: DeviceIds,
    },
    /// Log in with this secret, and see that the BMC can power-cycle this host.
    BmcLogin(String),
    Baseline(FetchRequest),
    Bfb(FetchRequest),
    /// See that these BlueFields have an rshim device that an install can go through.
    FindRshims(Vec<PciAddress>),
    /// Set up the host's side of an installed BlueField's network.
    RestoreHostNetwork {
        ports: Vec<PciAddress>,
        network: HostNetwork,
        installed: Installed,
    },
    CheckDriver(Box<DriverCheck>),
}

/// For `BmcLogin`, the evidence is the ResetType that the BMC would be sent.
#[derive(Default)]
pub struct Output {
    pub fetched: Option<Fetched>,
    /// Each file's version, where the file itself tells.
    pub versions: Vec<Option<String>>,
    pub baseline: Option<Arc<Baseline>>,
    pub evidence: String,
}

pub enum News {
    Progress(String),
    Done(Result<Output, String>),
}

pub struct Run {
    preflight: Preflight,
    /// Set while a thread is at it. The flag ends that thread, and tells its reports from an earlier one's.
    running: Option<(Duration, Arc<AtomicBool>)>,
    state: Result<Output, Cause>,
    backoff: Backoff,
}

impl Drop for Run {
    fn drop(&mut self) {
        self.running.iter().for_each(|(_, cancel)| cancel.store(true, Ordering::SeqCst));
    }
}

impl Run {
    /// The gate pins what a node has fetched, and that must not send the node to fetch it again.
    fn serves(&self, wanted: &Preflight) -> bool {
        let (had, request) = match (&self.preflight, wanted) {
            (
                Preflight::Fetch { request: had, kinds: had_kinds, model: had_model },
                Preflight::Fetch { request, kinds, model },
            ) if (had_kinds, had_model.vendor_id) == (kinds, model.vendor_id) => (had, request),
            (Preflight::Bfb(had), Preflight::Bfb(request)) => (had, request),
            _ => return self.preflight == *wanted,
        };
        let Some(fetched) = self.state.as_ref().ok().and_then(|output| output.fetched.as_ref()) else {
            return self.preflight == *wanted;
        };
        let mut pinned = had.source.clone();
        pinned.pin(fetched.image.as_deref());
        let is_had = |(name, checksum): &(String, Option<Sha256Digest>)| {
            fetched
                .files
                .iter()
                .any(|file| file.name == *name && checksum.as_ref().is_none_or(|sum| *sum == file.digest))
        };
        [&had.source, &pinned].contains(&&request.source)
            && request.files.iter().map(|(name, _)| name).eq(fetched.files.iter().map(|file| &file.name))
            && request.files.iter().all(is_had)
    }

    fn start(&mut self, setup: &Setup) {
        let (preflight, cancel, setup) = (self.preflight.clone(), Arc::new(AtomicBool::new(false)), setup.clone());
        self.running = Some((setup.host.elapsed(), cancel.clone()));
        let work = move || {
            let send = |news| (setup.reporter)(Report::Preflight(cancel.clone(), news));
            send(News::Done(preflight.run(&setup, &|text| send(News::Progress(text)), &cancel)));
        };
        if let Err(error) = threads::spawn("errand", work) {
            (self.running, self.state) =
                (None, Err(StateReason::Preparing.because(format!("cannot start a thread: {error}"))));
        }
    }
}

fn read_baseline(fetched: &Fetched) -> Result<Output, String> {
    let file = fetched.files.first().ok_or("nothing was fetched")?;
    let baseline = Baseline::read(&file.path).map_err(|why| format!("{}: {why}", file.name))?;
    Ok(Output { baseline: Some(baseline.into()), ..Output::default() })
}

fn validate_bfb(fetched: Fetched) -> Result<Output, String> {
    let file = fetched.files.first().ok_or("nothing was fetched")?;
    let bytes = File::open(&file.path).map(|opened| std::io::BufReader::with_capacity(1 << 16, opened));
    bytes
        .map_err(|error| error.to_string())
        .and_then(dpu::bfb::validate)
        .map_err(|why| format!("{} is not usable: {why}", file.name))?;
    Ok(Output { fetched: Some(fetched), ..Output::default() })
}

impl Preflight {
    fn run(&self, setup: &Setup, progress: &dyn Fn(String), cancel: &AtomicBool) -> Result<Output, String> {
        let (request, kinds, model) = match self {
            Self::BmcLogin(secret) => {
                return setup
                    .access
                    .bmc(&*setup.host, secret)?
                    .reset_type()
                    .map(|evidence| Output { evidence, ..Output::default() });
            }
            Self::Baseline(request) => return read_baseline(&setup.store.fetch(request, &drop, cancel)?),
            Self::Bfb(request) => return validate_bfb(setup.store.fetch(request, progress, cancel)?),
            Self::FindRshims(cards) => {
                return cards
                    .iter()
                    .try_for_each(|&card| dpu::find_rshim(&*setup.host, card).map(drop))
                    .map(|()| Output::default());
            }
            Self::RestoreHostNetwork { ports, network, installed } => {
                return dpu::network::set_up(&*setup.host, &Grant::for_installed(installed), ports, network)
                    .map(|_| Output::default());
            }
            Self::CheckDriver(check) => {
                return check.run(&*setup.host, &setup.hooks).map(|evidence| Output { evidence, ..Output::default() });
            }
            Self::Fetch { request, kinds, model } => (request, kinds, model),
        };
        let (tool, fetched) = (tool_for(model)?, setup.store.fetch(request, progress, cancel)?);
        let mut versions = Vec::new();
        for (file, &kind) in fetched.files.iter().zip(kinds) {
            // A tool that is missing is told of with the card's versions, and a BMC needs none.
            if setup.host.check_tool(tool.program(), None).is_ok() {
                setup.host.check_tool(tool.program(), Some(&file.path)).map_err(|error| error.to_string())?;
            }
            let version = tool.image_version(&*setup.host, kind, path_argument(&file.path)?);
            versions.push(version.map_err(|why| format!("{} is not usable: {why}", file.name))?);
        }
        Ok(Output { fetched: Some(fetched), versions, ..Output::default() })
    }

    fn waiting(&self) -> Cause {
        StateReason::Preparing.because(match self {
            Self::BmcLogin(_) => "logging in to the BMC",
            Self::Fetch { .. } | Self::Baseline(_) => "fetching the firmware",
            Self::Bfb(_) => "fetching the BFB",
            Self::FindRshims(_) | Self::RestoreHostNetwork { .. } | Self::CheckDriver(_) => "looking at the cards",
        })
    }
}

impl Engine {
    /// Starts those that are due, and ends those that are not wanted any more.
    pub(super) fn run_preflights(&mut self, wanted: Vec<Preflight>) {
        self.preflights.retain(|run| wanted.iter().any(|preflight| run.serves(preflight)));
        for preflight in wanted {
            if !self.preflights.iter().any(|run| run.serves(&preflight)) {
                self.preflights.push(Run {
                    state: Err(preflight.waiting()),
                    preflight,
                    running: None,
                    backoff: Backoff::default(),
                });
                self.options_are_stale = true;
            }
        }
        let clock = self.setup.host.elapsed();
        let is_due = |run: &&mut Run| run.running.is_none() && run.state.is_err() && run.backoff.is_over(clock);
        self.preflights.iter_mut().filter(is_due).for_each(|run| run.start(&self.setup));
    }

    pub(super) fn preflight_output(&self, preflight: &Preflight) -> Result<&Output, Cause> {
        let run = self.preflights.iter().find(|run| run.serves(preflight)).ok_or_else(|| preflight.waiting())?;
        run.state.as_ref().map_err(Cause::clone)
    }

    pub(super) fn next_preflight(&self) -> Option<Duration> {
        self.preflights
            .iter()
            .filter(|run| run.running.is_none() && run.state.is_err())
            .filter_map(|run| run.backoff.until)
            .min()
    }

    pub(super) fn on_preflight_news(&mut self, flag: &Arc<AtomicBool>, news: News) {
        let clock = self.setup.host.elapsed();
        let is_its = |run: &&mut Run| run.running.as_ref().is_some_and(|(_, own)| Arc::ptr_eq(own, flag));
        let Some(run) = self.preflights.iter_mut().find(is_its) else { return };
        let spent = run.running.as_ref().map_or(Duration::ZERO, |(since, _)| clock - *since);
        self.options_are_stale = true;
        match news {
            News::Progress(_) if run.backoff.until.is_some() && spent < QUIET_RETRY => {}
            News::Progress(text) => run.state = Err(StateReason::Preparing.because(text)),
            News::Done(result) => {
                if let (Preflight::Baseline(request), Ok(_)) = (&run.preflight, &result) {
                    request.files.iter().for_each(|(name, _)| tracing::info!("the baseline {name} is loaded"));
                }
                let (reason, longest) = match run.preflight {
                    Preflight::BmcLogin(_) | Preflight::Baseline(_) => (StateReason::Refused, Backoff::LOGIN),
                    // A large file that keeps failing its checksum must not keep the network busy.
                    Preflight::Fetch { .. } | Preflight::Bfb(_) => (StateReason::NoFirmware, LONGEST_FETCH_PAUSE),
                    Preflight::FindRshims(_) | Preflight::RestoreHostNetwork { .. } | Preflight::CheckDriver(_) => {
                        (StateReason::Refused, LONGEST_FETCH_PAUSE)
                    }
                };
                run.backoff.fail(clock + if spent > QUIET_RETRY { spent * 10 } else { Duration::ZERO }, longest);
                (run.running, run.state) = (None, result.map_err(|why| reason.because(why)));
            }
        }
    }

    /// After a reload, or a failed attempt, anything may have been mended or broken.
    pub(super) fn repeat_preflights(&mut self, also_done: bool) {
        self.preflights.retain(|run| run.running.is_some() || (run.state.is_ok() && !also_done));
        self.options_are_stale = true;
    }
}
