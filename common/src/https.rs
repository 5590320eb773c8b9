//! What defib's HTTP clients share: trust in the system's CAs and the site's, and how they read a failure.

use std::{error::Error, io, path::PathBuf, time::Duration};

use jiff::{Timestamp, fmt::rfc2822::DateTimeParser};
use reqwest::{
    Certificate, ClientBuilder,
    header::{DATE, HeaderMap, RETRY_AFTER},
};
use rustls::CertificateError;

use crate::text::{decode, printable};

const CONNECT_LIMIT: Duration = Duration::from_secs(10);

/// `authorities` are files of PEM certificates.
pub fn builder(authorities: &[PathBuf]) -> Result<ClientBuilder, String> {
    // Installing fails only if a crypto provider is installed already.
    #[expect(deprecated, reason = "kube uses this provider, and a second would double the cryptography in the program")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    // reqwest's own verifier refuses to start on a host with no CAs, where a private one may be all that is needed.
    let system = rustls_native_certs::load_native_certs().certs;
    let is_usable =
        |der: &&rustls::pki_types::CertificateDer<'_>| rustls::RootCertStore::empty().add((*der).clone()).is_ok();
    let mut trusted: Vec<_> =
        system.iter().filter(is_usable).filter_map(|der| Certificate::from_der(der).ok()).collect();
    for file in authorities {
        let bytes = std::fs::read(file).map_err(|error| format!("{} cannot be read: {error}", file.display()))?;
        let bundle = decode(&bytes).and_then(|text| Certificate::from_pem_bundle(text.as_bytes()).ok());
        match bundle {
            Some(certificates) if !certificates.is_empty() => trusted.extend(certificates),
            _ => return Err(format!("{} holds no PEM certificate; export the CA's as PEM", file.display())),
        }
    }
    let user_agent = concat!("defib/", env!("CARGO_PKG_VERSION"));
    Ok(ClientBuilder::new().tls_certs_only(trusted).connect_timeout(CONNECT_LIMIT).user_agent(user_agent))
}

/// How long the server has asked to be left alone. A date is compared with the server's own, if it gives one.
pub fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    if let Ok(seconds) = headers.get(RETRY_AFTER)?.to_str().ok()?.trim().parse() {
        return Some(Duration::from_secs(seconds));
    }
    let date = |name| DateTimeParser::new().parse_timestamp(headers.get(name)?.as_bytes()).ok();
    date(RETRY_AFTER)?.duration_since(date(DATE).unwrap_or_else(Timestamp::now)).try_into().ok()
}

/// Describes an error by its innermost cause. The outer causes say little, and quote the URL, whose query may be
/// a credential.
pub fn explain(error: &(dyn Error + 'static)) -> String {
    let innermost = std::iter::successors(Some(error), |&cause| cause.source()).last().unwrap_or(error).to_string();
    let cause = printable(innermost.split(" for url (").next().unwrap_or_default(), 300);
    match certificate_error(error) {
        Some(CertificateError::UnknownIssuer) => format!("{cause}; put its CA in ca.crt"),
        _ => cause,
    }
}

/// Why the server's certificate was refused, if that is what failed.
pub fn certificate_error<'a>(error: &'a (dyn Error + 'static)) -> Option<&'a CertificateError> {
    match tls_error(error)? {
        rustls::Error::InvalidCertificate(why) => Some(why),
        _ => None,
    }
}

pub fn tls_error<'a>(error: &'a (dyn Error + 'static)) -> Option<&'a rustls::Error> {
    std::iter::successors(Some(error), |&cause| inner_error(cause)).find_map(|cause| cause.downcast_ref())
}

/// An `io::Error` leaves the error that it wraps out of its chain of sources.
fn inner_error<'a>(error: &'a (dyn Error + 'static)) -> Option<&'a (dyn Error + 'static)> {
    match error.downcast_ref::<io::Error>() {
        Some(wrapper) => Some(wrapper.get_ref()?),
        None => error.source(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retry_after_is_seconds_or_a_date_on_the_servers_clock() {
        let seconds = |value: &str| {
            let headers = [(RETRY_AFTER, value), (DATE, "Sun, 06 Nov 1994 08:49:37 GMT")];
            retry_after(&headers.map(|(name, value)| (name, value.parse().unwrap())).into_iter().collect())
                .map(|wait| wait.as_secs())
        };
        let values = ["120", "Sun, 06 Nov 1994 08:50:00 GMT", "Sun, 06 Nov 1994 08:00:00 GMT", "-1", "soon"];
        assert_eq!(values.map(seconds), [Some(120), Some(23), None, None, None]);
    }
}
