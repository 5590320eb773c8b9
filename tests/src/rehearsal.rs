//! The real agent binary on this machine, looking after a simulated host in a folder of its own.

use std::{
    cell::RefCell,
    fs,
    path::{Path, PathBuf},
    process::{Child, Command},
};

use defib_common::resources::RecoveryEvent;
use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use serde_json::Value;

use crate::{Machine, Output, binaries, eventually};

pub struct Rehearsal {
    folder: tempfile::TempDir,
    programs: PathBuf,
    agent: RefCell<Option<Child>>,
}

impl Default for Rehearsal {
    /// With an empty config folder, and no agent yet.
    fn default() -> Self {
        Self::of(&binaries())
    }
}

impl Rehearsal {
    /// Scripts run in the folder, so these paths are relative to it.
    pub const AGENT: &str = "defib-agent run --standalone --simulate --node-name node1 --config-dir config \
                             --state-dir state --socket agent.sock --metrics-address 127.0.0.1:0 --firmware-root firmware";

    /// As the default, but with the `defib` and `defib-agent` that are in this folder.
    pub fn of(programs: &Path) -> Self {
        let folder = tempfile::tempdir().unwrap();
        fs::create_dir_all(folder.path().join("config/hooks")).unwrap();
        Self { folder, programs: programs.into(), agent: RefCell::new(None) }
    }

    /// Starts an agent with a plan of these fields, and these hooks.
    pub fn with(plan: &str, hooks: &[(&str, &str)]) -> Self {
        let rehearsal = Self::default();
        rehearsal.write("config/plan.yaml", &crate::plan(plan));
        hooks.iter().for_each(|(name, script)| rehearsal.hook(name, script));
        rehearsal.start("");
        rehearsal
    }

    /// The hook first adds its name to the file `hooks.log`.
    pub fn hook(&self, name: &str, script: &str) {
        self.write(&format!("config/hooks/{name}"), &format!("#!/bin/sh\necho {name} >>hooks.log\n{script}\n"));
        self.run(&format!("chmod +x config/hooks/{name}"));
    }

    /// The hooks that have run, with repeats folded.
    pub fn hooks_run(&self) -> String {
        self.run("touch hooks.log; uniq hooks.log | paste -sd ' ' -")
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn shell(&self, script: &str) -> Command {
        let mut command = Command::new("sh");
        let path = format!("{}:{}", self.programs.display(), std::env::var("PATH").unwrap());
        let script = format!("defib() {{ command defib --socket agent.sock \"$@\"; }}\n{script}");
        command.args(["-ec", &script]).current_dir(self.folder.path()).env("PATH", path).env_remove("NOTIFY_SOCKET");
        command
    }

    pub fn start(&self, flags: &str) {
        self.start_as(&crate::with_flags(Self::AGENT, flags));
    }

    pub fn start_as(&self, command: &str) {
        let mut child = self.shell(&format!("exec {command} 2>>agent.log")).spawn().unwrap();
        eventually(|| {
            assert_eq!(child.try_wait().unwrap(), None, "the agent ended");
            (self.try_run("defib status").code == 0).then_some(()).ok_or("the agent does not answer".into())
        });
        self.agent.replace(Some(child));
    }

    pub fn pid(&self) -> u32 {
        self.agent.borrow().as_ref().unwrap().id()
    }

    pub fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.pid() as i32), signal).unwrap();
    }

    pub fn stop(&self) {
        self.signal(Signal::SIGTERM);
        let status = eventually(|| {
            self.agent.borrow_mut().as_mut().unwrap().try_wait().unwrap().ok_or("the agent is still running".into())
        });
        assert!(status.success() && self.agent.take().is_some());
    }

    pub fn crash(&self) {
        if let Some(mut agent) = self.agent.take() {
            agent.kill().and_then(|()| agent.wait()).unwrap();
        }
    }

    /// Returns once the agent has accepted or refused the configuration.
    pub fn reload(&self) {
        let count = || self.log().matches("reloaded config").count() + self.log().matches("reload is refused").count();
        let before = count();
        self.signal(Signal::SIGHUP);
        eventually(|| (count() > before).then_some(()).ok_or("no reload".into()));
        // A command is answered only after the pass that follows the reload.
        self.try_run("defib revoke none-such");
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.path("agent.log")).unwrap_or_default()
    }

    pub fn metrics_address(&self) -> String {
        self.log().rsplit("on http://").next().unwrap().lines().next().unwrap().into()
    }

    /// Gives the card a fault, and returns its open event.
    pub fn inject(&self, address: &str, fault: &str) -> RecoveryEvent {
        self.run(&format!("defib inject {address} {fault}"));
        self.await_event(address, |event| event.state.is_open())
    }

    /// The simulated hardware, which the agent saves after every change.
    pub fn hardware(&self) -> Value {
        read_json(&self.path("state/simulated-host.json"))
    }

    /// Restarts the agent, with these settings of the simulated tools.
    pub fn equip(&self, tools: Value) {
        self.stop();
        self.alter_hardware(|hardware| {
            tools.as_object().unwrap().iter().for_each(|(name, value)| hardware["tools"][name] = value.clone())
        });
        self.start("");
    }

    /// For use while no agent runs.
    pub fn alter_hardware(&self, change: impl FnOnce(&mut Value)) {
        let mut hardware = self.hardware();
        change(&mut hardware);
        fs::write(self.path("state/simulated-host.json"), hardware.to_string()).unwrap();
    }

    /// The functions that have been flashed, each as often as it was.
    pub fn flashes(&self) -> Vec<String> {
        self.count(|found| &found["chip"]["flashes"])
    }

    /// The endpoints that have been reset, each as often as it was.
    pub fn resets(&self) -> Vec<String> {
        self.count(|found| &found["resets"])
    }

    fn count(&self, counter: impl Fn(&Value) -> &Value) -> Vec<String> {
        let hardware = self.hardware();
        let endpoints =
            hardware["functions"].as_object().unwrap().iter().filter(|(_, found)| found["secondary_bus"].is_null());
        endpoints
            .flat_map(|(address, found)| vec![address.clone(); counter(found).as_u64().unwrap() as usize])
            .collect()
    }
}

fn read_json(path: &Path) -> Value {
    serde_json::from_slice(&fs::read(path).unwrap()).unwrap()
}

impl Machine for Rehearsal {
    fn try_run(&self, script: &str) -> Output {
        Output::of(self.shell(script))
    }
}

impl Drop for Rehearsal {
    fn drop(&mut self) {
        self.crash();
        if std::thread::panicking() {
            eprintln!("--- the agent's log\n{}", self.log());
        }
    }
}
