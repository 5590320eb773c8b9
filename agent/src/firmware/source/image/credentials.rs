//! Finds a registry's login in a pull secret.

use std::collections::BTreeMap;

use base64::{Engine, engine::general_purpose::STANDARD};
use defib_common::text::listed;
use serde::Deserialize;

use super::reference::Reference;
use crate::secrets::{Login, Secret};

const DOCKER_CONFIG: &str = ".dockerconfigjson";

#[derive(Deserialize)]
struct DockerConfig {
    auths: BTreeMap<String, Entry>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Entry {
    auth: String,
    username: String,
    password: String,
}

pub fn login(secret: &Secret, image: &Reference) -> Result<Login, String> {
    match secret.get(DOCKER_CONFIG)? {
        Some(text) => {
            choose(&text, image).map_err(|error| format!("{DOCKER_CONFIG} in secret {} {error}", secret.name))
        }
        None => secret.login().map_err(|error| format!("{error}, or give it a {DOCKER_CONFIG}")),
    }
}

/// The entry for the image's registry whose path is the longest that the repository starts with.
fn choose(text: &str, image: &Reference) -> Result<Login, String> {
    // serde's own message may quote a value.
    let config: DockerConfig = serde_json::from_str(text)
        .map_err(|error| format!("is not JSON with \"auths\" (line {}); create it again", error.line()))?;
    let registry = canonical(&image.registry);
    let repository = format!("{}/", &image.repository);
    let entries = config.auths.iter().map(|(key, entry)| (split(key), entry));
    let matching = entries.filter(|((host, path), _)| *host == registry && repository.starts_with(path));
    let Some((_, entry)) = matching.max_by_key(|((_, path), _)| path.len()) else {
        let known = listed(config.auths.keys().map(|key| split(key)).map(|(host, path)| format!("{host}/{path}")));
        return Err(format!("has no login for {registry}/{repository} among [{known}]; add one"));
    };
    entry.login().ok_or_else(|| format!("has no usable login for {registry}; set auth to USER:PASSWORD in base64"))
}

/// Splits a key of `auths` into its host and its path. A path that is not empty ends in a slash.
fn split(key: &str) -> (String, String) {
    let address = key.split_once("://").map_or(key, |(_, rest)| rest);
    let address = address.rsplit('@').next().and_then(|rest| rest.split('?').next()).unwrap_or_default();
    let (host, path) = address.split_once('/').unwrap_or((address, ""));
    // `docker login` has long written the API's version as if it were a path.
    let mut segments = path.split('/').filter(|segment| !segment.is_empty()).peekable();
    segments.next_if(|segment| matches!(*segment, "v1" | "v2"));
    (canonical(host), segments.map(|segment| format!("{segment}/")).collect())
}

/// The host in lower case, with Docker Hub's aliases as `docker.io`.
fn canonical(host: &str) -> String {
    match host.to_ascii_lowercase().as_str() {
        "index.docker.io" | "registry-1.docker.io" | "registry.hub.docker.com" => "docker.io".into(),
        host => host.into(),
    }
}

impl Entry {
    fn login(&self) -> Option<Login> {
        let pair = match self.auth.trim() {
            "" => format!("{}:{}", self.username, self.password),
            auth => String::from_utf8(STANDARD.decode(auth).ok()?).ok()?,
        };
        let (username, password) = pair.trim_end_matches(['\r', '\n']).split_once(':')?;
        (!password.is_empty()).then(|| Login { username: username.into(), password: password.into() })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn user(keys: &[&str], image: &str) -> Option<String> {
        let entry = |(place, key): (usize, &&str)| format!(r#""{key}": {{"username": "u{place}", "password": "p"}}"#);
        let text = format!(r#"{{"auths": {{{}}}}}"#, listed(keys.iter().enumerate().map(entry)));
        choose(&text, &image.parse().unwrap()).ok().map(|login| login.username)
    }

    #[test]
    fn a_short_name_finds_the_login_under_any_alias_of_its_registry() {
        for key in ["https://index.docker.io/v1/", "docker.io", "registry-1.docker.io"] {
            assert_eq!(user(&[key], "firmware:1").as_deref(), Some("u0"));
            assert_eq!(user(&[key], "example.com/firmware:1"), None);
        }
    }

    #[test]
    fn the_longest_path_wins_and_matches_whole_segments_only() {
        let keys = ["example.com", "https://example.com/team", "example.com/team/gpu", "example.com:5000"];
        assert_eq!(user(&keys, "example.com/team/gpu:1").as_deref(), Some("u2"));
        assert_eq!(user(&keys, "example.com/team/gpus:1").as_deref(), Some("u1"));
        assert_eq!(user(&keys, "example.com/teams/gpu:1").as_deref(), Some("u0"));
        assert_eq!(user(&keys, "example.com:5000/team/gpu:1").as_deref(), Some("u3"));
    }
}
