//! The proxy variables belong to a whole process, so each fetch here runs in a child: this same test, run again.

use std::{env, io, net::TcpStream, process::Command, thread};

use defib_tests::registry::{FileServer, Registry, reply, reply_head};

use super::*;

const ORDER: &str = "DEFIB_TEST_FETCH";

fn fetch_in_child(node: &Node, request: &FetchRequest, variables: &[(&str, &str)]) {
    let order = serde_json::to_string(&(node.config(), &request.source)).unwrap();
    let mut child = Command::new(env::current_exe().unwrap());
    child.args(["--exact", "proxies::the_proxy_variables_are_obeyed"]);
    let output = child.env_clear().env(ORDER, order).envs(variables.iter().copied()).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stdout));
}

/// It tunnels to `registry` alone, and answers any other request itself.
fn proxy(registry: String) -> Server {
    Server::start(move |request, stream| {
        if request.method != "CONNECT" {
            return reply(stream, 200, &[], b"from the proxy");
        }
        let mut upstream = TcpStream::connect(&registry)?;
        reply_head(stream, 200, &[], None)?;
        let (mut from, mut to) = (stream.try_clone()?, upstream.try_clone()?);
        thread::spawn(move || io::copy(&mut from, &mut to));
        io::copy(&mut upstream, stream).map(drop)
    })
}

#[test]
fn the_proxy_variables_are_obeyed() {
    if let Ok(order) = env::var(ORDER) {
        let (folder, source): (PathBuf, _) = serde_json::from_str(&order).unwrap();
        open_store(&folder).fetch(&request(source), &drop, &AtomicBool::new(false)).unwrap();
        return;
    }
    let (registry, server, node) = (Registry::start(), FileServer::start(&[(GFX, b"direct")]), Node::new());
    let proxy = proxy(registry.address().into());
    let has = |content: &[u8]| node.cached().contains(&format!("sha256-{}", Sha256Digest::of(content).hex()));

    fetch_in_child(&node, &url(&server.url()), &[("HTTP_PROXY", &proxy.url()), ("NO_PROXY", "127.0.0.1")]);
    assert!(has(b"direct") && proxy.requests().is_empty());
    fetch_in_child(&node, &url(&server.url()), &[("HTTP_PROXY", &proxy.url())]);
    assert!(has(b"from the proxy"));

    registry.write_pull_secret(node.config(), "pull");
    let name = registry.push_image("fw:1", &[(GFX, b"tunnelled")]);
    fetch_in_child(&node, &image(&name, Some("pull")), &[("HTTPS_PROXY", &proxy.url())]);
    assert!(has(b"tunnelled"));
    assert_eq!(proxy.requests()[1].target, registry.address());
}
