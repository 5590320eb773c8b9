//! Speaks to one repository of a registry, and logs in when it is asked to.

use std::cell::RefCell;

use base64::{Engine, engine::general_purpose::STANDARD};
use defib_common::{Sha256Digest, resources::ContainerSource};
use http_auth::ChallengeRef;
use reqwest::{
    StatusCode, Url,
    blocking::Client,
    header::{HeaderMap, HeaderValue},
};
use serde::Deserialize;

use super::{
    credentials::{self, Credential},
    manifest::Descriptor,
    reference::Reference,
};
use crate::{
    firmware::source::{
        download::{Request, Sink},
        exchange::{self, Answer, Failure, redacted},
        job::Job,
        limits::{MIB, size},
        partial::Partial,
    },
    secrets::Login,
};

/// The size of manifest that the distribution specification asks registries to accept.
const MAX_DOCUMENT_BYTES: u64 = 4 * MIB;
const MANIFEST_TYPES: &str = "application/vnd.oci.image.index.v1+json, application/vnd.oci.image.manifest.v1+json, \
    application/vnd.docker.distribution.manifest.list.v2+json, application/vnd.docker.distribution.manifest.v2+json";

pub struct Registry<'a> {
    job: &'a Job<'a>,
    client: Client,
    /// The registry's API root, which ends in `/v2/`.
    base: Url,
    repository: String,
    /// The name of the pull secret, and the login from it.
    login: Option<(String, Credential)>,
    authorization: RefCell<Option<HeaderValue>>,
}

#[derive(Deserialize)]
struct TokenResponse {
    token: Option<String>,
    access_token: Option<String>,
}

impl<'a> Registry<'a> {
    pub fn connect(source: &ContainerSource, image: &Reference, job: &'a Job<'a>) -> Result<Self, String> {
        let secret = source.image_pull_secret.as_deref().map(|name| job.secrets.open(name)).transpose()?;
        let login = match &secret {
            Some(secret) => Some((secret.name.clone(), credentials::find(secret, image)?)),
            None => None,
        };
        let client = exchange::client(job, secret.as_ref(), source.insecure_skip_tls_verify)?;
        let address = |scheme: &str| {
            Url::parse(&format!("{scheme}://{}/v2/", image.address()))
                .map_err(|error| format!("its registry's address is not valid: {error}; correct the name"))
        };
        let probe = |url: &Url| Answer::to(client.get(url.clone()), job).ok().map(|answer| answer.status.as_u16());
        let https_url = address("https")?;
        let http_url = address("http")?;
        let uses_http = source.insecure_skip_tls_verify
            && probe(&https_url).is_none()
            && matches!(probe(&http_url), Some(200 | 401));
        let base = if uses_http { http_url } else { https_url };
        Ok(Self { job, client, base, repository: image.repository.clone(), login, authorization: RefCell::new(None) })
    }

    /// Downloads a manifest by its digest if there is one, else by the tag. Returns its digest and its bytes.
    pub fn manifest(&self, tag: &str, digest: Option<&Sha256Digest>) -> Result<(Sha256Digest, Vec<u8>), String> {
        let (kind, name) = digest.map_or(("tag", tag.into()), |digest| ("manifest", digest.to_string()));
        let what = format!("{kind} {name}");
        let mut document = Document::default();
        let request = Request { accept: MANIFEST_TYPES, ..self.request(&format!("manifests/{name}"))? };
        let headers = self.get(request, &what, &mut document)?;
        let claimed = headers.get("docker-content-digest").and_then(|value| value.to_str().ok()?.parse().ok());
        let found = Sha256Digest::of(&document.0);
        if let Some(expected) = digest.or(claimed.as_ref()) {
            check_digest("the manifest", expected, &found)?;
        }
        Ok((found, document.0))
    }

