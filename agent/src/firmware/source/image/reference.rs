//! An image's name. oci-spec's parser would keep 12 MiB of compiled pattern for the rest of the agent's life.

use std::str::FromStr;

use defib_common::Sha256Digest;

const HUB: &str = "docker.io";

#[derive(Debug, PartialEq)]
pub struct Reference {
    pub registry: String,
    pub repository: String,
    pub tag: String,
    pub digest: Option<Sha256Digest>,
}

impl Reference {
    /// The host, with any port, at which the image's registry answers.
    pub fn address(&self) -> &str {
        if self.registry == HUB { "index.docker.io" } else { &self.registry }
    }
}

/// Whether `text` begins with a letter, a digit or `_`, and has besides those only characters from `punctuation`.
fn is_identifier(text: &str, punctuation: &str) -> bool {
    let is_plain = |character: char| character.is_ascii_alphanumeric() || character == '_';
    text.starts_with(is_plain) && text.chars().all(|character| is_plain(character) || punctuation.contains(character))
}

impl FromStr for Reference {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (name, digest) = text.split_once('@').map_or((text, None), |(name, digest)| (name, Some(digest)));
        let digest = digest.map(str::parse).transpose().map_err(|error| format!("{error}"))?;
        let is_host = |(first, _): &(&str, &str)| first.contains(['.', ':']) || *first == "localhost";
        let (registry, path) = name.split_once('/').filter(is_host).unwrap_or((HUB, name));
        let (repository, tag) = path.split_once(':').unwrap_or((path, "latest"));
        let (host, port) = registry.split_once(':').unwrap_or((registry, "443"));
        if !is_identifier(host, ".-") || port.parse::<u16>().is_err() {
            return Err("its registry is not a host or host:port".into());
        }
        if !repository.split('/').all(|part| is_identifier(part, ".-")) || repository != repository.to_lowercase() {
            return Err("its repository is not well formed".into());
        }
        if !is_identifier(tag, ".-") || tag.len() > 128 {
            return Err("its tag is not well formed".into());
        }
        let registry = if registry == "index.docker.io" { HUB } else { registry };
        let namespace = if registry == HUB && !repository.contains('/') { "library/" } else { "" };
        Ok(Self { registry: registry.into(), repository: format!("{namespace}{repository}"), tag: tag.into(), digest })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_short_name_means_the_default_registry_and_tag() {
        for (name, expected) in [
            ("fw", [HUB, "library/fw", "latest"]),
            ("team/fw:2", [HUB, "team/fw", "2"]),
            ("localhost/fw", ["localhost", "fw", "latest"]),
            ("r.example:5000/a/b:v1.2", ["r.example:5000", "a/b", "v1.2"]),
        ] {
            let Reference { registry, repository, tag, .. } = name.parse().unwrap();
            assert_eq!([registry, repository, tag], expected);
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn no_name_that_is_accepted_can_bend_the_url_that_is_made_of_it(name in "(r\\.x/)?([a1]{1,2}[./:]?){1,3}[./?#%@ é]{0,2}a?") {
            if let Ok(image) = name.parse::<Reference>() {
                let path = format!("/v2/{}/manifests/{}", image.repository, image.tag);
                let url = reqwest::Url::parse(&format!("https://{}{path}", image.address()));
                prop_assert!(url.ok().is_none_or(|url| url.path() == path));
            }
        }
    }
}
