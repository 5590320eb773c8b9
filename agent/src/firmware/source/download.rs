//! The one routine that downloads: it follows redirects, tries again, resumes, and gives up on a trickle.

use std::time::{Duration, Instant};

use defib_common::{backoff, https};
use reqwest::{
    StatusCode, Url,
    blocking::Client,
    header::{
        ACCEPT, ACCEPT_ENCODING, AUTHORIZATION, CONTENT_TYPE, HeaderMap, HeaderValue, IF_RANGE, RANGE, WWW_AUTHENTICATE,
    },
};

use super::{
    exchange::{Answer, Failure, redacted},
    job::Job,
    limits::{MIB, size},
};

const MAX_REDIRECTS: usize = 10;

/// Where a response's body goes. The sink enforces the limit on size.
pub trait Sink {
    fn length(&self) -> u64;
    fn set_total(&mut self, total: u64) -> Result<(), String>;
    fn append(&mut self, chunk: &[u8]) -> Result<(), String>;
    fn clear(&mut self) -> Result<(), String>;
}

pub struct Request<'a> {
    pub client: &'a Client,
    pub url: Url,
    pub accept: &'a str,
    /// The Authorization header, which is sent only to the scheme, host and port of `url`.
    pub authorization: Option<HeaderValue>,
    /// A URL-encoded form, which makes the request a POST. It holds a credential, so it too goes only to that origin.
    pub form: Option<String>,
    /// The size of a registry's blob. The caller checks a blob's digest, so it may be resumed unconditionally, and come
    /// over any scheme.
    pub blob_bytes: Option<u64>,
}

/// The state of one download, kept across its tries.
struct Transfer<'a> {
    request: &'a Request<'a>,
    job: &'a Job<'a>,
    /// The ETag or date of the bytes that the sink holds.
    version: Option<String>,
    total: Option<u64>,
    /// Whether the last try went on from where the one before had stopped.
    has_resumed: bool,
    window_start: Instant,
    window_bytes: u64,
}

impl<'a> Request<'a> {
    pub fn new(client: &'a Client, url: Url) -> Self {
        Self { client, url, accept: "*/*", authorization: None, form: None, blob_bytes: None }
    }

    /// Downloads into `sink`, and returns the response's headers. It retries by itself, and so never returns
    /// `Failure::Transient` or `Failure::Busy`.
    pub fn download(&self, sink: &mut dyn Sink, job: &Job) -> Result<HeaderMap, Failure> {
        let mut transfer = Transfer {
            request: self,
            job,
            version: None,
            total: self.blob_bytes,
            has_resumed: false,
            window_start: Instant::now(),
            window_bytes: 0,
        };
        let mut failures = 0;
        let mut furthest_length = sink.length();
        loop {
            let (cause, asked_pause) = match transfer.attempt(sink) {
                Err(Failure::Transient(cause)) => (cause, Duration::ZERO),
                Err(Failure::Busy { status, retry_after }) => {
                    (format!("the server answered {status}"), retry_after.min(job.limits.longest_retry_after))
                }
                outcome => return outcome,
            };
            // A try that began again from nothing must get well past the last, or it could repeat itself for ever.
            if sink.length() > furthest_length && (transfer.has_resumed || sink.length() >= furthest_length + MIB) {
                failures = 0;
                furthest_length = sink.length();
            }
            failures += 1;
            if failures >= job.limits.attempts {
                let remedy = "check the server, and the network or proxy on the way to it";
                return Err(format!("{cause} (tried {failures} times); {remedy}").into());
            }
            job.pause(backoff(job.limits.retry_pause, failures - 1, Duration::MAX).max(asked_pause))?;
            // A pause that the server has asked for does not make the download a slow one.
            transfer.window_start += asked_pause;
        }
    }
}

