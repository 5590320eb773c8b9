//! What the tests of BlueField installs share: an installer to fetch, and a reading of what a card was given.

use std::{collections::BTreeMap, process::Command};

use base64::prelude::*;
use defib_agent::work::dpu_install::bfb;
use serde_json::Value;

use crate::{Output, registry::FileServer, resource};

/// Those of `--simulate=bluefield`.
pub const DPUS: [&str; 2] = ["0000:40:00.0", "0000:50:00.0"];

pub fn bundle() -> Vec<u8> {
    bfb::assemble(&[(1, b"boot loader"), (63, &[7; 5000]), (62, b"kernel")])
}

/// It serves `os.bfb`.
pub fn bundle_server() -> FileServer {
    FileServer::start(&[("os.bfb", &bundle())])
}

pub fn bundle_url(server: &FileServer) -> String {
    format!("{}/os.bfb", server.url().trim_end_matches('/'))
}

/// A BFB, a flavor and a set, each named `test`.
pub fn documents(server: &FileServer, flavor: &str, template: &str) -> String {
    let set = format!("dpuTemplate: {{spec: {{bfb: {{name: test}}, dpuFlavor: test, {template}}}}}");
    let bfb = format!("url: '{}'", bundle_url(server));
    [resource("BFB", &bfb), resource("DPUFlavor", flavor), resource("DPUSet", &set)].join("---\n")
}

/// Sources a bf.cfg as the installer does, with the card's disk in a folder, and then runs `script`.
pub fn source(config: &str, script: &str) -> String {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("bf.cfg"), config.replace("/mnt/", "disk/")).unwrap();
    let mut bash = Command::new("bash");
    bash.args(["-ec", &format!("bash -n bf.cfg; . ./bf.cfg; bfb_modify_os; {script}")]).current_dir(folder.path());
    let output = Output::of(bash);
    assert_eq!((output.code, output.stderr.as_str()), (0, ""));
    output.stdout
}

pub fn user_data(config: &str) -> String {
    source(config, "cat disk/var/lib/cloud/seed/nocloud-net/user-data")
}

/// What the first boot would write, by path.
pub fn files(config: &str) -> BTreeMap<String, String> {
    let settings: Value = serde_saphyr::from_str(&user_data(config)).unwrap();
    let decode = |file: &Value| String::from_utf8(BASE64_STANDARD.decode(file["content"].as_str().unwrap()).unwrap());
    let files = settings["write_files"].as_array().unwrap().iter();
    files.map(|file| (file["path"].as_str().unwrap().into(), decode(file).unwrap())).collect()
}
