//! One HTTP request and its answer. A blocking read cannot be interrupted, so a thread does it, and the fetch waits on
//! a short queue where it can see a cancellation.

use std::{
    error::Error,
    sync::mpsc::{Receiver, RecvTimeoutError, SyncSender, sync_channel},
    time::{Duration, Instant},
};

use defib_common::https;
use reqwest::{
    StatusCode, Url,
    blocking::{Client, ClientBuilder, RequestBuilder},
    header::HeaderMap,
    redirect::Policy,
};

use super::{
    hash::each_chunk,
    job::{Job, TICK},
};
use crate::secrets::Secret;

const QUEUED_CHUNKS: usize = 8;

pub enum Failure {
    /// Another try may work.
    Transient(String),
    /// Another try may work, but the server has asked for none before `retry_after` has passed.
    Busy { status: StatusCode, retry_after: Duration },
    /// The server refused the request. `challenges` has its WWW-Authenticate headers, but only if it is the server that
    /// was asked, and not a redirect's target.
    Refused { status: StatusCode, challenges: Vec<String> },
    /// Another try would fail in the same way.
    Permanent(String),
}

impl From<String> for Failure {
    fn from(message: String) -> Self {
        Self::Permanent(message)
    }
}

enum ResponsePart {
    Head(StatusCode, HeaderMap),
    Chunk(Vec<u8>),
    End,
}

/// An HTTP response whose body is still being read.
pub struct Answer {
    pub status: StatusCode,
    pub headers: HeaderMap,
    parts: Receiver<Result<ResponsePart, Failure>>,
}

pub fn client(job: &Job, secret: Option<&Secret>, skip_verification: bool) -> Result<Client, String> {
    ClientBuilder::from(https::builder(&job.secrets.authorities(secret))?)
        .tls_danger_accept_invalid_certs(skip_verification)
        .redirect(Policy::none())
        // The fetch keeps the stall deadline itself. This timeout ends a reading thread that the fetch has abandoned.
        .timeout(job.limits.stall.saturating_mul(2))
        .build()
        .map_err(|error| format!("cannot set up HTTPS: {}", https::explain(&error)))
}

/// The URL for a message: without the login and the query, which may be secret.
pub fn redacted(url: &Url) -> String {
    format!("{}{}", url.origin().ascii_serialization(), url.path())
}

impl Answer {
    /// Sends the request, and waits for the response's headers.
    pub fn to(request: RequestBuilder, job: &Job) -> Result<Self, Failure> {
        let (sender, parts) = sync_channel(QUEUED_CHUNKS);
        let work = move || {
            let last = relay(request, &sender).map(|()| ResponsePart::End);
            let _ = sender.send(last);
        };
        let thread = std::thread::Builder::new().name("download".into());
        thread.spawn(work).map_err(|error| Failure::Transient(format!("cannot start a thread: {error}")))?;
        match next_part(&parts, job)? {
            ResponsePart::Head(status, headers) => Ok(Self { status, headers, parts }),
            _ => Err(Failure::Transient("the server sent no answer".into())),
        }
    }

    /// The next chunk of the body, or `None` at its end.
    pub fn chunk(&self, job: &Job) -> Result<Option<Vec<u8>>, Failure> {
        Ok(if let ResponsePart::Chunk(chunk) = next_part(&self.parts, job)? { Some(chunk) } else { None })
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }
}

/// Runs on the reading thread: sends the request, and queues the response's headers and chunks.
fn relay(request: RequestBuilder, sender: &SyncSender<Result<ResponsePart, Failure>>) -> Result<(), Failure> {
    let send = |part| sender.send(Ok(part)).map_err(|_| Failure::Permanent("the fetch has ended".into()));
    let response = request.send().map_err(|error| classify(&error))?;
    send(ResponsePart::Head(response.status(), response.headers().clone()))?;
    each_chunk(response, |error| classify(&error), |chunk| send(ResponsePart::Chunk(chunk.into())))
}

fn next_part(parts: &Receiver<Result<ResponsePart, Failure>>, job: &Job) -> Result<ResponsePart, Failure> {
    let started = Instant::now();
    while started.elapsed() < job.limits.stall {
        job.check_cancel()?;
        match parts.recv_timeout(TICK) {
            Ok(part) => return part,
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => return Err(Failure::Transient("the connection was lost".into())),
        }
    }
    Err(Failure::Transient(format!("the server sent nothing for {:?}", job.limits.stall)))
}

fn classify(error: &(dyn Error + 'static)) -> Failure {
    let cause = https::explain(error);
    match https::tls_error(error) {
        Some(rustls::Error::InvalidCertificate(_)) => Failure::Permanent(format!("the server is not trusted: {cause}")),
        Some(rustls::Error::InvalidMessage(_)) => Failure::Permanent(format!(
            "the server does not speak TLS: {cause}; for plain HTTP use http:// or set insecureSkipTLSVerify"
        )),
        _ => Failure::Transient(cause),
    }
}
