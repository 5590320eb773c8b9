use std::{
    io::{self, Read, Write},
    net::TcpStream,
    sync::{Mutex, atomic::Ordering},
    thread,
    time::Instant,
};

use defib_tests::registry::{FileServer, Request, reply, reply_head};

use super::*;

const LENGTH: usize = 10_000;
const CUT: usize = 4000;
const FIRST_TAG: &str = r#"ETag: "1""#;

/// It breaks off its first answer, and leaves the later ones to `then`.
fn cut_once(header: &'static str, then: fn(&Request, &mut TcpStream) -> io::Result<()>) -> Server {
    Server::start(move |request, stream| {
        if request.number > 0 {
            return then(request, stream);
        }
        reply_head(stream, 200, &[header], Some(LENGTH as u64))?;
        stream.write_all(&firmware(CUT, 1))
    })
}

fn ranged(stream: &mut TcpStream, header: &str, offset: Option<usize>, seed: u8) -> io::Result<()> {
    let Some(offset) = offset else { return reply(stream, 200, &[header], &firmware(LENGTH, seed)) };
    let range = format!("Content-Range: bytes {offset}-{}/{LENGTH}", LENGTH - 1);
    reply(stream, 206, &[header, &range], &firmware(LENGTH, seed)[offset..])
}

fn endless() -> Server {
    Server::start(|_, stream| {
        reply_head(stream, 200, &[], None)?;
        io::copy(&mut io::repeat(7), stream).map(drop)
    })
}

#[test]
fn a_url_names_the_file_or_its_folder_and_keeps_its_query() {
    let (server, node) = (FileServer::start(&[("fw/gfx.bin", b"one"), ("fw/b", b"two")]), Node::new());
    assert_eq!(node.read(&url(&format!("{}fw/?sig=1", server.url()))), b"one");
    assert_eq!(server.requests()[0].target, "/fw/gfx.bin?sig=1");
    let file = url(&format!("{}fw/b", server.url()));
    assert_eq!(node.read(&file), b"two");
    node.refuses(&named(file.clone(), &[GFX, "b"]), &["several are needed"]);
    node.refuses(&named(file, &["../b"]), &["not a bare file name"]);
    node.refuses(&url("file:///gfx.bin"), &["http://"]);
    node.refuses(&request(NO_SOURCE), &["exactly one"]);
}

#[test]
fn a_permanent_error_is_not_tried_again_and_hides_the_query() {
    for (status, error) in [(404, "404 Not Found"), (401, "401"), (204, "204"), (200, "wrong checksum")] {
        let server = Server::start(move |_, stream| reply(stream, status, &[], b"one"));
        let request = checked(url(&format!("{}?sig=private", server.url())), b"two");
        assert!(!Node::new().refuses(&request, &[error, &server.url(), GFX]).contains("private"));
        assert_eq!(server.requests().len(), 1);
    }
}

