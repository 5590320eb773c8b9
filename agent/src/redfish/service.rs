//! Makes every request to a BMC, so that the password goes nowhere else and no POST goes twice.

use defib_common::https;
use std::{
    fmt,
    net::{Ipv4Addr, Ipv6Addr},
    time::{Duration, Instant},
};

use base64::{Engine, prelude::BASE64_STANDARD};
use defib_common::text::printable;
use reqwest::{
    StatusCode, Url,
    blocking::{Client, RequestBuilder},
    header::ACCEPT,
    redirect, retry,
};
use serde_json::Value;

use super::{
    PostError,
    address::{Address, LOCALHOST},
    answer::{Answer, items},
};
use crate::secrets::{Login, Secret, Secrets};

/// The time limit for one GET, with its redirects and its body. A busy BMC takes seconds over one resource.
const READ_LIMIT: Duration = Duration::from_secs(30);
/// The time limit for a whole collection, which is enough for a hundred members at a few seconds each.
const COLLECTION_LIMIT: Duration = Duration::from_secs(300);
const MAX_COLLECTION_BYTES: usize = 8 << 20;
const MAX_MEMBERS: usize = 512;
const MAX_PAGES: usize = 64;
const MAX_REDIRECTS: usize = 3;
const SKIP_VERIFY: &str = "insecureSkipTLSVerify";

/// The HTTP client for one BMC's Redfish service.
pub struct Service {
    address: Address,
    client: Client,
    login: Login,
    secret_name: String,
}

impl fmt::Display for Service {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "the BMC at {}", self.address)
    }
}

impl Service {
    pub fn new(address: Address, secrets: &Secrets, secret: &Secret) -> Result<Self, String> {
        let skips_verify = match secret.get(SKIP_VERIFY)?.as_deref().map(str::trim) {
            Some("true") => true,
            Some("false") | None => false,
            Some(_) => return Err(format!("{SKIP_VERIFY} in secret {} is unclear; write true or false", secret.name)),
        };
        let client = reqwest::blocking::ClientBuilder::from(https::builder(&secrets.authorities(Some(secret)))?)
            .tls_danger_accept_invalid_certs(skips_verify)
            .no_proxy()
            .resolve_to_addrs(LOCALHOST, &[(Ipv4Addr::LOCALHOST, 0).into(), (Ipv6Addr::LOCALHOST, 0).into()])
            .redirect(redirect::Policy::none())
            .retry(retry::never())
            // A POST on a connection that the BMC has dropped meanwhile would have an unknown outcome for no reason.
            .pool_max_idle_per_host(0)
            // Some BMCs match header names by case.
            .http1_title_case_headers()
            .build()
            .map_err(|error| format!("cannot make a Redfish client: {}; check ca.crt", https::explain(&error)))?;
        Ok(Self { address, client, login: secret.login()?, secret_name: secret.name.clone() })
    }

    /// Reads the service root. The password is not sent, so that a mistyped address that serves something else never
    /// sees it.
    pub fn root(&self) -> Result<Value, String> {
        let answer = self.get_as(&self.address.root, None)?;
        if answer.status != StatusCode::OK || !answer.body["Systems"].is_object() {
            return Err(format!(
                "{} is not a Redfish service with Systems: its root answered {}; enable Redfish, or correct the \
                 address in secret {}",
                self.address,
                self.describe(&answer),
                self.secret_name
            ));
        }
        Ok(answer.body)
    }

    /// Sends a GET with the login, and returns the answer whatever its status.
    pub fn get(&self, url: &Url) -> Result<Answer, String> {
        self.get_as(url, Some(&self.login))
    }

    /// The body of a resource. Fails unless the service gives the resource.
    pub fn read(&self, url: &Url) -> Result<Value, String> {
        Ok(self.resource(url)?.body)
    }

    /// Reads every member of a collection. A member that cannot be read is an error, since it may be the one that
    /// matters.
    pub fn members(&self, collection: &Url) -> Result<Vec<(Url, Value)>, String> {
        let over_limit = |what: &str| format!("{self} {what} for {}; restart the BMC", self.quote(collection.path()));
        let started = Instant::now();
        let mut size = 0;
        let mut read = |url: &Url| {
            if started.elapsed() > COLLECTION_LIMIT || size > MAX_COLLECTION_BYTES {
                return Err(over_limit("needs over 5 minutes or 8 MiB"));
            }
            let answer = self.resource(url)?;
            size += answer.size;
            Ok(answer.body)
        };
        let mut urls = Vec::new();
        let mut page_url = collection.clone();
        for _ in 0..MAX_PAGES {
            let page = read(&page_url)?;
            for member in items(&page["Members"]) {
                let url = self.resolve_from(&page_url, member["@odata.id"].as_str().unwrap_or_default())?;
                if !urls.contains(&url) {
                    urls.push(url);
                }
                if urls.len() > MAX_MEMBERS {
                    return Err(over_limit(&format!("lists over {MAX_MEMBERS} members")));
                }
            }
            match page["Members@odata.nextLink"].as_str().filter(|link| !link.is_empty()) {
                Some(link) => page_url = self.resolve_from(&page_url, link)?,
                None => return urls.into_iter().map(|url| read(&url).map(|member| (url, member))).collect(),
            }
        }
        Err(over_limit(&format!("has over {MAX_PAGES} pages")))
    }