impl Transfer<'_> {
    fn attempt(&mut self, sink: &mut dyn Sink) -> Result<HeaderMap, Failure> {
        let can_resume = self.version.is_some() || self.request.blob_bytes.is_some();
        let offset = if can_resume { sink.length() } else { 0 };
        self.has_resumed = true;
        let mut answer = self.ask(offset)?;
        if offset > 0 && answer.status != StatusCode::OK && !self.is_continued_by(&answer, offset) {
            answer = self.ask(0)?;
            self.start_again(&answer, sink)?;
        } else if offset == 0 || answer.status == StatusCode::OK {
            self.start_again(&answer, sink)?;
        }
        let cause = match self.receive(&answer, sink) {
            Ok(()) if self.total.is_none_or(|total| sink.length() == total) => return Ok(answer.headers),
            Ok(()) => "the body ended early".into(),
            Err(Failure::Transient(cause)) => cause,
            Err(failure) => return Err(failure),
        };
        let total = self.total.map(|total| format!(" of {total}")).unwrap_or_default();
        Err(Failure::Transient(format!("the download was cut short after {}{total} bytes: {cause}", sink.length())))
    }

    /// Whether the answer continues the same file from `offset`. Some servers honour Range and ignore If-Range, so the
    /// version is compared here too.
    fn is_continued_by(&self, answer: &Answer, offset: u64) -> bool {
        let range = answer.header("content-range").and_then(|range| {
            let (span, total) = range.strip_prefix("bytes ")?.split_once('/')?;
            Some((span.split_once('-')?.0.parse::<u64>().ok()?, total.parse::<u64>().ok()?))
        });
        answer.status == StatusCode::PARTIAL_CONTENT
            && range.is_some_and(|(start, total)| start == offset && self.total == Some(total))
            && (self.request.blob_bytes.is_some() || version(answer) == self.version)
    }

    fn start_again(&mut self, answer: &Answer, sink: &mut dyn Sink) -> Result<(), Failure> {
        if answer.status != StatusCode::OK {
            return Err(Failure::Refused { status: answer.status, challenges: Vec::new() });
        }
        sink.clear()?;
        self.has_resumed = false;
        self.total = self.request.blob_bytes.or_else(|| answer.header("content-length")?.parse().ok());
        // With no length, nothing would show that a resumed body has reached the end.
        let is_resumable_by_version = self.request.blob_bytes.is_none() && self.total.is_some();
        self.version = if is_resumable_by_version { version(answer) } else { None };
        if let Some(total) = self.total {
            sink.set_total(total)?;
        }
        Ok(())
    }

    fn receive(&mut self, answer: &Answer, sink: &mut dyn Sink) -> Result<(), Failure> {
        while let Some(chunk) = answer.chunk(self.job)? {
            if let Some(total) = self.total.filter(|total| sink.length() + chunk.len() as u64 > *total) {
                return Err(format!("the server sends more than the {total} bytes announced; publish it again").into());
            }
            sink.append(&chunk)?;
            self.keep_pace(chunk.len() as u64)?;
        }
        Ok(())
    }

    /// Counts bytes that have arrived, and fails if the download is too slow.
    fn keep_pace(&mut self, bytes: u64) -> Result<(), String> {
        let limits = self.job.limits;
        self.window_bytes += bytes;
        if self.window_bytes >= limits.pace_bytes {
            self.window_start = Instant::now();
            self.window_bytes = 0;
        } else if self.window_start.elapsed() > limits.pace_window {
            let least = size(limits.pace_bytes);
            let window = limits.pace_window;
            return Err(format!("the download is too slow: under {least} in {window:?}; use a nearer server"));
        }
        Ok(())
    }

    /// Requests the body from `offset` on, and follows redirects. The answer is a success, or a refusal of the range.
    fn ask(&self, offset: u64) -> Result<Answer, Failure> {
        let Request { client, url: original_url, accept, authorization, form, blob_bytes } = self.request;
        let mut url = original_url.clone();
        for _ in 0..=MAX_REDIRECTS {
            let is_same_origin = url.origin() == original_url.origin();
            let request = match form {
                Some(form) if is_same_origin => client
                    .post(url.clone())
                    .header(CONTENT_TYPE, "application/x-www-form-urlencoded")
                    .body(form.clone()),
                _ => client.get(url.clone()),
            };
            let mut request = request.header(ACCEPT, *accept).header(ACCEPT_ENCODING, "identity");
            if is_same_origin && let Some(authorization) = authorization {
                request = request.header(AUTHORIZATION, authorization);
            }
            if offset > 0 {
                request = request.header(RANGE, format!("bytes={offset}-"));
                if let Some(version) = &self.version {
                    request = request.header(IF_RANGE, version);
                }
            }
            let answer = Answer::to(request, self.job)?;
            let location = if answer.status.is_redirection() { answer.header("location") } else { None };
            let Some(location) = location else { return check_status(answer, is_same_origin) };
            let next = url.join(location).ok().filter(|next| matches!(next.scheme(), "http" | "https"));
            let next = next.ok_or_else(|| "the server redirects to no HTTP address; correct the server".to_owned())?;
            if url.scheme() == "https" && next.scheme() == "http" && blob_bytes.is_none() {
                return Err(format!("the server redirects to {}, which has no TLS; use https", redacted(&next)).into());
            }
            url = next;
        }
        Err(format!("the server redirects more than {MAX_REDIRECTS} times; correct the server").into())
    }
}

fn check_status(answer: Answer, is_same_origin: bool) -> Result<Answer, Failure> {
    let status = answer.status;
    match status.as_u16() {
        200 | 206 | 416 => Ok(answer),
        429 | 503 if let Some(retry_after) = https::retry_after(&answer.headers) => {
            Err(Failure::Busy { status, retry_after })
        }
        408 | 429 | 500..=599 => Err(Failure::Transient(format!("the server answered {status}"))),
        _ => {
            let challenges = if is_same_origin {
                let values = answer.headers.get_all(WWW_AUTHENTICATE).iter();
                values.filter_map(|value| value.to_str().ok()).map(Into::into).collect()
            } else {
                Vec::new()
            };
            Err(Failure::Refused { status, challenges })
        }
    }
}

/// The ETag or date to send in If-Range. A weak ETag may not be sent there, and rules out the date too.
fn version(answer: &Answer) -> Option<String> {
    answer.header("etag").or(answer.header("last-modified")).filter(|tag| !tag.starts_with("W/")).map(Into::into)
}
