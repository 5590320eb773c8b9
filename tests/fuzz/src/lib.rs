//! What must hold of each parser, whatever its input. `make fuzz` runs these checks under libFuzzer, and the test here
//! runs them on seeded changes to the files in `seeds/`.

use std::sync::LazyLock;

use defib_agent::{
    host::Uevent,
    parsers::{self, Reference},
    simulator::{Platform, Simulator},
    work::dpu_install::bfb,
};
use defib_common::PciAddress;
use defib_signatures::{Correlator, Observation, Record, Signatures, nvidia_smi, unknown::Template};

/// Panics if the parser goes wrong. Returns whether it has understood the input.
pub type Check = fn(&[u8]) -> bool;

/// Each is named as its folder in `seeds/` is.
pub const PARSERS: [(&str, Check); 6] = [
    ("bfb", bundle),
    ("image-references", image_reference),
    ("kmsg", kernel_records),
    ("log-prefixes", saved_log),
    ("tool-output", tool_output),
    ("uevents", uevent),
];

static SIGNATURES: LazyLock<Signatures> = LazyLock::new(|| Signatures::built_in().unwrap());

fn assert_printable(text: &str) {
    assert!(!text.contains(char::is_control), "{text:?} could steer a terminal");
}

/// Records of `/dev/kmsg`, with a zero byte between them.
fn kernel_records(input: &[u8]) -> bool {
    let (mut correlator, mut found) = (Correlator::default(), Vec::new());
    for raw in input.split(|&byte| byte == 0) {
        let Some(record) = Record::parse(raw) else { continue };
        let priority = String::from_utf8_lossy(raw).split(',').next().unwrap().parse::<u32>().unwrap();
        let (is_from_kernel, count) = (priority < 8, found.len());
        SIGNATURES.observe(record, &mut correlator, &mut found);
        assert!(is_from_kernel || found.len() == count, "a program's message was believed");
    }
    correlator.flush(|meaning, record| found.extend(Observation::of_record(meaning, &record)));
    for observation in &found {
        match observation {
            Observation::Signal(signal) => assert_printable(&signal.text),
            Observation::UnnamedGpuFault { fault, .. } => assert_printable(&fault.text),
            Observation::Unknown { message, .. } => {
                assert_printable(message);
                drop(Template::of(message));
            }
            other => panic!("the log cannot say {other:?}"),
        }
    }
    !found.is_empty()
}

/// Lines of `KEY=value`.
fn uevent(input: &[u8]) -> bool {
    let text = String::from_utf8_lossy(input);
    let fields = text.lines().filter_map(|line| line.split_once('='));
    let uevent: Uevent = fields.map(|(key, value)| (key.into(), value.into())).collect();
    let observation = parsers::interpret_uevent(&uevent);
    if let Some(Observation::Signal(signal)) = &observation {
        assert_printable(&signal.text);
        let is_named = uevent["DEVPATH"].split('/').any(|part| part.parse().ok() == Some(signal.address));
        assert!(is_named, "{} is blamed, and is not in the path", signal.address);
    }
    observation.is_some()
}

/// A log as `defib explain` reads it.
fn saved_log(input: &[u8]) -> bool {
    let (mut last_line, mut last_quoted, mut is_stamped) = (0, 0, false);
    let outcome = defib::read_log(
        input,
        &mut Vec::new(),
        |number, _| last_line = number,
        |message| {
            is_stamped |= message.is_stamped;
            for (number, text) in &message.parts {
                last_quoted = last_quoted.max(*number);
                drop(SIGNATURES.judge(text.as_bytes()));
            }
        },
    );
    assert!(last_quoted <= last_line, "line {last_quoted} is quoted, and the last is {last_line}");
    outcome.is_ok() && is_stamped
}

/// What a vendor's tool has printed.
fn tool_output(input: &[u8]) -> bool {
    !programs_understood_in(input).is_empty()
}