    /// Sends a POST once, and returns the answer if its status is 2xx. `operation` names the request in errors, and
    /// `add_body` completes the request.
    pub fn post(
        &self,
        operation: &str,
        url: &Url,
        limit: Duration,
        add_body: impl FnOnce(RequestBuilder) -> RequestBuilder,
    ) -> Result<Answer, PostError> {
        let answer = send(add_body(self.client.post(url.clone())), Some(&self.login), limit).map_err(|error| {
            if error.is_connect() || error.is_builder() {
                PostError::Refused(self.unreachable(&error))
            } else {
                self.unknown(operation, &format!("its answer was lost: {}", https::explain(&error)))
            }
        })?;
        let refused = |why: String| Err(PostError::Refused(format!("{self} refused {operation}: {why}")));
        match answer.status.as_u16() {
            200..=299 => Ok(answer),
            301 | 307 | 308 => refused("it redirects, and a POST is never sent twice; update its firmware".into()),
            400..=499 | 501 => refused(self.describe_with_remedy(&answer)),
            // A 503 without a Redfish error comes from a web server in front, which may have passed the request on.
            503 if answer.body["error"].is_object() => refused(self.describe_with_remedy(&answer)),
            _ => Err(self.unknown(operation, &format!("it answered {}", self.describe(&answer)))),
        }
    }

    /// The error for a request that the BMC may or may not have acted on.
    pub fn unknown(&self, operation: &str, why: &str) -> PostError {
        PostError::Unknown(format!("{self} may have started {operation}, but {why}; read its log before trying again"))
    }

    /// The resource that `resource` links to under `name`.
    pub fn link(&self, resource: &Value, name: &str) -> Result<Url, String> {
        let link = resource[name]["@odata.id"].as_str();
        self.resolve(link.ok_or_else(|| format!("{self} offers no {name}; check its firmware and licence"))?)
    }

    pub fn resolve(&self, link: &str) -> Result<Url, String> {
        self.resolve_from(&self.address.root, link)
    }

    /// Makes text from the service fit to show. The credentials are masked, since a service can echo the request.
    pub fn quote(&self, text: &str) -> String {
        let Login { username, password } = &self.login;
        let token = BASE64_STANDARD.encode(format!("{username}:{password}"));
        printable(&text.replace(&token, "***").replace(password, "***"), 500)
    }

    /// The answer's status, and the messages in its body.
    pub fn describe(&self, answer: &Answer) -> String {
        match (answer.message_text(), &answer.problem) {
            (Some(text), _) => format!("{} ({})", answer.status, self.quote(&text)),
            (None, Some(problem)) if answer.status.is_success() => format!("{} with {problem}", answer.status),
            _ => answer.status.to_string(),
        }
    }

    /// Describes an answer that is an error, and says what the operator can do about it.
    pub fn describe_with_remedy(&self, answer: &Answer) -> String {
        let description = self.describe(answer);
        let name = &self.secret_name;
        match answer.status.as_u16() {
            401 => {
                format!("{description}; the credentials are wrong, so correct username and password in secret {name}")
            }
            403 => format!("{description}; give the account in secret {name} the right to do this"),
            _ => format!("{description}; see the BMC's log"),
        }
    }

    fn resource(&self, url: &Url) -> Result<Answer, String> {
        let answer = self.get(url)?;
        if answer.status != StatusCode::OK || !answer.body.is_object() || answer.body["error"].is_object() {
            return Err(format!(
                "{self} did not give {}: {}",
                self.quote(url.path()),
                self.describe_with_remedy(&answer)
            ));
        }
        Ok(answer)
    }

    /// Sends a GET, and follows the redirects that stay on this BMC.
    fn get_as(&self, url: &Url, login: Option<&Login>) -> Result<Answer, String> {
        let started = Instant::now();
        let mut url = url.clone();
        for _ in 0..=MAX_REDIRECTS {
            let limit = READ_LIMIT.saturating_sub(started.elapsed());
            let answer = send(self.client.get(url.clone()), login, limit).map_err(|error| self.unreachable(&error))?;
            match &answer.location {
                Some(location) if answer.status.is_redirection() => url = self.resolve_from(&url, location)?,
                _ => return Ok(answer),
            }
        }
        Err(format!("{self} keeps redirecting {}; restart the BMC", self.quote(url.path())))
    }

    fn resolve_from(&self, base: &Url, link: &str) -> Result<Url, String> {
        self.address.resolve(base, link).ok_or_else(|| {
            // Only the origin is shown, since the rest of a link can hold credentials of its own.
            let origin = base.join(link).ok().filter(|url| url.origin() != base.origin());
            match origin.map(|url| self.quote(&url.origin().ascii_serialization())) {
                Some(origin) => format!(
                    "{self} links to another host, {origin}, which is not followed; if that is the same BMC, make it \
                     the address in secret {}",
                    self.secret_name
                ),
                None => format!("{self} gave a malformed link; update its firmware"),
            }
        })
    }

    fn unreachable(&self, error: &reqwest::Error) -> String {
        let cause = https::explain(error);
        let name = &self.secret_name;
        if https::certificate_error(error).is_some() {
            return format!(
                "{self} is not trusted: {cause}; check ca.crt in secret {name}, or set {SKIP_VERIFY} there"
            );
        }
        format!("{self} does not answer: {cause}; check the network, and the address in secret {name}")
    }
}

fn send(request: RequestBuilder, login: Option<&Login>, limit: Duration) -> reqwest::Result<Answer> {
    // A request's own timeout spans the whole body, where a client's starts again with each read.
    let request = request.timeout(limit).header(ACCEPT, "application/json").header("OData-Version", "4.0");
    let request = match login {
        Some(login) => request.basic_auth(&login.username, Some(&login.password)),
        None => request,
    };
    request.send().map(Answer::receive)
}
