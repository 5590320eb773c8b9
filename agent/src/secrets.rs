//! Credentials, from `secrets/NAME/KEY` in the config folder: the layout of a mounted Kubernetes Secret.
//!
//! They are read each time that they are needed, so a rotated one takes effect by itself. No error quotes a value.

use std::{
    fs,
    io::{self, Read},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use defib_common::text::decode;

/// The size limit of a Kubernetes Secret.
const MAX_BYTES: u64 = 1 << 20;
const CA_FILE: &str = "ca.crt";

#[derive(Clone, Debug)]
pub struct Secrets {
    config_dir: PathBuf,
}

#[derive(Clone, Debug)]
pub struct Secret {
    pub name: String,
    folder: PathBuf,
}

/// A user name and password. The type has no `Debug`, so that it cannot be logged.
#[derive(Clone)]
pub struct Login {
    pub username: String,
    pub password: String,
}

impl Secrets {
    pub fn new(config_dir: &Path) -> Self {
        Self { config_dir: config_dir.into() }
    }

    pub fn open(&self, name: &str) -> Result<Secret, String> {
        let folder = self.config_dir.join("secrets").join(name);
        if name.contains('/') || name.starts_with('.') || !folder.is_dir() {
            let remedy = "or in a cluster list it in the chart's agent.secrets";
            return Err(format!("there is no secret {name}; create the folder {}, {remedy}", folder.display()));
        }
        Ok(Secret { name: name.into(), folder })
    }

    /// The files that may hold private CAs: the config folder's own, and the secret's.
    pub fn authorities(&self, secret: Option<&Secret>) -> Vec<PathBuf> {
        let folders = [&self.config_dir].into_iter().chain(secret.map(|secret| &secret.folder));
        folders.map(|folder| folder.join(CA_FILE)).filter(|file| file.exists()).collect()
    }
}

impl Secret {
    /// Reads the value of `key`, without the line ending that an editor adds. A missing or empty file gives `None`.
    pub fn get(&self, key: &str) -> Result<Option<String>, String> {
        let path = self.folder.join(key);
        let refusal = |what: &str| format!("{} {what}", path.display());
        let unreadable = |error: io::Error| refusal(&format!("cannot be read: {error}"));
        let metadata = match fs::metadata(&path) {
            Ok(metadata) => metadata,
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            Err(error) => return Err(unreadable(error)),
        };
        if !metadata.is_file() || metadata.len() > MAX_BYTES {
            return Err(refusal("is not a file of at most 1 MiB"));
        }
        let has_other_owner = metadata.uid() != 0 && metadata.uid() != nix::unistd::geteuid().as_raw();
        // Root's group may read the file: the kubelet opens a Secret's files to a pod's fsGroup, which is root's here.
        let forbidden_mode_bits = if metadata.gid() == 0 { 0o027 } else { 0o077 };
        if has_other_owner || metadata.mode() & forbidden_mode_bits != 0 {
            return Err(refusal("is open to other users; chown it to root, and chmod 600"));
        }
        let mut bytes = Vec::new();
        fs::File::open(&path).and_then(|file| file.take(MAX_BYTES).read_to_end(&mut bytes)).map_err(unreadable)?;
        let text = decode(&bytes).ok_or_else(|| refusal("is not text; save it as UTF-8"))?;
        let value = text.trim_end_matches(['\r', '\n']);
        Ok(if value.is_empty() { None } else { Some(value.to_owned()) })
    }

    pub fn require(&self, key: &str) -> Result<String, String> {
        self.get(key)?
            .ok_or_else(|| format!("secret {} has no {key}; add {}", self.name, self.folder.join(key).display()))
    }

    pub fn login(&self) -> Result<Login, String> {
        Ok(Login { username: self.require("username")?, password: self.require("password")? })
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    #[test]
    fn a_value_is_read_as_editors_save_it_and_only_from_a_file_that_others_cannot_read() {
        let config = tempfile::tempdir().unwrap();
        fs::create_dir_all(config.path().join("secrets/bmc")).unwrap();
        let secrets = Secrets::new(config.path());
        let file = config.path().join("secrets/bmc/password");
        let read = |bytes: &[u8], mode| {
            fs::write(&file, bytes)
                .and_then(|()| fs::set_permissions(&file, fs::Permissions::from_mode(mode)))
                .unwrap();
            secrets.open("bmc")?.require("password")
        };
        for saved in [&b" p"[..], b" p\n", b"\xef\xbb\xbf p\r\n", b"\xff\xfe \0p\0\r\0\n\0"] {
            assert_eq!(read(saved, 0o600).as_deref(), Ok(" p"));
        }
        assert!(read(b"p", 0o644).unwrap_err().contains("chmod 600"));
        assert!(read(b"\n", 0o600).unwrap_err().contains("has no password"));
        assert!(["..", "../secrets/bmc", "other"].iter().all(|name| secrets.open(name).is_err()));
    }
}
