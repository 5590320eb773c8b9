//! defib's real reconciler and agents, on simulated hosts and an API server in memory, under a clock that skips ahead.
//!
//! One thread runs at a time, and one seed makes every choice, so a schedule that fails once fails the same way again.
//! `chaos` makes the schedule, `fleet` and `process` run the programs, and `rules` and `ending` judge what they do.

mod api;
mod chaos;
mod dpu_cluster;
mod dra;
mod ending;
mod fleet;
mod neighbours;
mod process;
mod rollouts;
mod rules;
mod world;

use std::{
    collections::BTreeMap,
    sync::{
        Arc, Mutex,
        atomic::{AtomicU64, Ordering},
    },
};

use nix::{
    sched::{CpuSet, sched_getaffinity, sched_setaffinity},
    unistd::Pid,
};

pub use self::{
    ending::settle,
    fleet::{CARDS, Fleet, ZONE},
    neighbours::Successor,
    world::{Sabotage, Settings, World},
};

/// With glibc's, a third of a schedule's time is allocation.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[derive(Debug, PartialEq)]
pub struct Outcome {
    pub seed: u64,
    pub violation: Option<String>,
    /// Of every write, with its time.
    pub fingerprint: u64,
    /// How often each kind of thing happened.
    pub tally: BTreeMap<String, u64>,
}

impl Outcome {
    pub fn error(&self) -> Option<String> {
        let (seed, violation) = (self.seed, self.violation.as_ref()?);
        Some(format!("seed {seed}: {violation}\nreplay it with: make simulate FIRST={seed} SCHEDULES=1"))
    }
}

/// Runs one script in a world of its own.
pub fn play(settings: Settings, script: impl AsyncFnOnce(&Arc<World>)) -> Outcome {
    fastrand::seed(settings.seed);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
    let world = tokio::task::LocalSet::new().block_on(&runtime, async {
        let world = World::new(settings);
        world.lend_clock(0, world::CLOCK_STEP_DELAY);
        tokio::select! {
            biased;
            () = world.violated() => {}
            () = script(&world) => {}
        }
        world
    });
    let outcome = world.outcome();
    drop(runtime);
    outcome
}

pub fn run(settings: Settings) -> Outcome {
    play(settings, chaos::schedule)
}

/// Runs the seeds on every core, until `take` returns false.
pub fn run_many(settings: Settings, count: u64, take: impl FnMut(Outcome) -> bool + Send) {
    let (next, take, own) = (AtomicU64::new(0), Mutex::new(take), Pid::from_raw(0));
    let allowed = sched_getaffinity(own).unwrap();
    let work = |core| {
        // A schedule's threads take turns, and waking one on another core costs far more than the turn.
        let mut only = CpuSet::new();
        only.set(core).and_then(|()| sched_setaffinity(own, &only)).unwrap();
        loop {
            let index = next.fetch_add(1, Ordering::SeqCst);
            if index >= count {
                return;
            }
            let outcome = run(Settings { seed: settings.seed + index, ..settings });
            if !take.lock().unwrap()(outcome) {
                next.store(count, Ordering::SeqCst);
            }
        }
    };
    std::thread::scope(|scope| {
        for core in (0..CpuSet::count()).filter(|&core| allowed.is_set(core) == Ok(true)) {
            scope.spawn(move || work(core));
        }
    });
}
