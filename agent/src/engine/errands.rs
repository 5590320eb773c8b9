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
    dpu,
    firmware::source::{Fetched, Wish},
    repair::{DriverCheck, Grant},
    threads,
    unknown::Baseline,
    vendor::tool::{path_argument, tool_for},
};

const LONGEST_FETCH_PAUSE: Duration = Duration::from_secs(30);
/// A retry that fails again within this time leaves the last complaint on show.
const QUIET_RETRY: Duration = Duration::from_secs(2);

#[derive(Clone, Debug, PartialEq)]
pub enum Errand {
    Fetch {
        wish: Wish,
        kinds: Vec<FirmwareType>,
        model: DeviceIds,
    },
    /// Log in with this secret, and see that the BMC can power-cycle this host.
    Greet(String),
    Baseline(Wish),
    Bfb(Wish),
    /// See that these BlueFields have an rshim device that an install can go through.
    FindRshims(Vec<PciAddress>),
    /// Set up the host's side of an installed BlueField's network.
    Upkeep {
        ports: Vec<PciAddress>,
        network: HostNetwork,
        installed: Installed,
    },
    CheckDriver(Box<DriverCheck>),
}

/// For `Greet`, the evidence is the ResetType that the BMC would be sent.
#[derive(Default)]
pub struct Stock {
    pub fetched: Option<Fetched>,
    /// Each file's version, where the file itself tells.
    pub versions: Vec<Option<String>>,
    pub baseline: Option<Arc<Baseline>>,
    pub evidence: String,
}

pub enum News {
    Progress(String),
    Done(Result<Stock, String>),
}

pub struct Run {
    errand: Errand,
    /// Set while a thread is at it. The flag ends that thread, and tells its reports from an earlier one's.
    running: Option<(Duration, Arc<AtomicBool>)>,
    state: Result<Stock, Cause>,
    backoff: Backoff,
}

impl Drop for Run {
    fn drop(&mut self) {
        self.running.iter().for_each(|(_, cancel)| cancel.store(true, Ordering::SeqCst));
    }
}

impl Run {
    /// The gate pins what a node has fetched, and that must not send the node to fetch it again.
    fn serves(&self, wanted: &Errand) -> bool {
        let (had, wish) = match (&self.errand, wanted) {
            (Errand::Fetch { wish: had, kinds: had_kinds, model: had_model }, Errand::Fetch { wish, kinds, model })
                if (had_kinds, had_model.vendor_id) == (kinds, model.vendor_id) =>
            {
                (had, wish)
            }
            (Errand::Bfb(had), Errand::Bfb(wish)) => (had, wish),
            _ => return self.errand == *wanted,
        };
        let Some(fetched) = self.state.as_ref().ok().and_then(|stock| stock.fetched.as_ref()) else {
            return self.errand == *wanted;
        };
        let mut pinned = had.source.clone();
        pinned.pin(fetched.image.as_deref());
        let is_had = |(name, checksum): &(String, Option<Sha256Digest>)| {
            fetched
                .files
                .iter()
                .any(|file| file.name == *name && checksum.as_ref().is_none_or(|sum| *sum == file.digest))
        };
        [&had.source, &pinned].contains(&&wish.source)
            && wish.files.iter().map(|(name, _)| name).eq(fetched.files.iter().map(|file| &file.name))
            && wish.files.iter().all(is_had)
    }

    fn start(&mut self, setup: &Setup) {
        let (errand, cancel, setup) = (self.errand.clone(), Arc::new(AtomicBool::new(false)), setup.clone());
        self.running = Some((setup.host.elapsed(), cancel.clone()));
        let work = move || {
            let tell = |news| (setup.reporter)(Report::Errand(cancel.clone(), news));
            tell(News::Done(errand.run(&setup, &|text| tell(News::Progress(text)), &cancel)));
        };
        if let Err(error) = threads::spawn("errand", work) {
            (self.running, self.state) =
                (None, Err(StateReason::Preparing.because(format!("cannot start a thread: {error}"))));
        }
    }
}

fn read_baseline(fetched: &Fetched) -> Result<Stock, String> {
    let file = fetched.files.first().ok_or("nothing was fetched")?;
    let baseline = Baseline::read(&file.path).map_err(|why| format!("{}: {why}", file.name))?;
    Ok(Stock { baseline: Some(baseline.into()), ..Stock::default() })
}

fn validate_bfb(fetched: Fetched) -> Result<Stock, String> {
    let file = fetched.files.first().ok_or("nothing was fetched")?;
    let bytes = File::open(&file.path).map(|opened| std::io::BufReader::with_capacity(1 << 16, opened));
    bytes
        .map_err(|error| error.to_string())
        .and_then(dpu::bfb::validate)
        .map_err(|why| format!("{} is not usable: {why}", file.name))?;
    Ok(Stock { fetched: Some(fetched), ..Stock::default() })
}

