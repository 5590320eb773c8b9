//! The ways a command can end badly, and their exit codes.

use std::{io, process::ExitCode};

use defib_common::{socket::Refusal, text::printable};

#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error("{0}")]
    Failed(String),
    #[error("{0}")]
    BadInput(String),
    /// The command ran, and its output has already said what needs action.
    #[error("something needs action")]
    NeedsAction,
    #[error("cannot write the output: {0}")]
    Output(io::Error),
}

pub type Result<T = ()> = std::result::Result<T, Failure>;

impl From<Refusal> for Failure {
    fn from(refusal: Refusal) -> Self {
        match refusal {
            Refusal::BadInput(message) => Self::BadInput(message),
            Refusal::Failed(message) => Self::Failed(message),
        }
    }
}

impl Failure {
    /// Prints the failure on standard error, and returns its exit code.
    pub fn report(self) -> ExitCode {
        let is_silent = match &self {
            Self::NeedsAction => true,
            Self::Output(error) => error.kind() == io::ErrorKind::BrokenPipe,
            Self::Failed(_) | Self::BadInput(_) => false,
        };
        if !is_silent {
            let lines: Vec<_> = self.to_string().lines().map(|line| printable(line, 5000)).collect();
            warn(&lines.join("\n"));
        }
        ExitCode::from(if matches!(self, Self::BadInput(_)) { 2 } else { 1 })
    }
}

pub fn warn(message: &str) {
    use io::Write;
    // With standard error closed there is nobody left to tell.
    let _ = writeln!(io::stderr(), "defib: {message}");
}
