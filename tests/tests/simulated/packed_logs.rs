//! `defib explain` on what logrotate, sosreport and people make of logs, packed by the real programs.

use defib_tests::{Machine, Rehearsal};
use serde_json::Value;

const FAULT: &str = "[  900.100000] NVRM: Xid (PCI:0000:3b:00): 79, pid=0, name=x, GPU has fallen off the bus.\n";

fn shell() -> Rehearsal {
    let shell = Rehearsal::default();
    shell.write("faulty", FAULT);
    shell.write("healthy", &"[    1.500000] usb 1-1: new high-speed USB device\n".repeat(100));
    shell
}

/// The exit code, and each finding as `FILE:LINE`.
fn explain(shell: &Rehearsal, paths: &str) -> (i32, Vec<String>) {
    let output = shell.try_run(&format!("defib explain -o json {paths}"));
    let findings: Vec<Value> = serde_json::from_str(&output.stdout).unwrap_or_else(|_| panic!("{paths}: {output:?}"));
    let place = |finding: &Value| format!("{}:{}", finding["file"].as_str().unwrap(), finding["lines"][0]);
    (output.code, findings.iter().map(place).collect())
}

#[test]
fn every_usual_compression_is_read_whole_even_when_files_were_joined() {
    let shell = shell();
    for packer in ["gzip", "bzip2 -1", "bzip2", "xz", "xz -9e", "xz --check=sha256", "zstd", "lz4", "gzip | xz"] {
        shell.run(&format!("({packer}) <healthy >packed; ({packer}) <faulty >>packed"));
        assert_eq!(explain(&shell, "packed"), (1, vec!["packed:101".into()]), "{packer}");
    }
    for packer in ["lzma", "lz4 -l"] {
        shell.run(&format!("cat healthy faulty | {packer} >packed"));
        assert_eq!(explain(&shell, "packed"), (1, vec!["packed:101".into()]), "{packer}");
    }
}

#[test]
fn each_file_of_a_folder_or_an_archive_is_a_log_of_its_own() {
    let shell = shell();
    shell.run("mkdir -p var/log; cp healthy var/log/kern.log; gzip <faulty >var/log/kern.log.1.gz; mkfifo var/pipe");
    shell.run(
        "tar czf sos.tgz var; tar cJf bundle.txz sos.tgz; tar cf plain.tar faulty; tar cf v7.tar --format v7 faulty",
    );
    for (path, place) in [
        ("var", "var/log/kern.log.1.gz:1"),
        ("sos.tgz", "sos.tgz/var/log/kern.log.1.gz:1"),
        ("bundle.txz", "bundle.txz/sos.tgz/var/log/kern.log.1.gz:1"),
        ("plain.tar", "plain.tar/faulty:1"),
        ("v7.tar", "v7.tar/faulty:1"),
    ] {
        assert_eq!(explain(&shell, path), (1, vec![place.into()]));
    }
}

#[test]
fn what_cannot_be_read_is_named_gives_no_all_clear_and_hides_no_other_finding() {
    let shell = shell();
    shell.run("(cat healthy; gzip <faulty) >text-then-gz; (gzip <healthy; cat faulty) >gz-then-text");
    shell.run("seq 99999 | cat healthy - | xz | head -c 2000 >cut.xz; mkdir bundle; cp healthy /bin/true bundle");
    shell.run("cp healthy deep; for _ in $(seq 9); do gzip deep; mv deep.gz deep; done; truncate -s 1G sparse");
    shell.run("(cat healthy; lz4 <faulty) >text-then-lz4; (cat healthy; tar c faulty) >text-then-tar");
    shell.run("(lzma <healthy; lzma <faulty) >two.lzma; mkdir linked; ln -s ../faulty linked/kern.log");
    for (path, words) in [
        ("text-then-lz4", "it is not text from line 101"),
        ("text-then-tar", "it is not text from line 101"),
        ("two.lzma", "more follows its lzma data"),
        ("linked", "cannot read linked/kern.log: it is a link"),
        ("text-then-gz", "cannot read text-then-gz: it is not text from line 10"),
        ("gz-then-text", "cannot read gz-then-text"),
        ("cut.xz", "cannot read cut.xz"),
        ("bundle", "cannot read bundle/true: it is not text"),
        ("deep", "packed more than 8 times"),
        ("sparse", "MiB of zeros"),
    ] {
        let output = shell.try_run(&format!("defib explain {path}"));
        assert!(output.code == 2 && output.stderr.contains(words), "{output:?}");
        assert!(!output.stdout.contains("No known fault"), "{output:?}");
    }
    assert_eq!(explain(&shell, "bundle faulty"), (1, vec!["faulty:1".into()]));
    assert_eq!(explain(&shell, "missing faulty"), (2, vec!["faulty:1".into()]));
}

#[test]
#[ignore = "needs DEFIB_SHARED; `make test` runs it when that is set"]
fn the_awkward_files_from_the_field_are_read() {
    let (shell, folder) = (shell(), std::env::var("DEFIB_SHARED").unwrap() + "/data/awkward-files");
    for log in ["kern.log", "kern.log.xz", "plain.tar", "rotated.tgz", "progress-bar-then-xid79.log"] {
        shell.refuses(&format!("defib explain {folder}/{log}"), 1, "fallen off the bus");
    }
    shell.refuses(&format!("defib explain {folder}/plain.tar"), 1, "0000:03:00.0");
    shell.refuses(&format!("defib explain {folder}/catted.log"), 2, "is not text from line 3");
    shell.run(&format!("defib check {folder}/anchors2.yaml {folder}/typedlist.json"));
}
