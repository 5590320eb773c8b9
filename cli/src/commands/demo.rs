//! `defib demo`: the real agent on a simulated host, driven by the real commands.

use std::{ffi::OsStr, path::Path};

use clap::Parser;
use defib_agent::daemon::{self, Options};
use defib_common::resources::{EventId, EventState};

use crate::{
    arguments::Arguments,
    client::{Client, Socket},
    failure::{Failure, Result},
};

const PLAN: &str = r#"apiVersion: defib.dev/v1alpha1
kind: GPURecoveryPlan
metadata:
  name: arc-b580
spec:
  deviceId: "0xe20b"
  escalation: [slot]
  timeouts:
    settleSeconds: 1
  tests:
    afterRepair: [quick]
"#;

fn cannot_start(error: impl std::fmt::Display) -> Failure {
    Failure::Failed(format!("cannot set up the demo: {error}"))
}

pub fn run() -> Result {
    // A socket's path holds 108 bytes, so a temporary folder with a long path will not do.
    let temp_dir = std::env::temp_dir();
    let parent = if temp_dir.as_os_str().len() < 70 { temp_dir } else { "/tmp".into() };
    let folder = tempfile::Builder::new().prefix("defib-demo-").tempdir_in(parent).map_err(cannot_start)?;
    std::fs::write(folder.path().join("plan.yaml"), PLAN).map_err(cannot_start)?;
    let options = Options {
        standalone: true,
        tool_root: Vec::new(),
        firmware_root: folder.path().join("firmware"),
        node_name: Some("demo".into()),
        config_dir: folder.path().into(),
        state_dir: folder.path().join("state"),
        socket: folder.path().join("agent.sock"),
        heartbeat_seconds: 0,
        metrics_address: None,
        dry_run: false,
        allow_virtual_slots: false,
        simulate: Some(Default::default()),
    };
    let _agent = daemon::embed(&options).map_err(cannot_start)?;
    let shell = Shell { socket: &options.socket };

    say!("The real agent, on a simulated host with eight GPUs. No device of this machine is touched.")?;

    say!("\n== 1. A GPU wedges. defib waits for approval, resets that one card, and proves that it works.")?;
    let event = shell.inject("07:00.0", "wedged")?;
    shell.run("events")?;
    shell.run(&format!("approve {event} --wait"))?;
    shell.expect(&event, EventState::Succeeded)?;

    say!(
        "\n== 2. This card shares its slot with a disk, so defib will not cut the power. A bus reset spares the disk."
    )?;
    let event = shell.inject("21:00.0", "wedged")?;
    match shell.run(&format!("approve {event} --as slot")) {
        Err(Failure::Failed(refusal)) => say!("defib: {refusal}")?,
        Err(failure) => return Err(failure),
        Ok(()) => return Err(Failure::Failed("the demo went wrong: the slot reset was not refused".into())),
    }
    shell.run(&format!("approve {event} --as sbr --wait"))?;
    shell.expect(&event, EventState::Succeeded)?;

    say!("\n== 3. A bus reset does not cure this one. defib sees that, and escalates as far as it was allowed to.")?;
    let event = shell.inject("0b:00.0", "wedged-hard")?;
    shell.run(&format!("approve {event} --escalate-to slot --wait"))?;
    shell.expect(&event, EventState::Succeeded)?;

    say!("\n== 4. The first card looks healthy again, and computes wrongly. Only a test under load shows that.")?;
    shell.run("inject 07:00.0 wrong-answers")?;
    match shell.run("test 07:00.0") {
        Err(Failure::NeedsAction) => shell.run("events")?,
        Err(failure) => return Err(failure),
        Ok(()) => return Err(Failure::Failed("the demo went wrong: the faulty card has passed its test".into())),
    }

    say!("\n== Every fault, repair and test is on the record, which follows a card from host to host.")?;
    shell.run("history")?;
    shell.run("history 07:00.0")?;
    say!("\nNext: `sudo defib scan` shows what defib could do on this machine, and changes nothing.")
}

/// Prints and runs `defib` commands against the demo's agent, as if a user had typed them.
struct Shell<'a> {
    socket: &'a Path,
}

impl Shell<'_> {
    fn run(&self, line: &str) -> Result {
        say!("\n$ defib {line}")?;
        let words = [OsStr::new("defib"), OsStr::new("--socket"), self.socket.as_os_str()].into_iter();
        super::run(Arguments::try_parse_from(words.chain(line.split(' ').map(OsStr::new))).map_err(cannot_start)?)
    }

    fn client(&self) -> Socket {
        Socket { path: self.socket.into(), node: None }
    }

    fn inject(&self, device: &str, fault: &str) -> Result<EventId> {
        self.run(&format!("inject {device} {fault}"))?;
        let status = self.client().snapshot()?.status;
        let event = status.open_events().next().map(|event| event.id.clone());
        event.ok_or_else(|| Failure::Failed("the demo went wrong: the fault raised no event".into()))
    }

    fn expect(&self, id: &EventId, state: EventState) -> Result {
        match self.client().snapshot()?.status.event(id) {
            Some(event) if event.state == state => Ok(()),
            _ => Err(Failure::Failed(format!("the demo went wrong: {id} is not {state}"))),
        }
    }
}