impl Errand {
    fn run(&self, setup: &Setup, progress: &dyn Fn(String), cancel: &AtomicBool) -> Result<Stock, String> {
        let (wish, kinds, model) = match self {
            Self::Greet(secret) => {
                return setup
                    .access
                    .bmc(&*setup.host, secret)?
                    .reset_type()
                    .map(|evidence| Stock { evidence, ..Stock::default() });
            }
            Self::Baseline(wish) => return read_baseline(&setup.store.fetch(wish, &drop, cancel)?),
            Self::Bfb(wish) => return validate_bfb(setup.store.fetch(wish, progress, cancel)?),
            Self::FindRshims(cards) => {
                return cards
                    .iter()
                    .try_for_each(|&card| dpu::find_rshim(&*setup.host, card).map(drop))
                    .map(|()| Stock::default());
            }
            Self::Upkeep { ports, network, installed } => {
                return dpu::network::set_up(&*setup.host, &Grant::standing(installed), ports, network)
                    .map(|_| Stock::default());
            }
            Self::CheckDriver(check) => {
                return check.run(&*setup.host, &setup.hooks).map(|evidence| Stock { evidence, ..Stock::default() });
            }
            Self::Fetch { wish, kinds, model } => (wish, kinds, model),
        };
        let (tool, fetched) = (tool_for(model)?, setup.store.fetch(wish, progress, cancel)?);
        let mut versions = Vec::new();
        for (file, &kind) in fetched.files.iter().zip(kinds) {
            // A tool that is missing is told of with the card's versions, and a BMC needs none.
            if setup.host.check_tool(tool.program(), None).is_ok() {
                setup.host.check_tool(tool.program(), Some(&file.path)).map_err(|error| error.to_string())?;
            }
            let version = tool.image_version(&*setup.host, kind, path_argument(&file.path)?);
            versions.push(version.map_err(|why| format!("{} is not usable: {why}", file.name))?);
        }
        Ok(Stock { fetched: Some(fetched), versions, ..Stock::default() })
    }

    fn waiting(&self) -> Cause {
        StateReason::Preparing.because(match self {
            Self::Greet(_) => "logging in to the BMC",
            Self::Fetch { .. } | Self::Baseline(_) => "fetching the firmware",
            Self::Bfb(_) => "fetching the BFB",
            Self::FindRshims(_) | Self::Upkeep { .. } | Self::CheckDriver(_) => "looking at the cards",
        })
    }
}

impl Engine {
    /// Starts those that are due, and ends those that are not wanted any more.
    pub(super) fn run_errands(&mut self, wanted: Vec<Errand>) {
        self.errands.retain(|run| wanted.iter().any(|errand| run.serves(errand)));
        for errand in wanted {
            if !self.errands.iter().any(|run| run.serves(&errand)) {
                self.errands.push(Run {
                    state: Err(errand.waiting()),
                    errand,
                    running: None,
                    backoff: Backoff::default(),
                });
                self.options_are_stale = true;
            }
        }
        let clock = self.setup.host.elapsed();
        let is_due = |run: &&mut Run| run.running.is_none() && run.state.is_err() && run.backoff.is_over(clock);
        self.errands.iter_mut().filter(is_due).for_each(|run| run.start(&self.setup));
    }

    pub(super) fn stock(&self, errand: &Errand) -> Result<&Stock, Cause> {
        let run = self.errands.iter().find(|run| run.serves(errand)).ok_or_else(|| errand.waiting())?;
        run.state.as_ref().map_err(Cause::clone)
    }

    pub(super) fn next_errand(&self) -> Option<Duration> {
        self.errands
            .iter()
            .filter(|run| run.running.is_none() && run.state.is_err())
            .filter_map(|run| run.backoff.until)
            .min()
    }

    pub(super) fn hear_errand(&mut self, flag: &Arc<AtomicBool>, news: News) {
        let clock = self.setup.host.elapsed();
        let is_its = |run: &&mut Run| run.running.as_ref().is_some_and(|(_, own)| Arc::ptr_eq(own, flag));
        let Some(run) = self.errands.iter_mut().find(is_its) else { return };
        let spent = run.running.as_ref().map_or(Duration::ZERO, |(since, _)| clock - *since);
        self.options_are_stale = true;
        match news {
            News::Progress(_) if run.backoff.until.is_some() && spent < QUIET_RETRY => {}
            News::Progress(text) => run.state = Err(StateReason::Preparing.because(text)),
            News::Done(result) => {
                if let (Errand::Baseline(wish), Ok(_)) = (&run.errand, &result) {
                    wish.files.iter().for_each(|(name, _)| tracing::info!("the baseline {name} is loaded"));
                }
                let (reason, longest) = match run.errand {
                    Errand::Greet(_) | Errand::Baseline(_) => (StateReason::Refused, Backoff::LOGIN),
                    // A large file that keeps failing its checksum must not keep the network busy.
                    Errand::Fetch { .. } | Errand::Bfb(_) => (StateReason::NoFirmware, LONGEST_FETCH_PAUSE),
                    Errand::FindRshims(_) | Errand::Upkeep { .. } | Errand::CheckDriver(_) => {
                        (StateReason::Refused, LONGEST_FETCH_PAUSE)
                    }
                };
                run.backoff.fail(clock + if spent > QUIET_RETRY { spent * 10 } else { Duration::ZERO }, longest);
                (run.running, run.state) = (None, result.map_err(|why| reason.because(why)));
            }
        }
    }

    /// After a reload, or a failed attempt, anything may have been mended or broken.
    pub(super) fn repeat_errands(&mut self, also_done: bool) {
        self.errands.retain(|run| run.running.is_some() || (run.state.is_ok() && !also_done));
        self.options_are_stale = true;
    }
}