    pub fn blob(&self, blob: &Descriptor, subject: &str) -> Result<Partial<'a>, String> {
        let mut partial = Partial::new(self.job, "downloading", subject)?;
        let request = Request { blob_bytes: Some(blob.size), ..self.request(&format!("blobs/{}", blob.digest))? };
        self.get(request, &format!("blob {}", blob.digest), &mut partial)?;
        check_digest(subject, &blob.digest, &partial.digest())?;
        Ok(partial)
    }

    fn request(&self, path: &str) -> Result<Request<'_>, String> {
        let url = self.base.join(&format!("./{}/{path}", self.repository));
        Ok(Request::new(&self.client, url.map_err(|error| format!("it makes no URL: {error}; correct the name"))?))
    }

    fn get(&self, mut request: Request, what: &str, sink: &mut dyn Sink) -> Result<HeaderMap, String> {
        let mut length_at_login = None;
        loop {
            request.authorization = self.authorization.borrow().clone();
            match request.download(sink, self.job) {
                Ok(headers) => return Ok(headers),
                // A token may expire during a long download, so another login is allowed whenever the download has
                // advanced since the last.
                Err(Failure::Refused { status: StatusCode::UNAUTHORIZED, challenges })
                    if !challenges.is_empty() && length_at_login < Some(sink.length()) =>
                {
                    length_at_login = Some(sink.length());
                    self.authorization.replace(Some(self.log_in(&challenges.join(", "))?));
                }
                Err(Failure::Refused { status: StatusCode::NOT_FOUND, .. }) => {
                    let repository = &self.repository;
                    return Err(format!("the registry has no {what} in {repository}; check the name, or push it"));
                }
                Err(failure) => return Err(self.explain(failure)),
            }
        }
    }

    /// The Authorization header that answers the challenges in a WWW-Authenticate header.
    fn log_in(&self, header: &str) -> Result<HeaderValue, String> {
        let challenges = http_auth::parse_challenges(header).unwrap_or_default();
        let offered = |scheme: &str| challenges.iter().find(|challenge| challenge.scheme.eq_ignore_ascii_case(scheme));
        match (offered("bearer"), offered("basic")) {
            (Some(challenge), _) => self.token(challenge),
            (None, Some(_)) => self.basic_authorization().ok_or_else(|| self.denied(StatusCode::UNAUTHORIZED)),
            (None, None) => Err("the registry offers neither a Basic nor a Bearer login; enable one".into()),
        }
    }

    fn basic_authorization(&self) -> Option<HeaderValue> {
        let (_, Credential::Password(Login { username, password })) = self.login.as_ref()? else { return None };
        sensitive(&format!("Basic {}", STANDARD.encode(format!("{username}:{password}"))))
    }

    fn token(&self, challenge: &ChallengeRef) -> Result<HeaderValue, String> {
        let parameter = |name: &str| {
            challenge.params.iter().find(|(key, _)| key.eq_ignore_ascii_case(name)).map(|(_, text)| text.to_unescaped())
        };
        let realm = parameter("realm").and_then(|realm| Url::parse(&realm).ok());
        let mut realm = realm.ok_or("the registry names no token service; correct its realm")?;
        let service = format!("the token service {}", redacted(&realm));
        if realm.scheme() != "https" && realm.scheme() != self.base.scheme() {
            return Err(format!("{service} has no TLS, and the registry has; give its realm an https address"));
        }
        let mut terms: Vec<_> = parameter("service").map(|service| ("service", service)).into_iter().collect();
        terms.push(("scope", format!("repository:{}:pull", self.repository)));
        let request = if let Some((_, Credential::IdentityToken(token))) = &self.login {
            let grant = [("grant_type", "refresh_token"), ("client_id", "defib"), ("refresh_token", token)];
            let form = form_urlencoded::Serializer::new(String::new()).extend_pairs(terms).extend_pairs(grant).finish();
            Request { form: Some(form), ..Request::new(&self.client, realm) }
        } else {
            realm.query_pairs_mut().extend_pairs(terms);
            Request { authorization: self.basic_authorization(), ..Request::new(&self.client, realm) }
        };
        let mut document = Document::default();
        request.download(&mut document, self.job).map_err(|failure| format!("{service}: {}", self.explain(failure)))?;
        let response = serde_json::from_slice::<TokenResponse>(&document.0).ok();
        let token =
            response.and_then(|response| response.token.filter(|token| !token.is_empty()).or(response.access_token));
        let header = token.and_then(|token| sensitive(&format!("Bearer {token}")));
        header.ok_or_else(|| format!("{service} gave no token; check the registry's realm"))
    }

    fn explain(&self, failure: Failure) -> String {
        match failure {
            Failure::Transient(cause) | Failure::Permanent(cause) => cause,
            Failure::Refused { status: status @ (StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN), .. } => {
                self.denied(status)
            }
            Failure::Busy { status, .. } => format!("the server answered {status}"),
            Failure::Refused { status, .. } => format!("the server answered {status}; check that it is a registry"),
        }
    }

    fn denied(&self, status: StatusCode) -> String {
        let repository = &self.repository;
        match &self.login {
            Some((secret, _)) => format!(
                "the login in secret {secret} was refused ({status}); correct it, and check that it may pull {repository}"
            ),
            None => format!("a login is needed ({status}); set imagePullSecret, and check that {repository} exists"),
        }
    }
}

fn sensitive(text: &str) -> Option<HeaderValue> {
    let mut value = HeaderValue::from_str(text).ok()?;
    value.set_sensitive(true);
    Some(value)
}

fn check_digest(subject: &str, expected: &Sha256Digest, found: &Sha256Digest) -> Result<(), String> {
    if expected != found {
        return Err(format!("{subject} is damaged: expected {expected}, found {found}; push the image again"));
    }
    Ok(())
}

/// A manifest or a token, held in memory.
#[derive(Default)]
struct Document(Vec<u8>);

impl Sink for Document {
    fn length(&self) -> u64 {
        self.0.len() as u64
    }

    fn set_total(&mut self, total: u64) -> Result<(), String> {
        if total > MAX_DOCUMENT_BYTES {
            let limit = size(MAX_DOCUMENT_BYTES);
            return Err(format!("a manifest or token is larger than the limit of {limit}; check the registry"));
        }
        Ok(())
    }

    fn append(&mut self, chunk: &[u8]) -> Result<(), String> {
        self.set_total(self.length() + chunk.len() as u64)?;
        self.0.extend_from_slice(chunk);
        Ok(())
    }

    fn clear(&mut self) -> Result<(), String> {
        self.0.clear();
        Ok(())
    }
}
