//! Talks to a standalone agent over its socket.

use std::{
    io::{self, BufRead, BufReader, Write},
    os::unix::net::UnixStream,
    path::PathBuf,
    time::Duration,
};

use defib_common::{
    resources::HistoryRecord,
    socket::{Call, Command, Receipt, Reply, Snapshot},
};
use jiff::Timestamp;

use super::{Client, HistoryScope, Watch};
use crate::failure::{Failure, Result};

/// An agent answers at once unless it has a request to carry out, so an agent that takes this long has hung.
const ANSWER_LIMIT: Duration = Duration::from_secs(30);

pub struct Socket {
    pub path: PathBuf,
    /// The node that `--node` names, which must be the agent's.
    pub node: Option<String>,
}

struct Stream {
    /// The snapshot that `watch` read to check the node's name, until `next` returns it.
    first: Option<Snapshot>,
    reader: BufReader<UnixStream>,
}

impl Client for Socket {
    fn snapshot(&self) -> Result<Snapshot> {
        self.watch(&[])?.next()
    }

    fn now(&self) -> Result<Timestamp> {
        match read_reply(&mut self.call(&Call::Time, Some(ANSWER_LIMIT))?) {
            Ok(Reply::Time(now)) => Ok(now),
            Ok(_) => Err(bad_answer("not a time")),
            // An agent of version 0.1 does not know the call, and goes by this host's clock.
            Err(Failure::BadInput(_)) => Ok(Timestamp::now()),
            Err(failure) => Err(failure),
        }
    }

    fn history(&self, _: HistoryScope) -> Result<Vec<HistoryRecord>> {
        match read_reply(&mut self.call(&Call::History, Some(ANSWER_LIMIT))?)? {
            Reply::History(records) => Ok(records),
            _ => Err(bad_answer("not a history")),
        }
    }

    fn watch(&self, _: &[String]) -> Result<Box<dyn Watch + '_>> {
        let mut stream = Stream { first: None, reader: self.call(&Call::Watch, Some(ANSWER_LIMIT))? };
        let snapshot = stream.next()?;
        if let Some(wanted) = self.node.as_ref().filter(|wanted| !wanted.eq_ignore_ascii_case(&snapshot.node_name)) {
            return Err(Failure::BadInput(format!(
                "this agent looks after {}, not {wanted}; run the command there",
                snapshot.node_name
            )));
        }
        stream.reader.get_ref().set_read_timeout(None).map_err(connection_lost)?;
        Ok(Box::new(Stream { first: Some(snapshot), ..stream }))
    }

    fn send(&self, command: Command) -> Result<Receipt> {
        // Taking a snapshot checks that this agent is the one that `--node` names.
        self.snapshot()?;
        // A request is answered only once it is carried out, and the agent sets its own deadlines for that.
        let limit = if matches!(command, Command::Request(_)) { None } else { Some(ANSWER_LIMIT) };
        match read_reply(&mut self.call(&Call::Command(command.into()), limit)?)? {
            Reply::Done(receipt) => Ok(receipt),
            _ => Err(bad_answer("not a receipt")),
        }
    }
}

impl Socket {
    fn call(&self, call: &Call, limit: Option<Duration>) -> Result<BufReader<UnixStream>> {
        let path = self.path.display();
        let mut stream = UnixStream::connect(&self.path).map_err(|error| {
            Failure::Failed(match error.kind() {
                io::ErrorKind::PermissionDenied => format!("only root may use {path}; run the command with sudo"),
                io::ErrorKind::NotFound | io::ErrorKind::ConnectionRefused => format!(
                    "no agent is listening on {path}\nStart one with `sudo systemctl start defib-agent`, or name another \
                     with --socket. `defib scan` and `defib demo` need no agent."
                ),
                _ => format!("cannot connect to {path}: {error}"),
            })
        })?;
        stream.set_read_timeout(limit).map_err(connection_lost)?;
        stream.write_all(format!("{}\n", serde_json::json!(call)).as_bytes()).map_err(connection_lost)?;
        Ok(BufReader::new(stream))
    }
}

impl Watch for Stream {
    fn next(&mut self) -> Result<Snapshot> {
        if let Some(first) = self.first.take() {
            return Ok(first);
        }
        match read_reply(&mut self.reader)? {
            Reply::Snapshot(snapshot) => Ok(*snapshot),
            _ => Err(bad_answer("not a snapshot")),
        }
    }
}

fn read_reply(reader: &mut BufReader<UnixStream>) -> Result<Reply> {
    let mut line = String::new();
    reader.read_line(&mut line).map_err(connection_lost)?;
    if !line.ends_with('\n') {
        return Err(connection_lost(io::ErrorKind::UnexpectedEof.into()));
    }
    match serde_json::from_str(&line).map_err(bad_answer)? {
        Reply::Refused(refusal) => Err(refusal.into()),
        reply => Ok(reply),
    }
}

fn connection_lost(error: io::Error) -> Failure {
    let what = if error.kind() == io::ErrorKind::WouldBlock {
        "does not answer".into()
    } else {
        format!("went away ({error})")
    };
    Failure::Failed(format!("the agent {what}; see `journalctl -u defib-agent`"))
}

fn bad_answer(why: impl std::fmt::Display) -> Failure {
    Failure::Failed(format!("cannot understand the agent's answer ({why}); use a defib of the agent's version"))
}
