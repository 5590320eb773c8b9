//! All that is true in one schedule, whatever the programs believe.

use std::{
    collections::BTreeMap,
    hash::{DefaultHasher, Hash, Hasher},
    path::PathBuf,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use jiff::{SignedDuration, Timestamp};
use tokio::{sync::Notify, time::Instant};

use crate::{
    Outcome,
    api::{Store, Weather},
    fleet::Host,
    rules::Record,
};

const DAWN: Timestamp = Timestamp::constant(1_900_000_000, 0);
/// How long a program takes at least to believe a step of the API server's clock.
pub(crate) const CLOCK_STEP_DELAY: Duration = Duration::from_secs(60);

/// Takes away something that safety rests on, to show that the checks can fail.
#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum Sabotage {
    /// The API server ignores the version that an agent's write carries.
    ClaimVersion,
    /// The API server keeps the ledger empty, whatever is written to it.
    Ledger,
}

#[derive(Clone, Copy, Default)]
pub struct Settings {
    pub seed: u64,
    pub sabotage: Option<Sabotage>,
    /// Whether each step of trouble is followed by more on the same node, within moments.
    pub is_dense: bool,
    pub is_verbose: bool,
}

pub struct World {
    pub settings: Settings,
    pub(crate) written: Notify,
    started: Instant,
    clock_steps: Arc<Mutex<Vec<ClockStep>>>,
    broken: Notify,
    folder: tempfile::TempDir,
    state: Mutex<State>,
}

/// A jump of the API server's clock, and when it came.
type ClockStep = (SignedDuration, Duration);

#[derive(Default)]
pub(crate) struct State {
    pub store: Store,
    pub hosts: BTreeMap<String, Host>,
    /// By the name of the program that suffers it.
    weather: BTreeMap<String, Weather>,
    pub record: Record,
    /// The version in which DeviceTaintRules are served. Without one, the cluster has no DRA.
    pub taint_rule_version: Option<&'static str>,
    pub tally: BTreeMap<String, u64>,
    violation: Option<String>,
    fingerprint: DefaultHasher,
}

impl State {
    pub fn change_weather(&mut self, change: impl FnOnce(&mut BTreeMap<String, Weather>)) {
        change(&mut self.weather);
        self.store.wake_watches();
    }

    pub fn weather_of(&self, program: &str) -> Weather {
        self.weather.get(program).copied().unwrap_or_default()
    }

    pub fn count(&mut self, what: impl Into<String>) {
        *self.tally.entry(what.into()).or_default() += 1;
    }
}

impl World {
    pub(crate) fn new(settings: Settings) -> Arc<Self> {
        // Journals are synced, which takes no time in memory.
        let folder = tempfile::tempdir_in("/dev/shm").or_else(|_| tempfile::tempdir()).unwrap();
        let (written, clock_steps, broken, state) = Default::default();
        Arc::new(Self { settings, written, started: Instant::now(), clock_steps, broken, folder, state })
    }

    pub(crate) fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn elapsed(&self) -> Duration {
        self.started.elapsed()
    }

    /// By the API server's clock.
    pub(crate) fn now(&self) -> Timestamp {
        time_of_day(self.elapsed(), &self.clock_steps, Duration::ZERO)
    }

    /// Gives the calling thread a clock that is so many seconds fast, and follows the API server's steps after `lag`.
    pub(crate) fn lend_clock(&self, skew: i64, lag: Duration) {
        let (started, steps, skew) = (self.started, self.clock_steps.clone(), SignedDuration::from_secs(skew));
        defib_common::clock::replace(move || time_of_day(started.elapsed(), &steps, lag) + skew);
    }

    pub(crate) fn step_clock(&self, step: SignedDuration) {
        self.clock_steps.lock().unwrap().push((step, self.elapsed()));
    }

    /// The sum of the clock's steps back, by which any deadline may have been put off.
    pub(crate) fn time_repeated(&self) -> Duration {
        let steps = self.clock_steps.lock().unwrap();
        steps.iter().filter(|(step, _)| step.is_negative()).map(|(step, _)| step.unsigned_abs()).sum()
    }

    /// `detail` is made only if it is to be shown.
    pub(crate) fn tell(&self, state: &mut State, step: &str, detail: impl FnOnce() -> String) {
        (self.elapsed(), step).hash(&mut state.fingerprint);
        if self.settings.is_verbose {
            println!("{:9.3} {step} {}", self.elapsed().as_secs_f64(), detail());
        }
    }

    pub(crate) fn violate(&self, state: &mut State, what: String) {
        state.violation.get_or_insert(format!("at {:.3} s, {what}", self.elapsed().as_secs_f64()));
        self.broken.notify_one();
    }

    pub(crate) async fn violated(&self) {
        self.broken.notified().await;
    }

    pub(crate) fn outcome(&self) -> Outcome {
        let state = self.state();
        let (violation, tally) = (state.violation.clone(), state.tally.clone());
        Outcome { seed: self.settings.seed, violation, fingerprint: state.fingerprint.finish(), tally }
    }
}

fn time_of_day(elapsed: Duration, steps: &Mutex<Vec<ClockStep>>, lag: Duration) -> Timestamp {
    let steps = steps.lock().unwrap();
    steps.iter().filter(|(_, time)| *time + lag <= elapsed).fold(DAWN + elapsed, |now, (step, _)| now + *step)
}

/// Up to `most`, and as likely to be within any one power of ten as within another.
pub(crate) fn some_time(most: Duration) -> Duration {
    let powers = (most.as_millis().max(1) as u64).ilog2() + 1;
    Duration::from_millis(fastrand::u64(1..=1 << fastrand::u32(0..=powers))).min(most)
}

pub(crate) fn one_in(odds: u32) -> bool {
    odds > 0 && fastrand::u32(..odds) == 0
}

pub(crate) fn pick<T: Clone>(choices: &[T]) -> T {
    choices[fastrand::usize(..choices.len())].clone()
}
