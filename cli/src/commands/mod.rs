//! Carries out each command.

mod act;
mod check;
mod convert;
#[cfg(feature = "host")]
mod demo;
mod describe;
mod explain;
mod follow;
mod history;
mod learn;
mod learn_fleet;
mod lists;
#[cfg(feature = "host")]
mod manuals;
mod report;
mod rma;
mod rollout;
#[cfg(feature = "host")]
mod scan;
mod test;
mod uninstall;

use std::cell::OnceCell;

use clap::{CommandFactory, ValueEnum};
use defib_common::{
    resources::{RequestAction, RequestSpec},
    socket,
    text::printable_json,
};
use serde::Serialize;

use crate::{
    arguments::{Arguments, Command, Format, Target},
    client::{self, Client},
    device_name::{self, DeviceName},
    failure::{Failure, Result},
    site,
    view::{self, NodeColumn, Width},
};

/// The global options, and the connection that a command uses.
pub struct Context {
    pub target: Target,
    pub format: Format,
    client: OnceCell<Box<dyn Client>>,
}

impl Context {
    /// Connects on first use, since some commands need neither an agent nor a cluster.
    fn client(&self) -> Result<&dyn Client> {
        if let Some(client) = self.client.get() {
            return Ok(&**client);
        }
        let client = client::connect(&self.target)?;
        Ok(&**self.client.get_or_init(|| client))
    }

    /// Tables name the node only in a cluster. Call this after `client`, since it does not connect.
    fn node_column(&self) -> NodeColumn {
        let is_cluster = self.client.get().is_some_and(|client| client.cluster().is_some());
        if is_cluster { NodeColumn::Shown } else { NodeColumn::Hidden }
    }

    fn width(&self) -> Width {
        if self.format == Format::Wide { Width::Wide } else { Width::Narrow }
    }

    /// A snapshot with all that `defib status` shows.
    fn status(&self) -> Result<socket::Snapshot> {
        let client = self.client()?;
        let mut snapshot = client.snapshot()?;
        client.add_stack(&mut snapshot)?;
        snapshot.repeat_offenders = history::repeat_offenders(self, &snapshot);
        Ok(snapshot)
    }

    /// The same options with another `--node`.
    fn for_node(&self, node: &str) -> Self {
        Self {
            target: Target { node: Some(node.into()), ..self.target.clone() },
            format: self.format,
            client: OnceCell::new(),
        }
    }

    /// A request about one device. In a cluster, a UUID or a serial number also says which node is meant.
    fn request_for(&self, action: RequestAction, name: DeviceName) -> Result<RequestSpec> {
        let (node_name, address) = match name {
            DeviceName::Address(address) => (None, address),
            DeviceName::Other(name) => {
                let devices = self.client()?.snapshot()?.status.devices;
                let device = device_name::find(&name, &devices)?;
                (device.node_name.clone(), device.address)
            }
        };
        Ok(RequestSpec { node_name, device: Some(address), ..RequestSpec::new(action) })
    }

    /// Prints the items as a JSON or YAML list, or else the text.
    fn print<T: Serialize>(&self, items: &[T], text: impl FnOnce() -> String) -> Result {
        match self.format {
            Format::Json => {
                let json = serde_json::to_string_pretty(items).map_err(|error| Failure::Output(error.into()))?;
                say!("{}", printable_json(&json))
            }
            Format::Yaml => {
                let yaml =
                    serde_saphyr::to_string(&items).map_err(|error| Failure::Output(std::io::Error::other(error)))?;
                say!("---\n{}", printable_json(yaml.trim_end()))
            }
            Format::Table | Format::Wide | Format::Csv => say!("{}", text().trim_end()),
        }
    }

    /// Prints a line that is for people only, on standard error if standard output is for a script.
    fn progress(&self, text: &str) -> Result {
        use std::io::Write;
        match self.format {
            Format::Json | Format::Yaml | Format::Csv => writeln!(std::io::stderr(), "{text}").map_err(Failure::Output),
            Format::Table | Format::Wide => say!("{text}"),
        }
    }
}

