//! The `defib` command. `arguments` says what can be asked, `commands` does it, and `view` lays out the answer.
//!
//! The crate is internal to defib: its Rust items are not an interface for other programs.
#![deny(clippy::unwrap_used, clippy::expect_used, clippy::panic, clippy::wildcard_imports)]

/// Like `println!`, but a closed pipe is an error to return and no reason to panic.
macro_rules! say {
    ($($argument:tt)*) => {{
        use std::io::Write;
        writeln!(std::io::stdout(), $($argument)*).map_err($crate::failure::Failure::Output)
    }};
}

mod archive;
mod arguments;
mod client;
mod commands;
mod convert;
mod device_name;
mod diagnosis;
mod drift;
mod failure;
mod history;
mod log;
mod site;
mod view;

use std::process::ExitCode;

use clap::Parser;

/// For the fuzzer in `tests/fuzz`.
pub use self::log::read as read_log;

pub fn main() -> ExitCode {
    match commands::run(arguments::Arguments::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(failure) => failure.report(),
    }
}
