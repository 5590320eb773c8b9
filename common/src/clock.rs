//! The time of day by which holds, approvals, grants and deadlines are judged.
//!
//! In a cluster this is the API server's time, so that agents, reconcilers and commands agree whatever their own
//! clocks say.
//!
//! A step (a sudden jump) of either clock counts only once it has lasted a minute, so that a brief one ends no hold
//! and no soak.

use std::{
    cell::RefCell,
    sync::{Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant},
};

use jiff::{SignedDuration, Timestamp};

/// How far apart two times may be and still agree. An API server gives its time in whole seconds, and its answer
/// takes a moment to arrive.
const TOLERANCE: SignedDuration = SignedDuration::from_secs(3);
/// How long a step must last before it is believed.
const STEP_DELAY: Duration = Duration::from_secs(60);

type Replacement = Box<dyn Fn() -> Timestamp>;

thread_local! {
    static REPLACEMENT: RefCell<Option<Replacement>> = const { RefCell::new(None) };
}

static CLOCK: Mutex<Clock> = Mutex::new(Clock { system: None, server: None });

pub fn now() -> Timestamp {
    REPLACEMENT.with_borrow(|replacement| match replacement {
        Some(replacement) => replacement(),
        None => clock().read(Timestamp::now(), Instant::now()),
    })
}

/// Whether the system's clock has stepped, and it is too soon to say which time is right. Always false once
/// an API server has given its time.
pub fn has_unconfirmed_step() -> bool {
    let clock = clock();
    clock.server.is_none() && clock.system.as_ref().is_some_and(|system| system.stepped_at.is_some())
}

/// Takes in the `Date` header of an API server's answer.
pub fn observe_server(date: Timestamp) {
    clock().observe_server(date, Instant::now());
}

/// Replaces the clock for the calling thread alone, so that a simulation can replay a schedule.
pub fn replace(clock: impl Fn() -> Timestamp + 'static) {
    REPLACEMENT.set(Some(Box::new(clock)));
}

fn clock() -> MutexGuard<'static, Clock> {
    CLOCK.lock().unwrap_or_else(PoisonError::into_inner)
}

#[derive(Default)]
struct Clock {
    system: Option<StepFilter>,
    server: Option<StepFilter>,
}

impl Clock {
    fn read(&mut self, system_time: Timestamp, instant: Instant) -> Timestamp {
        let system = self.system.get_or_insert(StepFilter::new(system_time, instant));
        system.observe(system_time, instant);
        let believed = self.server.as_ref().unwrap_or(system).time_at(instant);
        // Prefer the system's clock when it is nearly right: it is finer, and the host's other logs go by it.
        if agree(system_time, believed) { system_time } else { believed }
    }

    fn observe_server(&mut self, date: Timestamp, instant: Instant) {
        self.server.get_or_insert(StepFilter::new(date, instant)).observe(date, instant);
    }
}

/// Follows a wall clock by counting on from one of its readings with the monotonic clock.
struct StepFilter {
    reading: Timestamp,
    read_at: Instant,
    /// When the wall clock began to disagree with the count, if it still does.
    stepped_at: Option<Instant>,
}

impl StepFilter {
    fn new(reading: Timestamp, read_at: Instant) -> Self {
        Self { reading, read_at, stepped_at: None }
    }

    fn time_at(&self, instant: Instant) -> Timestamp {
        self.reading.checked_add(instant.saturating_duration_since(self.read_at)).unwrap_or(Timestamp::MAX)
    }

    fn observe(&mut self, reading: Timestamp, instant: Instant) {
        if agree(reading, self.time_at(instant)) {
            self.stepped_at = None;
            return;
        }
        let stepped_at = *self.stepped_at.get_or_insert(instant);
        if instant.saturating_duration_since(stepped_at) >= STEP_DELAY {
            *self = Self::new(reading, instant);
        }
    }
}

fn agree(first: Timestamp, second: Timestamp) -> bool {
    first.duration_since(second).abs() <= TOLERANCE
}

#[cfg(test)]
mod tests {
    use super::*;

    const TWO_YEARS: i64 = 2 * 365 * 86_400;

    fn time(seconds: i64) -> Timestamp {
        Timestamp::from_second(1_800_000_000 + seconds).unwrap()
    }

    #[test]
    fn a_step_counts_only_once_it_has_lasted_a_minute() {
        for step in [TWO_YEARS, -600] {
            let mut clock = Clock::default();
            let start = Instant::now();
            let mut read = |at: i64, error: i64| clock.read(time(at + error), start + Duration::from_secs(at as u64));
            assert_eq!([read(0, 0), read(10, step), read(12, step), read(13, 0)], [0, 10, 12, 13].map(time));
            assert_eq!([read(80, step), read(139, step)], [80, 139].map(time));
            assert_eq!([read(140, step), read(141, step)], [140 + step, 141 + step].map(time));
        }
    }

    #[test]
    fn the_api_servers_time_outranks_the_systems_from_its_first_answer() {
        let mut clock = Clock::default();
        let start = Instant::now();
        let at = |seconds| start + Duration::from_secs(seconds);
        assert_eq!(clock.read(time(600), at(0)), time(600));
        clock.observe_server(time(1), at(1));
        assert_eq!(clock.read(time(602), at(2)), time(2));
        clock.observe_server(time(TWO_YEARS), at(3));
        clock.observe_server(time(4), at(4));
        assert_eq!(clock.read(time(1600), at(1000)), time(1000));
        assert_eq!(
            clock.read(time(1002), at(1001)),
            time(1002),
            "a system clock that is nearly right is used as it is"
        );
    }
}
