use defib_tests::registry::{Blob, Layer, Registry, reply, write_secret};

use super::*;

fn start() -> (Registry, Node) {
    let (registry, node) = (Registry::start(), Node::new());
    registry.write_pull_secret(node.config(), "pull");
    (registry, node)
}

fn pull(name: &str) -> FetchRequest {
    image(name, Some("pull"))
}

fn holding(content: &str) -> Manifest {
    Manifest::image(&[Layer::of(&[(GFX, content.as_bytes())]).gzip()])
}

#[test]
fn every_kind_of_image_and_artifact_gives_its_files_in_the_order_asked() {
    let (registry, content) = (Registry::start(), firmware(300_000, 1));
    let files = [(GFX, &content[..]), ("data.bin", b"data")];
    let layer = Layer::of(&files);
    let titled = Blob { title: Some("layer.tar.gz".into()), ..layer.gzip() };
    let images = [layer.gzip(), layer.zstd(), layer.plain(), titled].map(|blob| Manifest::image(&[blob]));
    for manifest in images.into_iter().chain([Manifest::docker_image(&layer), Manifest::artifact(&files)]) {
        let (node, name) = (Node::new(), registry.push("team/fw:1", &manifest));
        registry.write_pull_secret(node.config(), "pull");
        let fetched = node.fetch(&named(pull(&name), &["data.bin", GFX])).unwrap();
        assert_eq!(fetched.image, Some(format!("{name}@{}", manifest.digest())));
        let found: Vec<_> = fetched.files.iter().map(|file| (&*file.name, fs::read(&file.path).unwrap())).collect();
        assert!(found == [("data.bin", b"data".into()), (GFX, content.clone())]);
        assert_eq!(node.cached().len(), 2);
    }
}

#[test]
fn a_pinned_name_keeps_its_content_when_the_tag_moves() {
    let (registry, node) = start();
    let name = registry.push_image("fw:1", &[(GFX, b"old")]);
    let pinned = node.fetch(&pull(&name)).unwrap().image.unwrap();
    registry.push_image("fw:1", &[(GFX, b"new")]);
    assert_eq!((node.read(&pull(&name)), node.read(&pull(&pinned))), (b"new".into(), b"old".into()));
    assert_eq!(node.fetch(&pull(&pinned)).unwrap().image.as_ref(), Some(&pinned));
    drop(registry);
    assert_eq!(node.fetch(&checked(pull(&pinned), b"old")).unwrap().image, Some(pinned));
    assert_eq!(node.fetch(&checked(pull(&name), b"new")).unwrap().image, None);
}

#[test]
fn an_index_gives_this_platform_or_else_its_only_image() {
    let (registry, node) = start();
    let host = if cfg!(target_arch = "aarch64") { "linux/arm64" } else { "linux/amd64" };
    let (other, attestation) = (("linux/mips", holding("other")), ("unknown/unknown", holding("attestation")));
    let index = Manifest::index(&[other.clone(), (host, holding("ours")), attestation.clone()]);
    let name = registry.push("fw:many", &index);
    assert_eq!(node.read(&pull(&name)), b"ours");
    assert_eq!(node.fetch(&pull(&name)).unwrap().image, Some(format!("{name}@{}", index.digest())));
    assert_eq!(node.read(&pull(&registry.push("fw:one", &Manifest::index(&[attestation, other.clone()])))), b"other");
    let name = registry.push("fw:none", &Manifest::index(&[other, ("plan9/386", holding("third"))]));
    node.refuses(&pull(&name), &[host, "linux/mips, plan9/386"]);
}

#[test]
fn a_missing_tag_a_missing_file_and_a_wrong_checksum_are_each_named() {
    let (registry, node) = start();
    let files = [("gfx1.bin", &b"one"[..]), ("readme", b"text"), ("void", b"")];
    for name in [registry.push_image("fw:1", &files), registry.push("fw:2", &Manifest::artifact(&files))] {
        node.refuses(&pull(&name), &[&name, "no gfx.bin", "gfx1.bin, readme", "did you mean gfx1.bin?"]);
        let (expected, found) = (Sha256Digest::of(b"two"), Sha256Digest::of(b"one"));
        let wrong = checked(named(pull(&name), &["gfx1.bin"]), b"two");
        node.refuses(&wrong, &[&format!("expected {expected}, found {found}")]);
        node.refuses(&named(pull(&name), &["void"]), &["void is empty"]);
    }
    node.refuses(&pull(&format!("{}/fw:9", registry.address())), &["no tag 9 in fw"]);
}

