//! The command line.

use std::{path::PathBuf, time::Duration};

use clap::{
    ArgGroup, Args, Parser, Subcommand, ValueEnum,
    builder::{PossibleValuesParser, TypedValueParser},
};
use defib_common::resources::{BadEventId, EventId, Injection, RecoveryType};

use crate::device_name::DeviceName;

/// Finds failed GPUs, resets them once approved, and proves that they work.
///
/// A command goes to this host's standalone agent if there is one, and else to the cluster.
///
/// Exit codes: 0 done; 1 failed, a test did not pass, or scan or explain found something that needs action; 2 bad usage or input.
#[derive(Parser)]
#[command(name = "defib", version)]
pub struct Arguments {
    /// Tables for people, with more columns if wide; a JSON or YAML list for scripts; or for `history` CSV
    #[arg(
        short,
        long,
        global = true,
        value_enum,
        ignore_case = true,
        default_value = "table",
        help_heading = "Global options"
    )]
    pub output: Format,
    #[command(flatten)]
    pub target: Target,
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Args, Clone, Default)]
#[command(next_help_heading = "Global options")]
pub struct Target {
    /// The node that is meant
    #[arg(long, global = true, value_name = "NAME")]
    pub node: Option<String>,
    /// A standalone agent's socket [default: /run/defib/agent.sock, if it is there]
    #[arg(long, global = true, value_name = "PATH", conflicts_with_all = ["kubeconfig", "context", "namespace"])]
    pub socket: Option<PathBuf>,
    /// The cluster's kubeconfig [default: as for kubectl]
    #[arg(long, global = true, value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,
    /// The kubeconfig's context
    #[arg(long, global = true, value_name = "NAME")]
    pub context: Option<String>,
    /// Where defib is installed [default: defib-system]
    #[arg(short, long, global = true, value_name = "NAME")]
    pub namespace: Option<String>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Format {
    Table,
    Wide,
    Json,
    Yaml,
    Csv,
}

impl Format {
    /// Whether standard output has a list of objects, and nothing for people.
    pub fn is_structured(self) -> bool {
        matches!(self, Self::Json | Self::Yaml)
    }
}

#[derive(Subcommand)]
pub enum Command {
    /// Watch the whole job on a simulated 8-GPU host; needs no root
    #[cfg(feature = "host")]
    Demo,
    /// Check this host's GPUs, ports and other parts, and show what each reset would take down; read-only, needs no agent
    #[cfg(feature = "host")]
    Scan {
        /// Look at a simulated host instead; the demo's is Intel's
        #[arg(long, value_name = "VENDOR", num_args = 0..=1, require_equals = true, default_missing_value = "intel")]
        simulate: Option<defib_agent::simulator::Platform>,
        /// List only what is wrong, with the cards and with the host's other parts
        #[arg(long)]
        findings: bool,
    },
    /// Say what a saved kernel log or nvidia-smi report shows, and what to do about it; needs no agent
    Explain {
        /// The output of dmesg or journalctl, or of nvidia-smi -q, a syslog file or /dev/kmsg's records, packed or not, or a folder or tar archive of them; - is standard input
        #[arg(value_name = "FILE", default_value = "-")]
        logs: Vec<PathBuf>,
        /// Hide the unknown messages that are in this baseline, made by `defib learn`
        #[arg(long, value_name = "FILE")]
        baseline: Option<PathBuf>,
        /// A file of site rules [default: those in /etc/defib]
        #[arg(long = "signatures", value_name = "FILE")]
        rules: Option<PathBuf>,
    },
    /// Make a baseline of the messages that healthy hosts' devices log, from their logs or from the agents
    Learn {
        /// Kernel logs of healthy hosts, in any form that `defib explain` reads; - is standard input. With --fleet, the output of `defib status -o json` on standalone hosts
        #[arg(required_unless_present = "fleet", value_name = "LOG")]
        logs: Vec<PathBuf>,
        /// Merge the agents' templates in place of logs, and rank them
        #[arg(long, conflicts_with = "rules")]
        fleet: bool,
        /// Where to put the baseline [default: standard output]
        #[arg(long, value_name = "FILE")]
        write: Option<PathBuf>,
        /// A file of site rules [default: those in /etc/defib]
        #[arg(long = "signatures", value_name = "FILE")]
        rules: Option<PathBuf>,
    },
    /// Summarise the host or the cluster: devices, open events, plans, holds and problems
    Status,
    /// List the devices that the agent looks after
    Devices {
        /// Only those that are faulty, degraded or unknown
        #[arg(long)]
        unhealthy: bool,
        #[command(flatten)]
        nodes: NodeSelector,
    },
    /// List the open events and the last finished ones
    Events(Events),
    /// Show one event with its evidence, its options and its attempts; or all that is known of a node or a device
    Describe {
        /// An event, a node's name, a PCI address such as 03:00.0, or a card's UUID or serial number
        #[arg(value_name = "EVENT|NODE|DEVICE")]
        subject: String,
        /// First show progress until the event ends, and exit 1 if it fails
        #[arg(long)]
        wait: bool,
    },
    /// Allow the repair of one event, or of the events that a selector matches
    Approve(Approve),
    /// Withdraw an approval; a repair that has not touched the card yet stops
    Revoke { approval: String },
    /// List approvals, what was done under them, and past holds
    Approvals {
        /// How far back to list those that are no longer active
        #[arg(long, value_name = "TIME", default_value = "30d", value_parser = duration)]
        since: Duration,
    },
    /// Raise an event for a device; it still needs approval
    Repair {
        /// A PCI address such as 0000:03:00.0 or 03:00.0, or a card's UUID or serial number
        device: DeviceName,
        /// The type to suggest
        #[arg(long = "as", value_name = "TYPE", value_parser = recovery_type(), ignore_case = true)]
        kind: Option<RecoveryType>,
        /// Show progress until the repair ends, and exit 1 if it fails
        #[arg(long)]
        wait: bool,
        #[command(flatten)]
        note: Note,
    },
    /// Report a card as faulty, as a job's prolog or an alert would; its repair still needs approval
    Fault {
        /// A PCI address such as 0000:03:00.0 or 03:00.0, or a card's UUID or serial number
        device: DeviceName,
        /// What is wrong, which becomes the event's evidence
        #[arg(long, value_name = "TEXT", value_parser = reason, allow_hyphen_values = true)]
        reason: String,
    },
    /// Put a card under load now, or each of a host's cards in turn; refuses a card that is in use, and needs no agent
    Test(Test),
    /// Sum up past faults, repairs and tests, or list those of one card
    History(History),
    /// Mark a card for return, and write a bundle of its evidence for the vendor
    Rma {
        /// An event, a PCI address such as 03:00.0, or a card's UUID or serial number
        #[arg(value_name = "EVENT|DEVICE")]
        subject: DeviceName,
        /// The vendor's ticket or case number
        #[arg(long, value_name = "ID", value_parser = ticket)]
        ticket: String,
        /// The archive to create [default: defib-rma-TICKET-TIME.tar.gz]
        #[arg(long, value_name = "FILE")]
        write: Option<PathBuf>,
    },
    /// Close an event and hand the card back as it is, until new evidence arrives
    Dismiss {
        #[arg(value_parser = event_id)]
        event: EventId,
        /// Also if its repair is stuck in the kernel, or its agent is silent
        #[arg(long)]
        force: bool,
        #[command(flatten)]
        note: Note,
    },
    /// Verify a new card, close its predecessor's event and clear the repair history
    Replaced {
        /// A PCI address such as 0000:03:00.0 or 03:00.0, or a card's UUID or serial number
        device: DeviceName,
        #[command(flatten)]
        note: Note,
    },
    /// Start no new repair or rollout work for a time, whatever is approved
    #[command(group = ArgGroup::new("what").required(true))]
    Hold {
        /// How long, such as 4h or 2d
        #[arg(long = "for", value_name = "TIME", value_parser = duration, group = "what")]
        time: Option<Duration>,
        /// End the holds now
        #[arg(long, group = "what", conflicts_with = "comment")]
        release: bool,
        #[command(flatten)]
        note: Note,
    },
    /// List each card's firmware versions
    Firmware,
    /// Follow or steer a GPUFirmwareUpdate, a DriverUpgrade or a DPUSet
    #[command(subcommand)]
    Rollout(RolloutCommand),
    /// Validate resource files, or a whole config folder with its hooks
    Check {
        /// Files or folders; - is standard input
        #[arg(required = true, value_name = "FILE")]
        paths: Vec<PathBuf>,
    },
    /// Translate Intel's and NVIDIA's manifests into defib's; what is dropped or differs goes to standard error
    Convert {
        /// Write values for the chart defib-stack, from ClusterPolicy, NicClusterPolicy and the network kinds
        #[arg(long)]
        values: bool,
        /// Files of resources, such as the output of `kubectl get -o yaml`; - is standard input
        #[arg(required = true, value_name = "FILE")]
        paths: Vec<PathBuf>,
    },
    /// Give a simulated card a fault
    Inject {
        /// A PCI address such as 0000:03:00.0 or 03:00.0, or a card's UUID or serial number
        device: DeviceName,
        #[arg(value_enum, ignore_case = true)]
        fault: Injection,
    },
    /// Write a support bundle, with no secrets in it
    Report {
        /// The archive to create [default: defib-report-TIME.tar.gz]
        file: Option<PathBuf>,
    },
    /// Stop new work in a cluster, wait for running repairs, and lift every mark of defib's
    Uninstall {
        /// How long to wait for running repairs
        #[arg(long, value_name = "TIME", default_value = "15m", value_parser = duration)]
        timeout: Duration,
        /// After that, lift their fences all the same
        #[arg(long)]
        force: bool,
        /// Let the reconciler work again
        #[arg(long, conflicts_with_all = ["timeout", "force"])]
        undo: bool,
    },
    /// Print a completion script for a shell
    Completions {
        #[arg(ignore_case = true)]
        shell: clap_complete::Shell,
    },
    /// Load one card through OpenCL, for `defib test`
    #[command(hide = true)]
    #[cfg(feature = "host")]
    LoadTest(defib_agent::load_test::opencl::Options),
    /// Write the manual pages of defib and defib-agent into a folder, for a package
    #[command(hide = true)]
    #[cfg(feature = "host")]
    Manuals { folder: PathBuf },
}

#[derive(Subcommand)]
pub enum RolloutCommand {
    /// Show where it stands, node by node and card by card
    Status(RolloutName),
    /// Start nothing new; work that has begun on a card runs to its end
    Pause(RolloutName),
    /// Go on after a pause, or start a rollout that was created suspended
    Resume(RolloutName),
    /// Go on from the canary to the other nodes
    Promote(RolloutName),
    /// Try the failed and the skipped nodes again
    Retry(RolloutName),
}

#[derive(Args)]
pub struct RolloutName {
    /// The rollout, as `defib status` lists it
    pub name: String,
    /// Show progress until it completes, stops or waits for a person, and exit 1 if it has failed
    #[arg(long)]
    pub wait: bool,
}

#[derive(Args)]
pub struct NodeSelector {
    /// Only on the cluster's nodes that match this label selector, written as for kubectl
    #[arg(short = 'l', long, value_name = "SELECTOR")]
    pub selector: Option<String>,
}

#[derive(Args)]
pub struct Events {
    /// Only those that have not ended
    #[arg(long)]
    pub open: bool,
    /// Only those that were raised or have changed within this time, such as 8h
    #[arg(long, value_name = "TIME", value_parser = duration)]
    pub since: Option<Duration>,
    /// Go on to print each change, until interrupted
    #[arg(short, long)]
    pub watch: bool,
    #[command(flatten)]
    pub nodes: NodeSelector,
}

#[derive(Args)]
pub struct Test {
    /// A PCI address such as 0000:03:00.0 or 03:00.0, or a card's UUID or serial number [default: every card]
    pub device: Option<DeviceName>,
    /// Load each card for this long, such as 30m, in place of the quick test's 10 s
    #[arg(long = "for", value_name = "TIME", value_parser = test_seconds)]
    pub seconds: Option<u32>,
    /// Run the vendor's suite in place of defib's own test
    #[arg(long, conflicts_with = "seconds")]
    pub vendor: bool,
    /// Test a simulated host's cards instead, with no agent
    #[cfg(feature = "host")]
    #[arg(long, value_name = "VENDOR", num_args = 0..=1, require_equals = true, default_missing_value = "intel")]
    pub simulate: Option<defib_agent::simulator::Platform>,
}

#[derive(Args)]
pub struct History {
    /// List the records of this card: a PCI address, a UUID or a serial number
    #[arg(conflicts_with = "by")]
    pub device: Option<DeviceName>,
    /// How far back to look [default: 30d, or all of one card's history]
    #[arg(long, value_name = "TIME", value_parser = duration)]
    pub since: Option<Duration>,
    /// What each row sums up
    #[arg(long, value_enum, ignore_case = true, default_value = "card")]
    pub by: Grouping,
    /// Also write one self-contained page for a review
    #[arg(long, value_name = "FILE")]
    pub html: Option<PathBuf>,
    /// Read these copies of standalone hosts' history.jsonl, and ask no agent or cluster
    #[arg(long, value_name = "FILE", num_args = 1..)]
    pub from: Vec<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Grouping {
    Card,
    Node,
    Fault,
    User,
    /// No sums: one row for each record
    Record,
}

#[derive(Args)]
pub struct Note {
    /// Why, for the record
    #[arg(long, value_name = "TEXT")]
    pub comment: Option<String>,
}

#[derive(Args)]
pub struct Approve {
    /// The event, as `defib events` lists it
    #[arg(value_parser = event_id, required_unless_present_any = ["all", "selected_type", "labels"])]
    pub event: Option<EventId>,
    /// Use this type in place of the suggested one
    #[arg(long = "as", value_name = "TYPE", value_parser = recovery_type(), ignore_case = true)]
    pub kind: Option<RecoveryType>,
    /// If it does not cure the card, go on through the plan's escalation as far as this type
    #[arg(long, value_name = "TYPE", value_parser = recovery_type(), ignore_case = true)]
    pub escalate_to: Option<RecoveryType>,
    /// Let the approval lapse after this long [default: 1h for a one-shot selector, otherwise never]
    #[arg(long = "for", value_name = "TIME", value_parser = duration)]
    pub time: Option<Duration>,
    /// Show progress until the repair ends, and exit 1 if it fails
    #[arg(long, conflicts_with = "dry_run")]
    pub wait: bool,
    /// Show what it would take down and evict, and approve nothing
    #[arg(long)]
    pub dry_run: bool,
    #[command(flatten)]
    pub note: Note,
    /// Every open event that needs a reset
    #[arg(long, conflicts_with = "event", help_heading = "Selector, in place of an event")]
    pub all: bool,
    /// Every open event that needs this type
    #[arg(long = "type", value_name = "TYPE", value_parser = one_of(RecoveryType::selectable()), ignore_case = true, conflicts_with = "event")]
    #[arg(help_heading = "Selector, in place of an event")]
    pub selected_type: Option<RecoveryType>,
    /// Only on nodes with these labels
    #[arg(short = 'l', long = "selector", value_name = "KEY=VALUE", value_delimiter = ',', value_parser = label, conflicts_with = "event")]
    #[arg(help_heading = "Selector, in place of an event")]
    pub labels: Vec<(String, String)>,
    /// Later events too, until it is revoked
    #[arg(long, conflicts_with = "event", help_heading = "Selector, in place of an event")]
    pub persistent: bool,
}

/// Parses an event's id, with or without its `evt-` prefix.
pub fn event_id(text: &str) -> Result<EventId, BadEventId> {
    text.parse().or_else(|error| format!("evt-{text}").parse().map_err(|_| error))
}

/// Parses `KEY=VALUE`, and refuses kubectl's `!=` and `==`.
fn label(text: &str) -> Result<(String, String), &'static str> {
    match text.split_once('=') {
        Some((key, value)) if !key.is_empty() && !key.ends_with('!') && !value.starts_with('=') => {
            Ok((key.into(), value.into()))
        }
        _ => Err("write it as KEY=VALUE; there are no other operators"),
    }
}

/// A reason may be a test's whole output. It is cut to size, since a refusal would leave the card in service.
fn reason(text: &str) -> Result<String, &'static str> {
    let text = defib_common::text::printable(text.trim(), 1000);
    if text.is_empty() { Err("say what is wrong with the card") } else { Ok(text) }
}

