use std::{io::Write, process::ExitCode};

use clap::{Parser, Subcommand};
use defib_common::resources::definitions;
use defib_reconciler::Options;

/// Decides on approvals, budgets, fences and drains for a cluster's defib agents.
#[derive(Parser)]
#[command(version)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run until SIGTERM
    Run(Options),
    /// Print the CRDs, for `make manifests`
    #[command(hide = true)]
    Crds,
}

fn print_definitions() -> anyhow::Result<()> {
    let mut output = std::io::stdout();
    writeln!(output, "# Generated from the Rust types by `make manifests`.")?;
    for definition in definitions::shipped().map_err(anyhow::Error::msg)? {
        write!(output, "---\n{}", serde_saphyr::to_string(&definition)?)?;
    }
    Ok(())
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let result = match Arguments::parse().command {
        Command::Run(options) => defib_reconciler::run(options).await,
        Command::Crds => print_definitions(),
    };
    let Err(error) = result else { return ExitCode::SUCCESS };
    eprintln!("defib-reconciler: {error:#}");
    ExitCode::FAILURE
}