#[test]
fn a_sign_in_page_or_an_encoded_body_is_not_taken_for_the_file_unless_its_checksum_says_so() {
    for (header, body, error) in [
        ("Content-Type: Text/HTML; charset=utf-8", &b"Please sign in"[..], "a web page"),
        ("Content-Type: application/octet-stream", b"\n<!DOCTYPE html><title>Sign in</title>", "a web page"),
        ("Content-Encoding: gzip", b"\x1f\x8b\x08", "encoded with gzip"),
        ("Content-Type: text/plain", b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
    ] {
        let server = Server::start(move |request, stream| match request.target.as_str() {
            "/login" => reply(stream, 200, &[header], body),
            _ => reply(stream, 302, &["Location: /login"], b""),
        });
        Node::new().refuses(&url(&server.url()), &[error, GFX]);
        assert_eq!(Node::new().read(&checked(url(&server.url()), body)), body);
    }
}

#[test]
fn a_busy_server_is_tried_a_few_times() {
    let busy_for = |tries| {
        Server::start(move |asked, stream| reply(stream, if asked.number < tries { 503 } else { 200 }, &[], b"one"))
    };
    assert_eq!(Node::new().read(&url(&busy_for(3).url())), b"one");
    Node::new().refuses(&url(&busy_for(4).url()), &["503", "tried 4 times"]);
}

#[test]
fn a_broken_download_resumes_where_it_stopped() {
    const DATE: &str = "Last-Modified: Mon, 01 Jan 2024 00:00:00 GMT";
    let by_tag = cut_once(FIRST_TAG, |request, stream| ranged(stream, FIRST_TAG, request.offset(), 1));
    let by_date = cut_once(DATE, |request, stream| ranged(stream, DATE, request.offset(), 1));
    for (server, header) in [(by_tag, FIRST_TAG), (by_date, DATE)] {
        assert!(Node::new().read(&url(&server.url())) == firmware(LENGTH, 1));
        let [_, second] = &server.requests()[..] else { panic!("{:?}", server.requests()) };
        assert_eq!((second.offset(), second.header("if-range")), (Some(CUT), header.split_once(": ").map(|it| it.1)));
    }
}

#[test]
fn two_versions_of_a_file_are_never_joined() {
    const WEAK_TAG: &str = r#"ETag: W/"1""#;
    for server in [
        cut_once(FIRST_TAG, |_, stream| ranged(stream, FIRST_TAG, None, 2)),
        cut_once(FIRST_TAG, |request, stream| ranged(stream, r#"ETag: "2""#, request.offset(), 2)),
        cut_once(FIRST_TAG, |request, stream| ranged(stream, FIRST_TAG, request.offset().map(|at| at - 1), 2)),
        cut_once(FIRST_TAG, |request, stream| match request.offset() {
            Some(_) => reply(stream, 416, &[], b""),
            None => ranged(stream, FIRST_TAG, None, 2),
        }),
        cut_once(WEAK_TAG, |request, stream| ranged(stream, WEAK_TAG, request.offset(), 2)),
        cut_once("Server: plain", |request, stream| ranged(stream, "Server: plain", request.offset(), 2)),
    ] {
        assert!(Node::new().read(&url(&server.url())) == firmware(LENGTH, 2), "{:?}", server.requests());
    }
}

#[test]
fn a_download_that_keeps_gaining_outlasts_the_count_of_tries() {
    const TOTAL: usize = 1_200_000;
    let content = firmware(TOTAL, 3);
    let server = Server::start(move |request, stream| {
        let (status, offset) = request.offset().map_or((200, 0), |offset| (206, offset));
        let range = format!("Content-Range: bytes {offset}-{}/{TOTAL}", TOTAL - 1);
        reply_head(stream, status, &[FIRST_TAG, &range], Some((TOTAL - offset) as u64))?;
        stream.write_all(&content[offset..][..200_000])
    });
    assert!(Node::new().read(&url(&server.url())) == firmware(TOTAL, 3));
    assert_eq!(server.requests().len(), 6);
}

#[test]
fn a_truncated_empty_endless_or_oversized_body_is_refused() {
    let node = Node::with(Limits { file_bytes: 1 << 20, ..Limits::default() });
    let announcing = |length| Server::start(move |_, stream| reply_head(stream, 200, &[], Some(length)));
    node.refuses(&url(&announcing(500).url()), &["cut short after 0 of 500 bytes"]);
    node.refuses(&url(&announcing(0).url()), &["gfx.bin is empty"]);
    node.refuses(&url(&announcing(1 << 40).url()), &["larger than the limit of 1.0 MiB"]);
    node.refuses(&url(&endless().url()), &["larger than the limit of 1.0 MiB"]);
    let circle = Server::start(|_, stream| reply(stream, 302, &["Location: /again"], b""));
    node.refuses(&url(&circle.url()), &["redirects more than 10 times"]);
}

#[test]
fn silence_and_a_trickle_both_end_the_fetch() {
    let node = Node::with(Limits { stall: Duration::from_millis(200), attempts: 1, ..Limits::default() });
    let mute = Server::start(|_, stream| stream.read(&mut [0]).map(drop));
    node.refuses(&url(&mute.url()), &["sent nothing for 200ms"]);
    let halting = FileServer::start(&[(GFX, b"four")]);
    halting.stall();
    node.refuses(&url(&halting.url()), &["sent nothing for 200ms"]);
    let hasty = Limits { pace_bytes: 1 << 40, pace_window: Duration::from_millis(20), ..Limits::default() };
    Node::with(hasty).refuses(&url(&endless().url()), &["too slow"]);
}

#[test]
fn a_stalled_fetch_reports_how_far_it_is_and_can_be_cancelled() {
    let (server, node) = (FileServer::start(&[(GFX, b"four")]), Node::new());
    server.stall();
    let (cancel, reports) = (AtomicBool::new(false), Mutex::new(Vec::new()));
    thread::scope(|scope| {
        let report = |text| reports.lock().unwrap().push(text);
        let fetch = scope.spawn({
            let (node, server, cancel) = (&node, &server, &cancel);
            move || node.store.fetch(&url(&server.url()), &report, cancel)
        });
        let first = defib_tests::eventually(|| reports.lock().unwrap().first().cloned().ok_or("no report".into()));
        assert_eq!(first, "downloading gfx.bin: 50% of 4 bytes");
        let cancelled = Instant::now();
        cancel.store(true, Ordering::Relaxed);
        assert_eq!(fetch.join().unwrap().unwrap_err(), "the fetch was cancelled");
        assert!(cancelled.elapsed() < Limits::default().stall / 2);
    });
    assert!(node.cached().is_empty());
}

#[test]
fn progress_comes_at_most_once_a_second() {
    let (server, node) = (FileServer::start(&[(GFX, &vec![1; 8 << 20])]), Node::new());
    let (reports, started) = (Mutex::new(0), Instant::now());
    node.store.fetch(&url(&server.url()), &|_| *reports.lock().unwrap() += 1, &AtomicBool::new(false)).unwrap();
    assert!((1..=1 + started.elapsed().as_secs()).contains(&reports.lock().unwrap()));
}