fn ticket(text: &str) -> Result<String, &'static str> {
    let text = text.trim();
    let is_valid = (1..=128).contains(&text.chars().count()) && !text.contains(char::is_control);
    if is_valid { Ok(text.into()) } else { Err("write the ticket as one line of 1 to 128 characters") }
}

fn test_seconds(text: &str) -> Result<u32, String> {
    match duration(text)?.as_secs() {
        seconds @ 1..=86_400 => Ok(seconds as u32),
        _ => Err("it must be from 1s to 24h".into()),
    }
}

fn recovery_type() -> impl TypedValueParser<Value = RecoveryType> {
    one_of(RecoveryType::repairs())
}

fn one_of(kinds: Vec<RecoveryType>) -> impl TypedValueParser<Value = RecoveryType> {
    PossibleValuesParser::new(kinds.into_iter().map(<&str>::from)).map(|name| {
        let is_named = |kind: &&RecoveryType| name.eq_ignore_ascii_case((*kind).into());
        RecoveryType::KNOWN.iter().find(is_named).copied().unwrap_or(RecoveryType::Unknown)
    })
}

fn duration(text: &str) -> Result<Duration, String> {
    const TEN_YEARS: Duration = Duration::from_secs(3660 * 24 * 3600);
    if text.ends_with('M') {
        return Err("M could be minutes or months; write 30m or 30d".into());
    }
    match humantime::parse_duration(&text.to_lowercase()) {
        Ok(time) if time.is_zero() || time > TEN_YEARS => {
            Err("it must be more than nothing and at most ten years".into())
        }
        Ok(time) => Ok(time),
        Err(_) => Err("write a time like 90s, 30m, 4h or 7d".into()),
    }
}