pub fn run(arguments: Arguments) -> Result {
    let context = Context { target: arguments.target, format: arguments.output, client: OnceCell::new() };
    let request = |action, comment| RequestSpec { comment, ..RequestSpec::new(action) };
    match arguments.command {
        Command::History(query) => history::run(&context, &query),
        _ if context.format == Format::Csv => {
            Err(Failure::BadInput("only `defib history` has CSV; use -o json".into()))
        }
        Command::Test(test) => test::run(&context, test),
        Command::Rma { subject, ticket, write } => rma::run(&context, subject, ticket, write),
        #[cfg(feature = "host")]
        Command::LoadTest(options) => {
            defib_agent::load_test::opencl::run(&options);
            Ok(())
        }
        #[cfg(feature = "host")]
        Command::Demo if context.format.is_structured() => {
            Err(Failure::BadInput("the demo is for people, and has no JSON or YAML".into()))
        }
        #[cfg(feature = "host")]
        Command::Demo => demo::run(),
        #[cfg(feature = "host")]
        Command::Scan { simulate, findings } => scan::run(&context, simulate, findings),
        Command::Explain { logs, baseline, rules } => {
            explain::run(&context, &logs, baseline.as_deref(), &site::signatures(rules.as_deref())?)
        }
        Command::Learn { logs, fleet: true, write, .. } => learn_fleet::run(&context, &logs, write.as_deref()),
        Command::Learn { logs, fleet: false, write, rules } => {
            learn::run(&context, &logs, write.as_deref(), &site::signatures(rules.as_deref())?)
        }
        Command::Check { paths } => check::run(&context, &paths),
        Command::Convert { values: true, paths } => convert::run(&context, &paths, crate::convert::values),
        Command::Convert { values: false, paths } => convert::run(&context, &paths, crate::convert::resources),
        Command::Status => {
            let snapshot = context.status()?;
            context.print(std::slice::from_ref(&snapshot), || view::status(&snapshot, context.width()))
        }
        Command::Devices { unhealthy, nodes } => lists::devices(&context, unhealthy, &nodes),
        Command::Firmware => {
            let devices = context.client()?.snapshot()?.status.devices;
            context.print(&devices, || view::firmware(&devices))
        }
        Command::Rollout(command) => rollout::run(&context, command),
        Command::Events(query) => lists::events(&context, &query),
        Command::Describe { subject, wait } => describe::run(&context, &subject, wait),
        Command::Approvals { since } => {
            let socket::Snapshot { mut approvals, mut ended_holds, .. } = context.client()?.snapshot()?;
            approvals.retain(|report| view::is_recent(report, since));
            ended_holds.retain(|hold| hold.expires_at.is_none_or(|end| view::is_within(end, since)));
            let node_column = context.node_column();
            context.print(&approvals, || {
                format!(
                    "{}\n\n{}",
                    view::approvals(&approvals, node_column),
                    view::ended_holds(&ended_holds, node_column)
                )
            })
        }
        Command::Approve(approval) => act::approve(&context, approval),
        Command::Revoke { approval } => {
            act::send_and_print(&context, socket::Command::Revoke { approval_id: approval })
        }
        Command::Repair { device, kind, wait, note } => {
            let request = context.request_for(RequestAction::Repair, device)?;
            act::repair(&context, RequestSpec { recovery_type: kind, comment: note.comment, ..request }, wait)
        }
        Command::Fault { device, reason } => {
            let request = context.request_for(RequestAction::Fault, device)?;
            act::send_request(&context, RequestSpec { reason: Some(reason), ..request })
        }
        Command::Dismiss { event, force, note } => act::send_request(
            &context,
            RequestSpec { event_id: Some(event), force, ..request(RequestAction::Dismiss, note.comment) },
        ),
        Command::Replaced { device, note } => {
            // Fail before the progress line if the agent or the cluster cannot be reached.
            context.client()?.snapshot()?;
            let request = context.request_for(RequestAction::Replaced, device)?;
            if let Some(address) = request.device {
                context.progress(&format!("checking the card at {address}"))?;
            }
            act::send_request(&context, RequestSpec { comment: note.comment, ..request })
        }
        Command::Hold { time: None, .. } => act::send_and_print(&context, socket::Command::ReleaseHolds),
        Command::Hold { time: Some(time), note, .. } => {
            let hold = RequestSpec {
                expires_at: Some(act::from_now(&context, time)?),
                ..request(RequestAction::Hold, note.comment)
            };
            act::send_and_print(&context, socket::Command::Request(hold))
        }
        Command::Inject { device, fault } => {
            let fault = fault.to_possible_value().map(|value| value.get_name().to_owned()).unwrap_or_default();
            let request = RequestSpec { fault: Some(fault), ..context.request_for(RequestAction::Inject, device)? };
            act::send_and_print(&context, socket::Command::Request(request))
        }
        Command::Report { file } => report::run(&context, file),
        Command::Uninstall { timeout, force, undo } => uninstall::run(&context, timeout, force, undo),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Arguments::command(), "defib", &mut script);
            say!("{}", String::from_utf8_lossy(&script).trim_end())
        }
        #[cfg(feature = "host")]
        Command::Manuals { folder } => manuals::run(&folder),
    }
}
