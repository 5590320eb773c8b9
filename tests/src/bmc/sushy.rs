//! OpenStack's sushy-emulator, with its fake driver.

use std::{
    fs::{self, File},
    path::{Path, PathBuf},
    process::{Child, Command},
};

use serde_json::{Value, json};
use tempfile::TempDir;

use super::{PASSWORD, USERNAME, UUID, write_key, write_login};
use crate::eventually;

/// Python, which the emulator runs. Port 0 has the kernel choose, and the cheapest hash keeps each request quick.
const CONFIG: &str = "
import bcrypt
with open('users', 'w') as users:
    users.write(username + ':' + bcrypt.hashpw(password.encode(), bcrypt.gensalt(4)).decode())
SUSHY_EMULATOR_AUTH_FILE = 'users'
SUSHY_EMULATOR_STATE_DIR = 'state'
SUSHY_EMULATOR_LISTEN_PORT = 0
";

pub struct Sushy {
    process: Child,
    folder: TempDir,
    address: String,
}

impl Sushy {
    /// Over plain HTTP. Its system starts powered off.
    pub fn start() -> Self {
        Self::launch(tempfile::tempdir().unwrap(), &[])
    }

    /// With a certificate for 127.0.0.1 from a CA of its own.
    pub fn start_with_tls() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2";
        for arguments in [
            "-subj /CN=authority -keyout ca.key -out ca.crt",
            "-subj /CN=bmc -keyout bmc.key -out bmc.crt -CA ca.crt -CAkey ca.key \
             -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE",
        ] {
            let mut openssl = Command::new("openssl");
            let output = openssl.args(request.split(' ').chain(arguments.split(' '))).current_dir(&folder).output();
            let output = output.unwrap();
            assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        }
        Self::launch(folder, &["--ssl-certificate", "bmc.crt", "--ssl-key", "bmc.key"])
    }

    fn launch(folder: TempDir, flags: &[&str]) -> Self {
        let config = folder.path().join("config.py");
        fs::write(&config, format!("username, password = {}{CONFIG}", json!([USERNAME, PASSWORD]))).unwrap();
        let log = File::create(folder.path().join("log")).unwrap();
        let process = Command::new(emulator())
            .args(["--fake", "-i", "127.0.0.1", "--config"])
            .arg(config)
            .args(flags)
            .current_dir(&folder)
            .env("PYTHONDONTWRITEBYTECODE", "1")
            .stdout(log.try_clone().unwrap())
            .stderr(log)
            .spawn()
            .unwrap();
        let mut sushy = Self { process, folder, address: String::new() };
        sushy.address = eventually(|| {
            let log = sushy.log();
            assert!(sushy.process.try_wait().unwrap().is_none(), "sushy-emulator has exited: {log}");
            let line = log.split_once("Running on ").and_then(|(_, rest)| rest.split_once('\n'));
            line.map(|(address, _)| address.to_owned()).ok_or(log.clone())
        });
        sushy
    }

    /// Fills a secret's folder with the address, the login and any CA.
    pub fn write_secret(&self, folder: &Path) {
        write_login(folder, &self.address);
        if let Ok(authority) = fs::read_to_string(self.folder.path().join("ca.crt")) {
            write_key(folder, "ca.crt", &authority);
        }
    }

    /// How many resets it was sent, accepted or not. It logs a request before it answers.
    pub fn resets(&self) -> usize {
        self.log().lines().filter(|line| line.contains("POST /") && line.contains("ComputerSystem.Reset")).count()
    }

    /// `On` or `Off`. A reset shows here up to 11 s late.
    pub fn power_state(&self) -> String {
        let authorities: Vec<_> = [self.folder.path().join("ca.crt")].into_iter().filter(|ca| ca.exists()).collect();
        let client = reqwest::blocking::ClientBuilder::from(defib_common::https::builder(&authorities).unwrap())
            .no_proxy()
            .build()
            .unwrap();
        let request = client.get(format!("{}/redfish/v1/Systems/{UUID}", self.address));
        let body = request.basic_auth(USERNAME, Some(PASSWORD)).send().unwrap().text().unwrap();
        serde_json::from_str::<Value>(&body).unwrap()["PowerState"].as_str().unwrap().into()
    }

    fn log(&self) -> String {
        fs::read_to_string(self.folder.path().join("log")).unwrap()
    }
}

impl Drop for Sushy {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

fn emulator() -> PathBuf {
    let test = std::env::current_exe().unwrap();
    let program = test.ancestors().nth(3).unwrap().join("cluster/venv/bin/sushy-emulator");
    assert!(program.exists(), "sushy-emulator is not there; run `make test`");
    program
}
