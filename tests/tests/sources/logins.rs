use std::io::Write;

use defib_tests::registry::{Layer, Registry, reply, reply_head, write_secret};

use super::*;

/// `me:hunter2`.
const BASIC: &str = "Basic bWU6aHVudGVyMg==";

fn node() -> Node {
    let node = Node::new();
    write_secret(node.config(), "pull", &[("username", "me"), ("password", "hunter2")]);
    node
}

fn manifest() -> Manifest {
    Manifest::image(&[Layer::of(&[(GFX, b"one")]).plain()])
}

fn challenge(tokens: &Server) -> String {
    format!(r#"WWW-Authenticate: Bearer realm="{}token?key=private",service="shop""#, tokens.url())
}

fn guarded_by(tokens: &Server) -> Server {
    let challenge = challenge(tokens);
    Server::start(move |request, stream| match request.header("authorization") {
        Some("Bearer t0ken") => manifest().serve(request, stream),
        _ => reply(stream, 401, &[&challenge], b""),
    })
}

#[test]
fn a_token_is_asked_for_once_with_the_login_or_without() {
    for (secret, sent, field) in [(Some("pull"), Some(BASIC), "token"), (None, None, "access_token")] {
        let grant = format!(r#"{{"{field}": "t0ken"}}"#);
        let tokens = Server::start(move |_, stream| reply(stream, 200, &[], grant.as_bytes()));
        assert_eq!(node().read(&image_at(&guarded_by(&tokens), secret)), b"one");
        let [asked] = &tokens.requests()[..] else { panic!("{:?}", tokens.requests()) };
        assert_eq!(asked.target, "/token?key=private&service=shop&scope=repository%3Afw%3Apull");
        assert_eq!(asked.header("authorization"), sent);
    }
}

#[test]
fn a_refused_login_or_token_ends_the_fetch_and_is_not_quoted() {
    for status in [401, 200] {
        let tokens = Server::start(move |_, stream| reply(stream, status, &[], br#"{"token": "w3ak"}"#));
        let error = node().refuses(&image_at(&guarded_by(&tokens), Some("pull")), &["secret pull was refused"]);
        assert!(["hunter2", "w3ak", "private"].iter().all(|secret| !error.contains(secret)), "{error}");
        assert_eq!(tokens.requests().len(), 1);
    }
}

#[test]
fn a_token_that_expires_during_a_blob_is_renewed_and_the_blob_resumed() {
    let tokens = Server::start(|asked, stream| {
        reply(stream, 200, &[], format!(r#"{{"token": "{}"}}"#, asked.number).as_bytes())
    });
    let (challenge, layer) = (challenge(&tokens), manifest().blobs.remove(1).bytes);
    let registry = Server::start(move |request, stream| match (request.header("authorization"), request.offset()) {
        (Some("Bearer 0"), None) if request.target.contains("blobs") => {
            reply_head(stream, 200, &[], Some(layer.len() as u64))?;
            stream.write_all(&layer[..600])
        }
        (Some("Bearer 0"), None) => manifest().serve(request, stream),
        (Some("Bearer 1"), Some(600)) => reply(
            stream,
            206,
            &[&format!("Content-Range: bytes 600-{}/{}", layer.len() - 1, layer.len())],
            &layer[600..],
        ),
        _ => reply(stream, 401, &[&challenge], b""),
    });
    assert_eq!(node().read(&image_at(&registry, None)), b"one");
}

#[test]
fn a_login_does_not_follow_a_redirect_nor_answer_its_target() {
    let tokens = Server::start(|_, stream| reply(stream, 200, &[], br#"{"token": "t0ken"}"#));
    let redirecting = |storage: &Server| {
        let location = format!("Location: {}hop", storage.url());
        Server::start(move |request, stream| match request.header("authorization") {
            Some(BASIC) if request.target.contains("blobs") => reply(stream, 307, &[&location], b""),
            Some(BASIC) => manifest().serve(request, stream),
            _ => reply(stream, 401, &[r#"WWW-Authenticate: Basic realm="test""#], b""),
        })
    };
    let storage = Server::start(|request, stream| match &*request.target {
        "/hop" => reply(stream, 302, &["Location: /layer"], b""),
        _ => reply(stream, 200, &[], &manifest().blobs[1].bytes),
    });
    assert_eq!(node().read(&image_at(&redirecting(&storage), Some("pull"))), b"one");
    let sent: Vec<_> = storage.requests().iter().map(|request| request.header("authorization").is_some()).collect();
    assert_eq!(sent, [false, false]);

    node().refuses(&image_at(&redirecting(&guarded_by(&tokens)), Some("pull")), &["401"]);
    assert!(tokens.requests().is_empty());
}

#[test]
fn a_docker_config_that_cannot_be_used_is_explained_and_not_quoted() {
    let (node, server) = (Node::new(), serving(manifest()));
    let unusable = format!(r#"{{"auths": {{"{}": {{"auth": "hunter2"}}}}}}"#, server.address());
    for (config, error) in [
        (r#"{"auths": "hunter2"}"#, "is not JSON"),
        (r#"{"auths": {"https://me:hunter2@other.example": {}}}"#, "among [other.example/]"),
        (&unusable, "no usable login"),
    ] {
        write_secret(node.config(), "pull", &[(".dockerconfigjson", config)]);
        assert!(!node.refuses(&image_at(&server, Some("pull")), &["secret pull", error]).contains("hunter2"));
    }
}

#[test]
fn a_login_for_a_registry_with_tls_never_travels_without_it() {
    let plain = Server::start(|_, stream| reply(stream, 200, &[], &manifest().blobs[1].bytes));
    let pull = |config: String| {
        let (registry, node) = (Registry::start_with(&config), Node::new());
        registry.write_pull_secret(node.config(), "pull");
        node.fetch(&image(&registry.push("fw:1", &manifest()), Some("pull"))).map(|fetched| fetched.files.len())
    };
    let error = pull(format!("auth: {{silly: {{realm: '{}token', service: shop}}}}", plain.url())).unwrap_err();
    assert!(error.contains("has no TLS") && plain.requests().is_empty(), "{error}");

    let redirect = format!("middleware: {{storage: [{{name: redirect, options: {{baseurl: '{}'}}}}]}}", plain.url());
    assert_eq!(pull(format!("{}\n{redirect}", Registry::LOGIN_CONFIG)), Ok(1));
    let [asked] = &plain.requests()[..] else { panic!("{:?}", plain.requests()) };
    assert_eq!(asked.header("authorization"), None);
}

#[test]
fn an_identity_token_under_a_wildcard_host_is_exchanged_for_an_access_token() {
    let tokens = Server::start(|_, stream| reply(stream, 200, &[], br#"{"access_token": "t0ken"}"#));
    let (node, registry) = (Node::new(), guarded_by(&tokens));
    // As `az acr login` writes it.
    let entry = r#"{"auth": "MDAwMDAwMDAtMDAwMC0wMDAwLTAwMDAtMDAwMDAwMDAwMDAwOg==", "identitytoken": "re+fresh"}"#;
    let config = format!(r#"{{"auths": {{"{}": {entry}}}}}"#, registry.address().replacen("127", "*", 1));
    write_secret(node.config(), "pull", &[(".dockerconfigjson", &config)]);
    assert_eq!(node.read(&image_at(&registry, Some("pull"))), b"one");
    let [asked] = &tokens.requests()[..] else { panic!("{:?}", tokens.requests()) };
    assert_eq!((&*asked.method, &*asked.target, asked.header("authorization")), ("POST", "/token?key=private", None));
    assert_eq!(
        asked.body,
        "service=shop&scope=repository%3Afw%3Apull&grant_type=refresh_token&client_id=defib&refresh_token=re%2Bfresh"
    );
}

#[test]
fn a_registry_that_asks_for_a_pause_gets_it() {
    let first_asked = std::sync::OnceLock::new();
    let registry = Server::start(move |request, stream| {
        if request.target == "/v2/" || first_asked.get_or_init(std::time::Instant::now).elapsed().as_secs() >= 2 {
            return manifest().serve(request, stream);
        }
        reply(stream, 429, &["Retry-After: 2"], b"")
    });
    assert_eq!(node().read(&image_at(&registry, None)), b"one");
    assert_eq!(registry.requests().iter().filter(|request| request.target.contains("manifests")).count(), 2);
}
