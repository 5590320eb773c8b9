//! Places for firmware to come from: a real registry, and web servers that misbehave to order. All are on loopback.

mod content;
mod file_server;
mod server;

use std::{
    fs::{self, File},
    os::unix::fs::PermissionsExt,
    path::Path,
    process::{Child, Command},
};

use base64::{Engine, engine::general_purpose::STANDARD};
use reqwest::blocking::{Client, RequestBuilder, Response};
use serde_json::json;

pub use self::{
    content::{Blob, Layer, Manifest},
    file_server::FileServer,
    server::{Request, Server, reply, reply_head},
};
use crate::{eventually, tools_path};

const SET_UP: &str = r#"
new="openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2"
$new -subj /CN=test-ca -keyout ca.key -out ca.crt
$new -subj /CN=registry -keyout tls.key -out tls.crt -CA ca.crt -CAkey ca.key \
    -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE
python=$(dirname "$(command -v docker-registry)")/../../../venv/bin/python
"$python" -c 'import bcrypt, sys; print(sys.argv[1], bcrypt.hashpw(sys.argv[2].encode(), bcrypt.gensalt(4)).decode(), sep=":")' \
    "$1" "$2" >htpasswd
"#;
const CONFIG: &str = "
version: 0.1
storage: {filesystem: {rootdirectory: storage}}
http: {addr: '127.0.0.1:0', tls: {certificate: tls.crt, key: tls.key}}
";

/// Debian's docker-registry, with TLS from a CA of its own, and one login.
pub struct Registry {
    folder: tempfile::TempDir,
    process: Child,
    address: String,
    client: Client,
}

impl Registry {
    pub const USERNAME: &str = "puller";
    pub const PASSWORD: &str = "open:sesame-7";

    pub const LOGIN_CONFIG: &str = "auth: {htpasswd: {realm: test, path: htpasswd}}";

    pub fn start() -> Self {
        Self::start_with(Self::LOGIN_CONFIG)
    }

    /// With these lines in its config.yml, in place of `LOGIN_CONFIG`.
    pub fn start_with(config: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let command = |program: &str| {
            let mut command = Command::new(program);
            command.env_clear().env("PATH", tools_path()).current_dir(&folder);
            command
        };
        let set_up = command("sh").args(["-ec", SET_UP, "sh", Self::USERNAME, Self::PASSWORD]).output().unwrap();
        assert!(set_up.status.success(), "{}", String::from_utf8_lossy(&set_up.stderr));
        fs::write(folder.path().join("config.yml"), format!("{CONFIG}{config}\n")).unwrap();
        let client = reqwest::blocking::ClientBuilder::from(
            defib_common::https::builder(&[folder.path().join("ca.crt")]).unwrap(),
        )
        .no_proxy()
        .build()
        .unwrap();
        let log_path = folder.path().join("log");
        let log = File::create(&log_path).unwrap();
        let mut serve = command("docker-registry");
        let process = serve.args(["serve", "config.yml"]).stdout(log.try_clone().unwrap()).stderr(log).spawn().unwrap();
        let mut registry = Self { folder, process, address: String::new(), client };
        registry.address = eventually(|| {
            let log = fs::read_to_string(&log_path).unwrap();
            assert!(registry.process.try_wait().unwrap().is_none(), "the registry has ended: {log}");
            let address = log.split_once("listening on ").and_then(|(_, rest)| rest.split_once(", tls"));
            address.map(|(address, _)| address.to_owned()).ok_or_else(|| log.clone())
        });
        registry
    }

    /// `127.0.0.1:PORT`.
    pub fn address(&self) -> &str {
        &self.address
    }

    /// An image with these files in /fwupdate. Returns its full name.
    pub fn push_image(&self, repo_and_tag: &str, files: &[(&str, &[u8])]) -> String {
        self.push(repo_and_tag, &Manifest::image(&[Layer::of(files).gzip()]))
    }

    /// Returns its full name.
    pub fn push(&self, repo_and_tag: &str, manifest: &Manifest) -> String {
        let (repository, tag) = repo_and_tag.split_once(':').unwrap();
        let base = format!("https://{}/v2/{repository}", self.address);
        for child in &manifest.children {
            self.push(&format!("{repository}:{}", child.digest()), child);
        }
        for blob in &manifest.blobs {
            let upload = send(self.client.post(format!("{base}/blobs/uploads/")));
            let location = upload.headers()["location"].to_str().unwrap();
            send(self.client.put(format!("{location}&digest={}", blob.digest())).body(blob.bytes.clone()));
        }
        let Blob { media_type, bytes, .. } = manifest.document.clone();
        send(self.client.put(format!("{base}/manifests/{tag}")).header("content-type", media_type).body(bytes));
        format!("{}/{repo_and_tag}", self.address)
    }

    /// The CA's certificate, as PEM.
    pub fn authority(&self) -> String {
        fs::read_to_string(self.folder.path().join("ca.crt")).unwrap()
    }

    pub fn docker_config(&self) -> String {
        let auth = STANDARD.encode(format!("{}:{}", Self::USERNAME, Self::PASSWORD));
        json!({"auths": {&self.address: {"auth": auth}}}).to_string()
    }

    /// Gives an agent's config folder a secret with the login and the CA.
    pub fn write_pull_secret(&self, config_dir: &Path, name: &str) {
        write_secret(config_dir, name, &[(".dockerconfigjson", &self.docker_config()), ("ca.crt", &self.authority())]);
    }
}

impl Drop for Registry {
    fn drop(&mut self) {
        let _ = self.process.kill().and_then(|()| self.process.wait());
    }
}

fn send(request: RequestBuilder) -> Response {
    let response = request.basic_auth(Registry::USERNAME, Some(Registry::PASSWORD)).send().unwrap();
    assert!(response.status().is_success(), "the push failed: {}", response.text().unwrap());
    response
}

pub fn write_secret(config_dir: &Path, name: &str, values: &[(&str, &str)]) {
    let folder = config_dir.join("secrets").join(name);
    fs::create_dir_all(&folder).unwrap();
    for (key, value) in values {
        fs::write(folder.join(key), value).unwrap();
        fs::set_permissions(folder.join(key), fs::Permissions::from_mode(0o600)).unwrap();
    }
}
