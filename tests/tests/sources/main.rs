//! Fetching firmware, from a real registry and from servers and folders that misbehave.

mod archives;
mod cache;
mod downloads;
mod images;
mod logins;
mod proxies;
mod volumes;

use std::{
    fs,
    path::{Path, PathBuf},
    sync::atomic::AtomicBool,
    time::Duration,
};

use defib_agent::{
    firmware::source::{FetchRequest, Fetched, Limits, Store},
    secrets::Secrets,
};
use defib_common::{
    Sha256Digest,
    resources::{ContainerSource, FirmwareSource, UrlSource, VolumeSource},
};
use defib_tests::registry::{Manifest, Server};

const GFX: &str = "gfx.bin";
const NO_SOURCE: FirmwareSource = FirmwareSource { container_source: None, volume_source: None, url_source: None };

/// A store, with its config folder, firmware root and cache.
struct Node {
    folder: tempfile::TempDir,
    store: Store,
}

impl Node {
    fn new() -> Self {
        Self::with(Limits::default())
    }

    fn with(limits: Limits) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let store = open_store(folder.path()).with_limits(Limits { retry_pause: Duration::ZERO, ..limits });
        Self { folder, store }
    }

    fn config(&self) -> &Path {
        self.folder.path()
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn fetch(&self, request: &FetchRequest) -> Result<Fetched, String> {
        self.store.fetch(request, &drop, &AtomicBool::new(false))
    }

    #[track_caller]
    fn read(&self, request: &FetchRequest) -> Vec<u8> {
        let file = self.fetch(request).unwrap().files.remove(0);
        let bytes = fs::read(&file.path).unwrap();
        assert_eq!(file.digest, Sha256Digest::of(&bytes));
        bytes
    }

    /// The fetch must fail, say all of this on one line, and add nothing to the cache.
    #[track_caller]
    fn refuses(&self, request: &FetchRequest, words: &[&str]) -> String {
        let before = self.cached();
        let error = self.fetch(request).unwrap_err();
        assert!(words.iter().all(|word| error.contains(word)) && !error.contains('\n'), "{words:?} not in: {error}");
        assert!(self.cached().iter().all(|name| before.contains(name)), "{:?} left by: {error}", self.cached());
        error
    }

    fn cached(&self) -> Vec<String> {
        let entries = fs::read_dir(self.path("cache")).into_iter().flatten();
        entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect()
    }
}

fn open_store(folder: &Path) -> Store {
    Store::new(folder.join("cache"), folder.join("root"), Secrets::new(folder))
}

fn request(source: FirmwareSource) -> FetchRequest {
    FetchRequest { source, files: vec![(GFX.into(), None)] }
}

fn url(url: &str) -> FetchRequest {
    request(FirmwareSource { url_source: Some(UrlSource { url: url.into() }), ..NO_SOURCE })
}

fn volume(name: &str) -> FetchRequest {
    request(FirmwareSource { volume_source: Some(VolumeSource { name: name.into() }), ..NO_SOURCE })
}

fn image(name: &str, secret: Option<&str>) -> FetchRequest {
    let image_pull_secret = secret.map(Into::into);
    let image = ContainerSource { name: name.into(), insecure_skip_tls_verify: false, image_pull_secret };
    request(FirmwareSource { container_source: Some(image), ..NO_SOURCE })
}

fn insecure(mut request: FetchRequest) -> FetchRequest {
    request.source.container_source.as_mut().unwrap().insecure_skip_tls_verify = true;
    request
}

/// The image on a server that stands in for a registry.
fn image_at(server: &Server, secret: Option<&str>) -> FetchRequest {
    insecure(image(&format!("{}/fw:1", server.address()), secret))
}

fn serving(manifest: Manifest) -> Server {
    Server::start(move |request, stream| manifest.serve(request, stream))
}

fn named(request: FetchRequest, names: &[&str]) -> FetchRequest {
    FetchRequest { files: names.iter().map(|name| ((*name).into(), None)).collect(), ..request }
}

/// With the checksum of `content` on each file.
fn checked(mut request: FetchRequest, content: &[u8]) -> FetchRequest {
    request.files.iter_mut().for_each(|(_, checksum)| *checksum = Some(Sha256Digest::of(content)));
    request
}

/// Its period is prime, so a piece in the wrong place shows.
fn firmware(length: usize, seed: u8) -> Vec<u8> {
    (0..length).map(|place| (place % 251) as u8 ^ seed).collect()
}
