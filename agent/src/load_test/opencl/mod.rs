//! defib's own test of a card, as the child process that loads the vendor's OpenCL runtime.
//!
//! `locate` finds the card, `card` has every call into the runtime, and `memory` and `products` are the two loads.

mod card;
mod locate;
mod memory;
mod products;
mod root;

use std::{
    io::Write,
    path::PathBuf,
    time::{Duration, Instant},
};

use defib_common::{PciAddress, resources::TestFigures};
use opencl3::error_codes::ClError;

use self::{
    card::Card,
    memory::Memory,
    products::{Numbers, Product},
};
use super::{Verdict, own::Message};

#[derive(clap::Args)]
pub struct Options {
    /// The card's PCI address
    device: PciAddress,
    /// How long to load it
    seconds: u32,
    /// The root folder whose OpenCL runtime is to be used
    #[arg(long)]
    root: Option<PathBuf>,
}

/// Why the test ends without a pass.
enum Failure {
    WrongAnswer(String),
    /// The runtime has refused a call, or a launch has failed. If the card is the cause, its driver says so in the kernel's log.
    Runtime(String),
}

impl From<ClError> for Failure {
    fn from(error: ClError) -> Self {
        Self::Runtime(format!("OpenCL gave {error}"))
    }
}

/// Prints the test's progress, and at last its verdict.
pub fn run(options: &Options) {
    // As a holder of the card, this process would otherwise be shown as `exe`.
    let _ = nix::sys::prctl::set_name(c"defib-load-test");
    let verdict = match test(options) {
        Ok((message, figures)) => Verdict::Passed(message, Some(figures)),
        Err(Failure::WrongAnswer(why)) => Verdict::Failed(why),
        Err(Failure::Runtime(why)) => Verdict::CouldNotTest(why),
    };
    print(&Message::Done(verdict));
}

fn print(message: &Message) {
    // The parent has gone, and nobody else would stop the load when work arrives.
    if std::io::stdout().write_all(message.to_line().as_bytes()).is_err() {
        std::process::exit(1);
    }
}

/// Tells the parent how far the load has come, which also shows that the card still answers.
struct Progress {
    started: Instant,
    length: Duration,
    last_printed: Option<Instant>,
}

impl Progress {
    const INTERVAL: Duration = Duration::from_millis(250);

    fn note_step(&mut self) {
        if self.last_printed.is_none_or(|time| time.elapsed() >= Self::INTERVAL) {
            self.last_printed = Some(Instant::now());
            print(&Message::Progress((self.started.elapsed().div_duration_f64(self.length) * 100.0).min(99.0) as u8));
        }
    }
}

/// The highest rate that any step has reached, in millions a second. Whatever disturbs a step can only slow it down.
#[derive(Clone, Copy, Default)]
struct BestRate(u32);

impl BestRate {
    /// Runs a step that does `amount` of bytes or operations.
    fn time(&mut self, amount: usize, step: impl FnOnce() -> Result<(), ClError>) -> Result<Duration, ClError> {
        let started = Instant::now();
        step()?;
        let time = started.elapsed();
        self.0 = self.0.max((amount as f64 / time.as_secs_f64() / 1e6) as u32);
        Ok(time)
    }
}

fn test(options: &Options) -> Result<(String, TestFigures), Failure> {
    if let Some(root) = &options.root {
        root::enter(root).map_err(|error| Failure::Runtime(format!("cannot enter {}: {error}", root.display())))?;
    }
    // opencl3 panics if a release fails, as it does on a card that has just had a fault. The process's end frees all.
    let card: &Card = Box::leak(Box::new(Card::open(locate::find(options.device)?)?));
    let length = Duration::from_secs(options.seconds.into());
    let mut progress = Progress { started: Instant::now(), length, last_printed: None };
    progress.note_step();

    let mut floats = Product::sized_for(card, Numbers::Floats, &mut progress)?;
    let mut integers = Product::new(card, Numbers::Integers, floats.size)?;
    let mut memory = Memory::allocate(card, &mut progress)?;
    let mut rounds = 0;
    let mut products = 0u64;
    // Two rounds write each bit both ways.
    while rounds < 2 || progress.started.elapsed() < length {
        let round_started = Instant::now();
        memory.write(rounds, &mut progress)?;
        // The products run between the write and the check, so the memory must hold its pattern on a hot card. They
        // are given most of the time.
        let computing_ends = Instant::now() + (round_started.elapsed() * 4).min(length / 4);
        loop {
            floats.multiply_and_check()?;
            integers.multiply_and_check()?;
            products += 2;
            progress.note_step();
            if Instant::now() >= computing_ends {
                break;
            }
        }
        memory.check(rounds, &mut progress)?;
        memory.transfer_and_check(rounds)?;
        rounds += 1;
    }
    let size = floats.size;
    let message = format!(
        "{rounds} patterns over {} MiB and {products} products of {size} by {size} were right",
        memory.mebibytes()
    );
    let figures =
        TestFigures { compute_mflops: floats.rate.0, memory_mbps: memory.write_rate.0, host_mbps: memory.host_rate.0 };
    Ok((message, figures))
}
