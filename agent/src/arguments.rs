//! The agent's command line. It is in the library so that `defib` can write its manual page.

use clap::{Parser, Subcommand};

use crate::daemon::Options;

/// Finds failed GPUs on this host, resets them once approved, and proves that they work.
#[derive(Parser)]
#[command(version)]
pub struct Arguments {
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Run until SIGTERM
    Run(Options),
    /// Watch over a flash for an agent
    #[command(hide = true)]
    Supervise,
    /// Load one card through OpenCL, for an agent
    #[command(hide = true)]
    LoadTest(crate::load_test::opencl::Options),
}