#[test]
fn a_registry_needs_its_authority_and_the_right_login() {
    let (registry, node) = (Registry::start(), Node::new());
    let name = registry.push_image("fw:1", &[(GFX, b"one")]);
    node.refuses(&pull(&name), &["there is no secret pull"]);
    write_secret(node.config(), "pull", &[("username", Registry::USERNAME), ("password", Registry::PASSWORD)]);
    let error = node.refuses(&pull(&name), &["not trusted", "ca.crt"]);
    assert!(!error.contains("tried"), "{error}");
    assert_eq!(node.read(&insecure(pull(&name))), b"one");
    fs::write(node.path("ca.crt"), registry.authority()).unwrap();
    assert_eq!(node.read(&pull(&name)), b"one");
    node.refuses(&image(&name, None), &["a login is needed", "imagePullSecret"]);
    write_secret(node.config(), "pull", &[("password", "hunter2")]);
    assert!(!node.refuses(&pull(&name), &["secret pull was refused", "401"]).contains("hunter2"));
}

#[test]
fn a_bad_name_is_refused_without_repeating_a_password() {
    let node = Node::new();
    for name in ["127.0.0.1:1/Upper:1", "https://127.0.0.1:1/fw", "127.0.0.1:1/fw@sha256:12", "a b"] {
        node.refuses(&image(name, None), &[name, "is not an image name"]);
    }
    assert!(!node.refuses(&image("me:hunter2@127.0.0.1:1/fw", None), &["not an image name"]).contains("hunter2"));
}

#[test]
fn plain_http_needs_the_insecure_flag() {
    let (server, node) = (serving(holding("one")), Node::new());
    node.refuses(&image(&format!("{}/fw:1", server.address()), None), &["insecureSkipTLSVerify"]);
    assert!(server.requests().is_empty());
    assert_eq!(node.read(&image_at(&server, None)), b"one");
}

#[test]
fn a_blob_or_manifest_that_differs_from_its_digest_is_refused() {
    let node = Node::new();
    let lying = |change: fn(&mut Vec<u8>)| {
        let manifest = holding("one");
        Server::start(move |request, stream| {
            let mut layer = manifest.blobs[1].bytes.clone();
            change(&mut layer);
            if request.target.contains("blobs") {
                reply(stream, 200, &[], &layer)
            } else {
                manifest.serve(request, stream)
            }
        })
    };
    node.refuses(&image_at(&lying(|layer| layer[4] ^= 1), None), &["layer 1 of 1 is damaged"]);
    node.refuses(&image_at(&lying(|layer| layer.push(0)), None), &["more than the"]);
    node.refuses(&image_at(&lying(|layer| layer.truncate(9)), None), &["cut short after 9 of"]);
    let (server, other) = (serving(holding("one")), holding("two").digest());
    let pinned = insecure(image(&format!("{}/fw@{other}", server.address()), None));
    node.refuses(&pinned, &["the manifest is damaged"]);
    let header = format!("Docker-Content-Digest: {other}");
    let server = Server::start(move |_, stream| reply(stream, 200, &[&header], &holding("one").document.bytes));
    node.refuses(&image_at(&server, None), &["the manifest is damaged"]);
}

#[test]
fn a_huge_or_foreign_manifest_is_refused() {
    let answering = |body: Vec<u8>| Server::start(move |_, stream| reply(stream, 200, &[], &body));
    let node = Node::new();
    node.refuses(&image_at(&answering(vec![b' '; 5 << 20]), None), &["manifest", "4.0 MiB"]);
    node.refuses(&image_at(&answering(b"<html>".into()), None), &["manifest cannot be read"]);
    node.refuses(&image_at(&answering(br#"{"fsLayers": []}"#.into()), None), &["old or unknown kind"]);
}
