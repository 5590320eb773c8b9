//! Files from a web server.

use defib_common::{resources::UrlSource, text::printable};
use reqwest::{
    StatusCode, Url,
    blocking::Client,
    header::{CONTENT_ENCODING, CONTENT_TYPE, HeaderMap, TRANSFER_ENCODING},
};

use super::{
    cache::Cached,
    download::Request,
    exchange::{self, Failure, redacted},
    job::{Job, Wanted},
    partial::Partial,
};

/// `has_several_files` is true if the whole request, with what the cache has served, names more than one file.
pub fn fetch(source: &UrlSource, has_several_files: bool, wanted: &[Wanted], job: &Job) -> Result<Vec<Cached>, String> {
    let base = Url::parse(&source.url).map_err(|error| format!("urlSource.url is not valid: {error}; correct it"))?;
    if !matches!(base.scheme(), "http" | "https") || !base.username().is_empty() || base.password().is_some() {
        return Err("urlSource.url must start with http:// or https:// and hold no login; correct it".into());
    }
    let is_folder = base.path().ends_with('/');
    if has_several_files && !is_folder {
        return Err(format!("{} is one file, and several are needed; give their folder, ending in /", redacted(&base)));
    }
    let client = exchange::client(job, None, false)?;
    let fetch_one = |file: &Wanted| {
        let mut url = base.clone();
        if is_folder && let Ok(mut segments) = url.path_segments_mut() {
            segments.pop_if_empty().push(file.name);
        }
        download(&client, &url, file, job).map_err(|error| format!("{}: {error}", redacted(&url)))
    };
    wanted.iter().map(fetch_one).collect()
}

fn download(client: &Client, url: &Url, file: &Wanted, job: &Job) -> Result<Cached, String> {
    let mut partial = Partial::new(job, "downloading", file.name)?;
    match Request::new(client, url.clone()).download(&mut partial, job) {
        Ok(headers) => {
            if let Some(what) = wrong_content(&headers)
                && !file.has_checksum(&partial.digest())
            {
                return Err(format!("the server sent {what} for {}; correct the URL or the server", file.name));
            }
            partial.commit(file)
        }
        Err(Failure::Transient(cause) | Failure::Permanent(cause)) => Err(cause),
        Err(Failure::Busy { status, .. }) => Err(format!("the server answered {status}")),
        Err(Failure::Refused { status, .. }) => {
            let remedy = match status {
                StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => "use an open URL, or a signed one that is current",
                _ => "check the file's name and the URL, which ends in / if it is a folder",
            };
            Err(format!("the server answered {status} for {}; {remedy}", file.name))
        }
    }
}

/// What the headers show the body to be, if that is not the file itself.
fn wrong_content(headers: &HeaderMap) -> Option<String> {
    let values = |name| {
        let lists =
            headers.get_all(name).into_iter().map(|list| String::from_utf8_lossy(list.as_bytes()).to_lowercase());
        lists.flat_map(|list| list.split([',', ';']).map(|value| value.trim().to_owned()).collect::<Vec<_>>())
    };
    if values(CONTENT_TYPE).any(|kind| kind == "text/html" || kind == "application/xhtml+xml") {
        return Some("a web page, such as one to sign in on,".into());
    }
    // S3 gives `aws-chunked` for what was uploaded in chunks, though it sends the plain bytes.
    let is_plain = |encoding: &String| ["", "identity", "chunked", "aws-chunked"].contains(&encoding.as_str());
    let encoding = values(CONTENT_ENCODING).chain(values(TRANSFER_ENCODING)).find(|encoding| !is_plain(encoding))?;
    Some(format!("a body encoded with {}, which was not asked for,", printable(&encoding, 40)))
}
