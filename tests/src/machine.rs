//! What a test can do on any machine that has an agent: the same things as an operator with a shell.

use base64::prelude::*;
use defib_common::{
    gate::rollout::summary::Rollout,
    resources::{Device, EventState, RecoveryEvent, StateReason, UpdateState, UpdateStatus},
    socket::Snapshot,
};

use crate::eventually;

#[derive(Debug)]
pub struct Output {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    pub fn of(mut command: std::process::Command) -> Self {
        let output = command.output().unwrap();
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        Self { code: output.status.code().unwrap_or(-1), stdout: text(&output.stdout), stderr: text(&output.stderr) }
    }
}

pub trait Machine {
    /// Runs a script under `sh -e`, in which `defib` reaches this machine's agent.
    fn try_run(&self, script: &str) -> Output;

    #[track_caller]
    fn run(&self, script: &str) -> String {
        let output = self.try_run(script);
        assert_eq!(output.code, 0, "{script}\n{}{}", output.stdout, output.stderr);
        output.stdout.trim_end().into()
    }

    /// Expects the script to end with `code`, having said `words`.
    #[track_caller]
    fn refuses(&self, script: &str, code: i32, words: &str) {
        let Output { code: found, stdout, stderr } = self.try_run(script);
        assert!(
            found == code && (stdout.contains(words) || stderr.contains(words)),
            "{script}: exit {found}\n{stdout}{stderr}"
        );
    }

    #[track_caller]
    fn await_success(&self, script: &str) -> String {
        eventually(|| match self.try_run(script) {
            Output { code: 0, stdout, .. } => Ok(stdout.trim_end().into()),
            output => Err(format!("{script}: {output:?}")),
        })
    }

    /// Waits until the script succeeds without printing `words`. `! script | grep` would pass if the script failed.
    #[track_caller]
    fn await_absence(&self, script: &str, words: &str) {
        eventually(|| match self.try_run(script) {
            Output { code: 0, stdout, .. } if !stdout.contains(words) => Ok(()),
            output => Err(format!("{script} should succeed without {words:?}: {output:?}")),
        });
    }

    #[track_caller]
    fn assert_absence(&self, script: &str, words: &str) {
        let output = self.run(script);
        assert!(!output.contains(words), "{script} says {words:?}:\n{output}");
    }

    fn write(&self, path: &str, content: &str) {
        self.run(&format!(
            "mkdir -p \"$(dirname {path})\"; echo {} | base64 -d >{path}",
            BASE64_STANDARD.encode(content)
        ));
    }

    fn snapshot(&self) -> Snapshot {
        serde_json::from_str::<Vec<Snapshot>>(&self.run("defib status -o json")).unwrap().remove(0)
    }

    fn events(&self) -> Vec<RecoveryEvent> {
        serde_json::from_str(&self.run("defib events -o json")).unwrap()
    }

    /// Waits until the update named `test` is as wanted.
    #[track_caller]
    fn await_rollout(&self, wanted: impl Fn(&UpdateStatus) -> bool) -> UpdateStatus {
        eventually(|| {
            let output = self.try_run("defib rollout status test -o json");
            let status =
                serde_json::from_str::<Vec<Rollout>>(&output.stdout).map_err(|_| output.stderr)?.remove(0).status;
            let error = format!("the update is {:?}: {}\n{:#?}", status.state, status.message, status.cards.first());
            Some(status).filter(&wanted).ok_or(error)
        })
    }

    #[track_caller]
    fn await_rollout_state(&self, state: UpdateState) -> UpdateStatus {
        self.await_rollout(|status| status.state == Some(state))
    }

    fn device(&self, address: &str) -> Device {
        let devices: Vec<Device> = serde_json::from_str(&self.run("defib devices -o json")).unwrap();
        devices.into_iter().find(|device| device.address.to_string() == address).expect(address)
    }

    /// Waits until the device's latest event is as wanted.
    #[track_caller]
    fn await_event(&self, address: &str, wanted: impl Fn(&RecoveryEvent) -> bool) -> RecoveryEvent {
        eventually(|| {
            // Its host may be rebooting.
            let output = self.try_run("defib events -o json");
            let events: Vec<RecoveryEvent> = serde_json::from_str(&output.stdout).map_err(|_| output.stderr)?;
            let latest = events.into_iter().rfind(|event| event.device == address.parse().ok());
            let error = format!("the latest event of {address} is {latest:#?}");
            latest.filter(&wanted).ok_or(error)
        })
    }

    #[track_caller]
    fn await_state(&self, address: &str, state: EventState) -> RecoveryEvent {
        self.await_event(address, |event| event.state == state)
    }

    #[track_caller]
    fn await_reason(&self, address: &str, reason: StateReason) -> RecoveryEvent {
        self.await_event(address, |event| event.state_reason == reason)
    }
}
