use super::*;

const FAULT: &str = "NVRM: Xid (PCI:0000:3b:00): 79, GPU has fallen off the bus.";
const LOST: [&str; 3] = [
    "NVRM: The NVIDIA GPU 0000:3b:00.0",
    "NVRM: (PCI ID: 10de:2330) installed in this system has",
    "NVRM: fallen off the bus and is not responding to commands.",
];

/// Each form of a log line, with the host that it names. `@` stands for the message.
const FORMS: &[(&str, &str)] = &[
    ("@", ""),
    ("[    1.500000] @", ""),
    ("[    1.500000][ T1234] @", ""),
    ("[    1.500000] [    C3] @", ""),
    ("[    1.500000 <    0.000100>] @", ""),
    ("[<    0.000100>] @", ""),
    ("[Tue Mar  4 10:00:00 2025] @", ""),
    ("[mar. mars  4 10:00:00 2025] @", ""),
    ("[Mar 4 10:00] @", ""),
    ("[  +0,000100] @", ""),
    ("2025-03-04T10:00:00,123456+01:00 @", ""),
    ("kern  :err   : [    1.500000] @", ""),
    ("kern  :warn  : @", ""),
    ("<3>[    1.500000] @", ""),
    ("3,812,1500000,-,caller=T1;@\n SUBSYSTEM=pci\n DEVICE=+pci:0000:3b:00.0", ""),
    ("Mar  4 10:00:00 gpu-1 kernel: [    1.500000] @", "gpu-1"),
    ("Mar 04 10:00:00.123456 kernel: @", ""),
    ("10:00:00 kernel: @", ""),
    ("kernel: @", ""),
    ("févr. 04 10:00:00 gpu-1 kernel: @", "gpu-1"),
    ("Мар 04 10:00:00 gpu-1 kernel: @", "gpu-1"),
    (" 3月 04 10:00:00 gpu-1 kernel: @", "gpu-1"),
    ("04.03.2025 10:00:00 gpu-1 kernel: @", "gpu-1"),
    ("Tue 2025-03-04 10:00:00 CET gpu-1 kernel: @", "gpu-1"),
    ("2025-03-04T10:00:00+0100 gpu-1.example.org kernel: @", "gpu-1.example.org"),
    ("1741082400.123456 gpu-1 kernel: @", "gpu-1"),
    ("[    1.500000] gpu-1 kernel: @", "gpu-1"),
    ("[    1.500000 <    0.000100 >] gpu-1 kernel: @", "gpu-1"),
    ("Mar  4 10:00:00 gpu-1 kern.err kernel: @", "gpu-1"),
    ("<3>Mar  4 10:00:00 gpu-1 kernel: @", "gpu-1"),
    (r#"<3>1 2025-03-04T10:00:00Z gpu-1 kernel - - [a b="]"] [1.500000] @"#, "gpu-1"),
    ("10.0.0.2: kern:     err: [2025-03-04T10:00:00.1Z]: @", "10.0.0.2"),
    ("alpha: [    1.500000] @", "alpha"),
    ("gpu-1: Mar  4 10:00:00 localhost kernel: @", "gpu-1"),
    ("gpu-1: @", "gpu-1"),
    ("12:@", ""),
    ("dmesg:@", ""),
    ("     12\t[1.5] @", ""),
    ("- [    1.500000] @", ""),
    ("gpu-1  | [    1.500000] @", "gpu-1"),
    ("ก.พ. 04 10:00:00 fe80::1 <kern.err> kernel: @", "fe80::1"),
    ("12-[    1.500000] @", ""),
    ("12:10:00:00 kernel: @", ""),
    ("gpu-1/dmesg.txt:12:[    1.500000] @", ""),
    ("kern.log.1-12-Mar  4 10:00:00 gpu-1 kernel: @", "gpu-1"),
    ("/var/log/syslog:2025-03-04T10:00:00.1+00:00 gpu-1 kernel: @", "gpu-1"),
    ("[pod/debug-x/shell] 2025-03-04T10:00:00.1Z [    1.500000] @", "debug-x"),
    ("> > [    1.500000] @", ""),
    ("`[    1.500000] @`", ""),
    ("    @", ""),
    ("\x1b[32m[    1.500000] \x1b[0m\x1b[31m@\x1b[0m", ""),
    (r#"{"_TRANSPORT":"kernel","_HOSTNAME":"gpu-1","MESSAGE":"@"}"#, "gpu-1"),
    ("{\n\t\"MESSAGE\" : \"@\",\n\t\"_HOSTNAME\" : \"gpu-1\",\n\t\"_TRANSPORT\" : \"kernel\"\n}", "gpu-1"),
    (
        "{\n \"dmesg\": [\n  {\n   \"pri\": 3,\n   \"msg\": \"@\"\n  },{\n   \"pri\": 30,\n   \"msg\": \"@\"\n  }\n ]\n}",
        "",
    ),
    ("Tue 2025-03-04 10:00:00.1 UTC [s=1;i=2]\n    _TRANSPORT=kernel\n    MESSAGE=@\n    _HOSTNAME=gpu-1", "gpu-1"),
];

fn messages(log: impl AsRef<[u8]>) -> Vec<Message> {
    let mut messages = Vec::new();
    read(log.as_ref(), &mut Vec::new(), |_, _| {}, |message| messages.push(message.clone())).unwrap();
    messages
}

fn text(message: &Message) -> String {
    message.parts.iter().map(|(_, text)| text.as_str()).collect::<Vec<_>>().join("\n")
}

fn texts(log: impl AsRef<[u8]>) -> Vec<String> {
    messages(log).iter().map(text).collect()
}

#[test]
fn every_form_gives_the_message_and_its_host() {
    for fault in [FAULT, "xe 0000:03:00.0: [drm] 10:00:00 kernel: x", "nvidia-nvswitch0: SXid (PCI:0000:05:00.0): 1"] {
        for (form, host) in FORMS {
            let found = messages(form.replace('@', fault));
            let found =
                found.iter().find(|message| text(message) == fault).unwrap_or_else(|| panic!("{form}: {found:?}"));
            assert_eq!(found.origin.host.as_deref().unwrap_or_default(), *host, "{form}");
        }
    }
}

#[test]
fn what_a_program_writes_or_chooses_is_never_taken_for_a_message() {
    for form in [
        "Mar  4 10:00:00 gpu-1 python[7]: @",
        "Mar  4 10:00:00 gpu-1 root: kernel: [    1.500000] @",
        "Mar  4 10:00:00 gpu-1 kernel[7]: @",
        "Mar  4 10:00:00 gpu-1 @",
        "Mar  4 10:00:00 gpu-1 python[7]: look\n                                 [    1.500000] @",
        "[    1.500000] gpu-1 python[7]: look\n                                 @",
        "[    1.500000] audit: comm=@",
        "[    1.500000] python3: @",
        "[    1.500000] audit: kernel: @",
        "audit: @",
        "<14>[    1.500000] @",
        "<3>1 2025-03-04T10:00:00Z gpu-1 python 7 - - @",
        "user  :err   : [    1.500000] @",
        "gpu-1: user: warning: [2025-03-04T10:00:00.1Z]: @",
        "11,812,1500000,-;@",
        r"3,812,1500000,-;audit: x\x0a@",
        r#"{"_TRANSPORT":"syslog","SYSLOG_IDENTIFIER":"kernel","MESSAGE":"@"}"#,
        r#"{"_TRANSPORT":"kernel","SYSLOG_FACILITY":"1","MESSAGE":"@"}"#,
        "Tue 2025-03-04 10:00:00.1 UTC [s=1]\n    MESSAGE=x\n            @\n    _TRANSPORT=stdout",
    ] {
        let found = messages(form.replace('@', FAULT));
        assert!(found.iter().flat_map(|message| &message.parts).all(|(_, text)| !text.starts_with(FAULT)), "{form}");
    }
}

#[test]
fn a_messages_lines_are_joined_in_every_spelling() {
    let [first, second, third] = LOST;
    let whole = LOST.join("\n");
    let indent = " ".repeat(15);
    for log in [
        format!("[    1.500000] {first}\n{indent}{second}\n{indent}{third}"),
        format!("Mar  4 10:00:00 a kernel: {first}\n{indent}{second}\n{indent}{third}"),
        format!("a: [1.500] {first}\nb: [1.500] other\na: {indent}{second}\na: {indent}{third}"),
        LOST.map(|line| format!("Mar  4 10:00:00 a kernel: [1.500] {line}\n")).concat(),
        format!("Mar  4 10:00:00 a kernel: {}", LOST.join("#012")),
        format!("3,1,1,-;{}", LOST.join(r"\x0a")),
        format!(r#"{{"MESSAGE":{:?}}}"#, whole.as_bytes()),
        format!("{:#}", serde_json::json!({"MESSAGE": whole.as_bytes()})),
    ] {
        assert!(texts(&log).contains(&whole), "{log}");
    }
    assert_eq!(texts("    one\n    two\n"), ["one", "two"]);
}

#[test]
fn encodings_and_line_ends_change_nothing() {
    let log = format!("[1.500] é\n[1.500] {FAULT}\n");
    let utf16 = |text: &str, order: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(order).collect::<Vec<_>>();
    let marked = format!("\u{feff}{}", log.replace('\n', "\r\n"));
    for bytes in [
        marked.clone().into(),
        log.replace('\n', "\r").into(),
        log.replace('\n', &format!("\n{}", "\0".repeat(300_000))).into(),
        utf16(&marked, u16::to_le_bytes),
        utf16(&marked, u16::to_be_bytes),
        log.replace('\n', "\r\r\n").into(),
        log.replace('\n', "\n\r").into(),
        log.replace(' ', "\u{a0}").into(),
    ] {
        assert_eq!(messages(bytes), messages(&log));
    }
    assert_eq!(texts([b"f\xe9vr. 04 10:00:00 a kernel: ", FAULT.as_bytes()].concat()), [FAULT]);
}

#[test]
fn damage_is_reported_and_the_rest_is_read() {
    for (log, words) in [
        (format!("{}\n{FAULT}", "x".repeat(300_000)), "cut at 256 KiB"),
        (format!("{{\"MESSAGE\":\"NV\n{FAULT}"), "damaged JSON"),
    ] {
        let mut warnings = Vec::new();
        read(log.as_bytes(), &mut warnings, |_, _| {}, |_| {}).unwrap();
        assert!(warnings[0].contains(words) && texts(log).contains(&FAULT.into()), "{words}");
    }
}

#[test]
fn a_progress_bar_or_another_programs_json_hides_nothing_and_draws_no_warning() {
    let manifest =
        "{\n    \"file_format_version\" : \"1.0.1\",\n    \"ICD\": {\n        \"api_version\" : \"1.3\"\n    }\n}\n";
    for before in ["checking 12.5% complete\r".repeat(400), manifest.into(), "{\"half\": \n".into()] {
        let log = format!("{before}[1.500] {FAULT}\n[2.500] other\n");
        let mut warnings = Vec::new();
        read(log.as_bytes(), &mut warnings, |_, _| {}, |_| {}).unwrap();
        assert!(warnings.is_empty() && texts(log).contains(&FAULT.into()), "{warnings:?}");
    }
}

#[test]
fn binary_data_fails_the_log_and_the_text_around_it_is_still_read() {
    let log = [b"[1.500] first\n", &b"\x1f\x8b\x08\x01\x02\x03\xff\x04\x05\x06\n"[..], FAULT.as_bytes()].concat();
    let mut found = Vec::new();
    let error = read(&log[..], &mut Vec::new(), |_, _| {}, |message| found.push(text(message))).unwrap_err();
    assert!(error.to_string().contains("not text from line 2") && found.contains(&FAULT.into()), "{error}");
}

#[test]
fn arbitrary_and_mutated_bytes_give_bounded_messages_in_order_and_no_panic() {
    let mut random = fastrand::Rng::with_seed(1);
    let seeds: Vec<_> = FORMS.iter().map(|(form, _)| format!("{form}\n").replace('@', LOST[0]).into_bytes()).collect();
    for round in 0..3000 {
        let mut bytes: Vec<u8> = match round % 10 {
            0 => (0..random.usize(..300)).map(|_| random.u8(..)).collect(),
            _ => (0..4).flat_map(|_| seeds[random.usize(..seeds.len())].clone()).collect(),
        };
        for _ in 0..random.usize(..8) {
            let at = random.usize(..=bytes.len());
            let seed = &seeds[random.usize(..seeds.len())];
            let end = bytes.len().min(at + random.usize(..6));
            let patch = if random.bool() { vec![random.u8(..)] } else { seed[..random.usize(..seed.len())].to_vec() };
            bytes.splice(at..end, patch);
        }
        let check = |Message { parts, .. }: &Message| {
            assert!(parts.is_sorted_by_key(|(number, _)| *number), "{parts:?}");
            assert!((1..=bytes.len() as u64).contains(&parts[0].0), "{parts:?}");
        };
        let outcome = read(&bytes[..], &mut Vec::new(), |_, _| {}, check);
        assert!(outcome.is_ok() || str::from_utf8(&bytes).is_err(), "{bytes:?}");
    }
}
