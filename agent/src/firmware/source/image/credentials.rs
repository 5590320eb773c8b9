//! Finds a registry's login in a pull secret.

use std::collections::BTreeMap;

use base64::{Engine, engine::general_purpose::STANDARD};
use defib_common::text::listed;
use regex::Regex;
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
    #[serde(rename = "identitytoken")]
    identity_token: String,
}

pub enum Credential {
    Password(Login),
    /// An OAuth 2 refresh token, as `az acr login` and `docker login` to some registries store.
    IdentityToken(String),
}

pub fn find(secret: &Secret, image: &Reference) -> Result<Credential, String> {
    match secret.get(DOCKER_CONFIG)? {
        Some(text) => {
            choose(&text, image).map_err(|error| format!("{DOCKER_CONFIG} in secret {} {error}", secret.name))
        }
        None => {
            secret.login().map(Credential::Password).map_err(|error| format!("{error}, or give it a {DOCKER_CONFIG}"))
        }
    }
}

/// The entry for the image's registry whose path is the longest that the repository starts with. A host that is
/// spelt out wins over a wildcard.
fn choose(text: &str, image: &Reference) -> Result<Credential, String> {
    // serde's own message may quote a value.
    let config: DockerConfig = serde_json::from_str(text)
        .map_err(|error| format!("is not JSON with \"auths\" (line {}); create it again", error.line()))?;
    let registry = canonical(&image.registry);
    let repository = format!("{}/", &image.repository);
    let entries = config.auths.iter().map(|(key, entry)| (split(key), entry));
    let matching = entries.filter(|((host, path), _)| host_matches(host, &registry) && repository.starts_with(path));
    let Some((_, entry)) = matching.max_by_key(|((host, path), _)| (*host == registry, path.len(), host.len())) else {
        let known = listed(config.auths.keys().map(|key| split(key)).map(|(host, path)| format!("{host}/{path}")));
        return Err(format!("has no login for {registry}/{repository} among [{known}]; add one"));
    };
    if !entry.identity_token.trim().is_empty() {
        return Ok(Credential::IdentityToken(entry.identity_token.trim().into()));
    }
    let unusable = || format!("has no usable login for {registry}; set auth to USER:PASSWORD in base64");
    entry.login().map(Credential::Password).ok_or_else(unusable)
}

/// Matches as the kubelet does: a `*` stands for any text within one label of the name, and the ports must be equal.
fn host_matches(pattern: &str, host: &str) -> bool {
    let (name, port) = pattern.split_at(pattern.find(':').unwrap_or(pattern.len()));
    let name = regex::escape(name).replace(r"\*", "[^.:]*");
    Regex::new(&format!("^{name}{}$", regex::escape(port))).is_ok_and(|pattern| pattern.is_match(host))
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
        match choose(&text, &image.parse().unwrap()) {
            Ok(Credential::Password(login)) => Some(login.username),
            _ => None,
        }
    }

    #[test]
    fn a_wildcard_stands_for_one_label_and_gives_way_to_a_host_that_is_spelt_out() {
        let keys = ["*.example.com", "eu.example.com", "*.dkr.ecr.*.amazonaws.com", "gpu-*.example.com:5000"];
        for (host, expected) in [
            ("us.example.com", Some("u0")),
            ("eu.example.com", Some("u1")),
            ("1.dkr.ecr.eu-west-1.amazonaws.com", Some("u2")),
            ("gpu-a.example.com:5000", Some("u3")),
            ("example.com", None),
            ("a.b.example.com", None),
            ("us.example.com:5000", None),
            ("us.example.com.example.org", None),
        ] {
            assert_eq!(user(&keys, &format!("{host}/firmware:1")).as_deref(), expected, "{host}");
        }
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
