use std::process::ExitCode;

use clap::Parser;
use defib_agent::{
    arguments::{Arguments, Command},
    daemon::{self, Error},
};

fn main() -> ExitCode {
    let result = match Arguments::parse().command {
        Command::Run(options) => daemon::run(&options),
        Command::LoadTest(options) => {
            defib_agent::load_test::opencl::run(&options);
            Ok(())
        }
        Command::Supervise => defib_agent::host::supervise().map_err(|error| Error::Other(error.into())),
    };
    let Err(error) = result else { return ExitCode::SUCCESS };
    eprintln!("defib-agent: {error}");
    match error {
        Error::Config(_) | Error::TwoAgents(_) => ExitCode::from(2),
        Error::Other(_) => ExitCode::from(1),
    }
}
