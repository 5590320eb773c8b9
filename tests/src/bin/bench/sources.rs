//! What a 1 GiB firmware file costs: the time to verify it, and the memory to fetch it.

use std::{
    fs::{self, File},
    io::{self, Write},
    path::Path,
    process::{Command, Stdio},
    sync::atomic::AtomicBool,
    time::Instant,
};

use defib_agent::{
    firmware::source::{FetchRequest, Store, verify},
    secrets::Secrets,
};
use defib_common::Sha256Digest;
use defib_tests::registry::{Server, reply, reply_head};
use flate2::{Compression, write::GzEncoder};
use serde_json::{Value, json};

use crate::table::{Row, Target, median};

pub const CHILD_FLAG: &str = "--fetch";
const FILE: &str = "gfx.bin";
const ROUNDS: usize = 7;

pub fn measure() -> Vec<Row> {
    // Beside the program, since /tmp may be memory.
    let folder = tempfile::tempdir_in(std::env::current_exe().unwrap().parent().unwrap()).unwrap();
    let (file, layer) = (folder.path().join(FILE), folder.path().join("layer"));
    write_firmware(&file);
    let digest = openssl_digest(&file);
    let verification = verification(&file, &digest);
    write_layer(&file, &layer);
    let server = serve(&file, &layer);
    let url = json!({"urlSource": {"url": server.url()}});
    let image =
        json!({"containerSource": {"name": format!("{}/fw:1", server.address()), "insecureSkipTLSVerify": true}});
    let memory = |way, source| fetch_memory(way, &json!([source, digest]), folder.path());
    vec![verification, memory("over HTTP", url), memory("as a gzip layer", image)]
}

/// Half noise and half padding, so that it compresses about as firmware does.
fn write_firmware(path: &Path) {
    let noise = (0u32..1 << 14).flat_map(|count| <sha2::Sha256 as sha2::Digest>::digest(count.to_le_bytes()));
    let mut mebibyte: Vec<u8> = noise.collect();
    mebibyte.resize(1 << 20, 0xff);
    let mut file = File::create(path).unwrap();
    (0..1024).for_each(|_| file.write_all(&mebibyte).unwrap());
    file.sync_all().unwrap();
}

fn write_layer(file: &Path, layer: &Path) {
    let mut archive = tar::Builder::new(GzEncoder::new(File::create(layer).unwrap(), Compression::fast()));
    archive.append_path_with_name(file, format!("fwupdate/{FILE}")).unwrap();
    archive.into_inner().unwrap().finish().unwrap();
}

fn openssl_digest(file: &Path) -> Sha256Digest {
    let output = Command::new("openssl").args(["dgst", "-sha256", "-binary"]).arg(file).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    Sha256Digest::from_hash(&output.stdout)
}

fn verification(file: &Path, digest: &Sha256Digest) -> Row {
    let seconds = |work: &dyn Fn()| {
        let started = Instant::now();
        work();
        started.elapsed().as_secs_f64()
    };
    // In turns, so that a busy spell on the host slows both.
    let round = |_| (seconds(&|| verify(file, digest).unwrap()), seconds(&|| drop(openssl_digest(file))));
    let (ours, theirs) = (0..ROUNDS).map(round).unzip();
    Row {
        name: format!("verify 1 GiB, median of {ROUNDS}"),
        unit: "s",
        figure: median(ours),
        baseline_name: "openssl dgst -sha256",
        baseline: median(theirs),
        target: Target::Times(1.2),
    }
}

/// As a web server and as a registry.
fn serve(file: &Path, layer: &Path) -> Server {
    let (media_type, size) = ("application/vnd.oci.image.layer.v1.tar+gzip", layer.metadata().unwrap().len());
    let layers = json!([{"mediaType": media_type, "digest": openssl_digest(layer), "size": size}]);
    let manifest = json!({"schemaVersion": 2, "layers": layers}).to_string();
    let (file, layer) = (file.to_owned(), layer.to_owned());
    Server::start(move |request, stream| {
        let path = match &request.target {
            target if target.ends_with(FILE) => &file,
            target if target.contains("/blobs/") => &layer,
            _ => return reply(stream, 200, &[], manifest.as_bytes()),
        };
        reply_head(stream, 200, &[], Some(path.metadata()?.len()))?;
        io::copy(&mut File::open(path)?, stream).map(drop)
    })
}

/// A process's peak never falls, so each fetch has a fresh one.
fn fetch_memory(way: &str, request: &Value, folder: &Path) -> Row {
    let cache = tempfile::tempdir_in(folder).unwrap();
    let mut child = Command::new(std::env::current_exe().unwrap());
    child.args([CHILD_FLAG, &request.to_string()]).arg(cache.path()).env("NO_PROXY", "127.0.0.1");
    let output = child.stderr(Stdio::inherit()).output().unwrap();
    assert!(output.status.success(), "the fetch {way} failed");
    let (baseline, figure) = serde_json::from_slice(&output.stdout).unwrap();
    let name = format!("peak memory, fetching 1 GiB {way}");
    Row { name, unit: "MiB", figure, baseline_name: "before the fetch", baseline, target: Target::Above(20.0) }
}

/// Prints the resident memory before, and its peak.
pub fn fetch_as_child(request: &str, folder: &Path) {
    let (source, digest) = serde_json::from_str(request).unwrap();
    let request = FetchRequest { source, files: vec![(FILE.into(), Some(digest))] };
    let before = status_mebibytes("VmRSS:");
    let store = Store::new(folder.into(), folder.into(), Secrets::new(folder));
    store.fetch(&request, &drop, &AtomicBool::new(false)).unwrap();
    println!("{}", json!([before, status_mebibytes("VmHWM:")]));
}

fn status_mebibytes(field: &str) -> f64 {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let kibibytes = status.split_whitespace().skip_while(|word| *word != field).nth(1).unwrap();
    kibibytes.parse::<f64>().unwrap() / 1024.0
}
