//! The agent's Redfish client, against BMCs on loopback.

mod discovery;
mod resets;
mod sensors;
mod sushy;
mod tasks;
mod updates;

use std::{fmt::Debug, fs, path::PathBuf};

use defib_agent::{
    redfish::{Bmc, Identity, PostError},
    secrets::Secrets,
};
use defib_tests::{
    bmc::{OwnBmc, PASSWORD, UUID, write_key},
    contract::grant,
};

const SECRET: &str = "rack-bmcs";
const OTHER_UUID: &str = "5f0c7a1e-32b4-4d68-9a57-c1e08b6d4f23";

/// A simulated host's config folder.
struct Node {
    config: tempfile::TempDir,
    identity: Identity,
}

impl Node {
    fn new() -> Self {
        let identity =
            Identity { node_name: "gpu-7".into(), uuid: Some(UUID.into()), serial: None, is_simulated: true };
        Self { config: tempfile::tempdir().unwrap(), identity }
    }

    fn of(server: &OwnBmc) -> Self {
        let node = Self::new();
        server.write_secret(&node.secret());
        node
    }

    fn secret(&self) -> PathBuf {
        self.config.path().join("secrets").join(SECRET)
    }

    fn set(&self, key: &str, value: &str) {
        write_key(&self.secret(), key, value);
    }

    fn connect(&self) -> Result<Bmc, String> {
        Bmc::connect(&Secrets::new(self.config.path()), SECRET, &self.identity)
    }

    #[track_caller]
    fn assert_turned_away(&self, phrases: &[&str]) {
        assert_says(&self.connect().map(drop).unwrap_err(), phrases);
    }
}

fn connected() -> (OwnBmc, Bmc) {
    let server = OwnBmc::start();
    let bmc = Node::of(&server).connect().unwrap();
    (server, bmc)
}

fn push(bmc: &Bmc, content: &[u8]) -> Result<Option<String>, PostError> {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, content).unwrap();
    bmc.push_amc(&grant(), file.path(), "amc.bin")
}

fn posts(server: &OwnBmc) -> usize {
    server.requests().iter().filter(|request| request.starts_with("POST")).count()
}

/// Every message is also held to one line, without the password.
#[track_caller]
fn assert_says(message: &str, phrases: &[&str]) {
    assert!(phrases.iter().all(|phrase| message.contains(phrase)), "not all of {phrases:?} are in: {message}");
    assert!(!message.contains(char::is_control) && !message.contains(PASSWORD), "{message}");
}

#[track_caller]
fn assert_refused<T: Debug>(result: Result<T, PostError>, phrases: &[&str]) {
    let Err(PostError::Refused(message)) = result else { panic!("not refused: {result:?}") };
    assert_says(&message, phrases);
}

#[track_caller]
fn assert_unknown<T: Debug>(result: Result<T, PostError>, phrases: &[&str]) {
    let Err(PostError::Unknown(message)) = result else { panic!("not unknown: {result:?}") };
    assert_says(&message, phrases);
}