fn programs_understood_in(input: &[u8]) -> Vec<&'static str> {
    thread_local! {
    static HOST: Simulator = Simulator::new(Platform::Intel);
    }

    let output = String::from_utf8_lossy(input);
    let host = HOST.with(Simulator::clone);
    host.change(|machine| {
        machine.tools.has_nvidia_smi = true;
        machine.tools.forced_output = Some(output.to_string());
    });
    let mut programs = parsers::ask_every_tool(&host, PciAddress::new(0, 3, 0, 0), &output);
    let mut reader = nvidia_smi::ReportReader::default();
    for (number, line) in (1..).zip(output.lines()) {
        reader.push(number, line);
    }
    let report = reader.finish();
    for gpu in &report.gpus {
        drop((gpu.verdicts(), gpu.reading(), gpu.return_criteria()));
    }
    drop((nvidia_smi::links_up(&output), nvidia_smi::link_errors(&output)));
    if !report.gpus.is_empty() {
        programs.push("nvidia-smi");
    }
    programs
}

/// A BlueField's installer.
fn bundle(input: &[u8]) -> bool {
    let is_valid = bfb::validate(input).is_ok();
    if is_valid {
        assert!(bfb::validate(&input[..input.len() - 1]).is_err(), "it passes though it is cut short");
        assert!(bfb::validate(&[input, input].concat()[..]).is_err(), "it passes with something after it");
    }
    // Few damaged inputs get past a CRC, so the input is also taken as the payload of a sound bundle.
    assert_eq!(bfb::validate(&bfb::assemble(&[(63, input)])[..]), Ok(()));
    is_valid
}

fn image_reference(input: &[u8]) -> bool {
    let Ok(image) = String::from_utf8_lossy(input).trim_end_matches('\n').parse::<Reference>() else { return false };
    let path = format!("/v2/{}/manifests/{}", image.repository, image.tag);
    if let Ok(url) = reqwest::Url::parse(&format!("https://{}{path}", image.address())) {
        assert_eq!((url.path(), url.username(), url.query()), (path.as_str(), "", None), "the name bends the URL");
    }
    true
}

#[cfg(test)]
mod tests {
    use std::{fs, panic::catch_unwind, path::Path};

    use super::*;

    const ROUNDS: usize = 1000;

    /// Cuts the input, changes a byte of it, or puts in a piece of a seed.
    fn damage(input: &mut Vec<u8>, seeds: &[Vec<u8>], random: &mut fastrand::Rng) {
        let start = random.usize(..=input.len());
        let end = random.usize(start..=input.len().min(start + 16));
        let piece = match random.u8(..4) {
            0 => return input.truncate(start),
            1 => vec![random.u8(..)],
            2 => random.choice(["é", "\x1b[2J", "\\x1b", "99999999999999999999", "-1", "\n", ""]).unwrap().into(),
            _ => {
                let seed = random.choice(seeds).unwrap();
                seed.iter().copied().skip(random.usize(..seed.len())).take(random.usize(..64)).collect()
            }
        };
        input.splice(start..end, piece);
    }

    #[test]
    fn each_seed_of_a_tool_reaches_the_parser_of_the_program_that_it_is_named_for() {
        for entry in fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("seeds/tool-output")).unwrap() {
            let path = entry.unwrap().path();
            let (name, programs) =
                (path.file_name().unwrap().to_str().unwrap(), programs_understood_in(&fs::read(&path).unwrap()));
            assert!(programs.iter().any(|program| name.starts_with(program)), "{name}: {programs:?}");
        }
    }

    #[test]
    fn every_parser_understands_its_seeds_and_survives_their_damage() {
        let mut random = fastrand::Rng::with_seed(1);
        for (name, check) in PARSERS {
            let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("seeds").join(name);
            let mut files: Vec<_> = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect();
            files.sort();
            let seeds: Vec<_> = files.iter().map(|file| fs::read(file).unwrap()).collect();
            for (file, seed) in files.iter().zip(&seeds) {
                assert!(check(seed), "{} is not understood", file.display());
            }
            for _ in 0..ROUNDS {
                let mut input = random.choice(&seeds).unwrap().clone();
                for _ in 0..random.usize(1..4) {
                    damage(&mut input, &seeds, &mut random);
                }
                assert!(catch_unwind(|| check(&input)).is_ok(), "{name}: {}", input.escape_ascii());
            }
        }
    }
}
