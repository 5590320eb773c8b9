use std::{os::unix::fs::PermissionsExt, thread};

use defib_agent::firmware::source::verify;
use defib_tests::{eventually, registry::FileServer};

use super::*;

fn shelf() -> FileServer {
    FileServer::start(&[("a", &[1; 1000]), ("b", &[2; 1000]), ("c", &[3; 1000]), (GFX, b"one")])
}

#[test]
fn a_file_with_a_checksum_is_fetched_once_and_kept_private() {
    let (server, node) = (shelf(), Node::new());
    let request = checked(url(&server.url()), b"one");
    let path = node.fetch(&request).unwrap().files.remove(0).path;
    assert_eq!(path, node.path(&format!("cache/sha256-{}", Sha256Digest::of(b"one").hex())));
    let mode = |path: &Path| path.metadata().unwrap().permissions().mode() & 0o777;
    assert_eq!((mode(&path), mode(&node.path("cache"))), (0o600, 0o700));
    assert_eq!((node.read(&request), server.requests().len()), (b"one".into(), 1));

    let mixed =
        FetchRequest { files: [vec![("a".into(), None)], request.files, vec![("b".into(), None)]].concat(), ..request };
    let names: Vec<_> = node.fetch(&mixed).unwrap().files.into_iter().map(|file| file.name).collect();
    assert_eq!((names.join(" "), server.requests().len()), ("a gfx.bin b".into(), 3));
}

#[test]
fn a_damaged_file_is_removed_by_verify_and_replaced_by_a_fetch() {
    let (server, node) = (shelf(), Node::new());
    let request = checked(url(&server.url()), b"one");
    let file = node.fetch(&request).unwrap().files.remove(0);
    assert_eq!(verify(&file.path, &file.digest), Ok(()));
    fs::write(&file.path, "rot").unwrap();
    assert_eq!(node.read(&request), b"one");
    fs::write(&file.path, "rot").unwrap();
    let error = verify(&file.path, &file.digest).unwrap_err();
    assert!(error.contains("has been removed") && error.contains(Sha256Digest::of(b"rot").hex()), "{error}");
    assert!(verify(&file.path, &file.digest).unwrap_err().contains("cannot be read"));
}

#[test]
fn the_least_recently_used_file_goes_first_and_a_leased_one_never() {
    let (server, node) = (shelf(), Node::with(Limits { cache_bytes: 2500, ..Limits::default() }));
    let request = |name, byte| checked(named(url(&server.url()), &[name]), &[byte; 1000]);
    let fetch = |name, byte| node.fetch(&request(name, byte)).unwrap().files.remove(0);
    let (a, b) = (fetch("a", 1).path, fetch("b", 2).path);
    fetch("a", 1);
    let lease = fetch("c", 3).clone();
    assert_eq!((a.exists(), b.exists()), (true, false));
    fetch("a", 1);
    let second_lease = fetch("b", 2);
    assert_eq!((a.exists(), lease.path.exists()), (false, true));
    node.refuses(&request("a", 1), &["no room for a", "in use"]);
    drop(second_lease);
    assert!(fetch("a", 1).path.exists());
}

#[test]
fn a_disk_without_room_to_spare_or_a_cache_that_is_no_folder_is_named() {
    let server = shelf();
    let node = Node::with(Limits { spare_bytes: 1 << 60, ..Limits::default() });
    node.refuses(&url(&server.url()), &["no room for gfx.bin", "disk", "is full", "free at least"]);
    let node = Node::new();
    fs::write(node.path("cache"), "").unwrap();
    node.refuses(&url(&server.url()), &["cannot write to", "cache"]);
}

#[test]
fn what_a_crash_leaves_is_cleared_at_the_next_start() {
    let (server, node, survivor) = (shelf(), Node::new(), Node::new());
    node.read(&url(&server.url()));
    let whole = node.cached();
    server.stall();
    thread::scope(|scope| {
        scope.spawn(|| node.read(&named(url(&server.url()), &["a"])));
        server.wait_until_stalled();
        fs::create_dir(survivor.path("cache")).unwrap();
        for name in node.cached() {
            fs::copy(node.path("cache").join(&name), survivor.path("cache").join(&name)).unwrap();
        }
        server.release();
    });
    assert_eq!(survivor.cached().len(), 2);
    open_store(survivor.config());
    assert_eq!(survivor.cached(), whole);
}

#[test]
fn fetches_of_one_file_at_once_all_succeed_and_leave_one_copy() {
    let (server, node) = (shelf(), Node::new());
    server.stall();
    thread::scope(|scope| {
        let fetches = [(); 4].map(|()| scope.spawn(|| node.read(&url(&server.url()))));
        eventually(|| (server.requests().len() == 4).then_some(()).ok_or("not all have asked".into()));
        server.release();
        assert_eq!(fetches.map(|fetch| fetch.join().unwrap()), [b"one"; 4]);
    });
    assert_eq!(node.cached().len(), 1);
}
