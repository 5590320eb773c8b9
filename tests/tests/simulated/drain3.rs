//! The template miner against Python's drain3, on the same lines and with the same settings.

use std::{collections::BTreeMap, process::Command};

use defib_signatures::unknown::{Miner, Template};
use defib_tests::{Output, binaries, project};
use fastrand::Rng;

const CAPACITY: usize = 500;
const DRIVERS: [&str; 4] = ["xe: [drm] Tile%d: GT%d:", "i915: [drm]", "amdgpu: amdgpu:", "mlx5_core:"];
/// Made up, in the manner of drivers. `%a` is a PCI address, `%p` a process, `%u` a unit and `%v` a verdict.
const FORMATS: [&str; 20] = [
    "loaded %u firmware version %d.%d.%d",
    "*ERROR* %u did not answer within %dms, status 0x%x",
    "%u self test %v",
    "%u %v",
    "queue %d of %p [%d] was evicted from %u",
    "context of %p closed with %d jobs pending",
    "BAR %d [mem 0x%x-0x%x 64bit pref]: %v",
    "peer %a is reachable over link %d",
    "peer %a mapping %v",
    "%dM of memory at %x, %dM visible",
    "power state D%d -> D%d %v",
    "ring %u_%d.%d uses doorbell %x on hub %d",
    "fence %d:%d on %u %v after %d us (owner %p)",
    "port %d: module %v, cable %x",
    "clock limited to %d MHz by %u",
    "register dump: %x %x %x %x",
    "cmd_work:%d:(pid %d): opcode 0x%x %v, syndrome (0x%x)",
    "VF%d given %d contexts and %d doorbells",
    "suspend of %u %v with error -%d",
    "page table update for %p at 0x%x %v on %u",
];

fn generated(random: &mut Rng) -> String {
    // A few formats make most of a real log.
    let most = random.usize(..FORMATS.len());
    let format = format!("{} {}", random.choice(DRIVERS).unwrap(), FORMATS[random.usize(..=most)]);
    let mut pieces = format.split('%');
    let mut message = pieces.next().unwrap().to_owned();
    for piece in pieces {
        let mut one_of = |words: &str| random.choice(words.split(',').collect::<Vec<_>>()).unwrap().to_owned();
        message += &match &piece[..1] {
            "p" => one_of("python3,vllm,pt_main_thread,ffmpeg,Web Content,kworker/u64:2"),
            "u" => one_of("GuC,HuC,sdma,vcn,gfx,smu,rcs0,ccs1"),
            "v" => one_of("passed,failed,skipped,timed out"),
            "a" => format!("0000:{:02x}:00.{}", random.u8(..), random.u8(..8)),
            "x" => format!("{:08x}", random.u32(..)),
            _ => random.u32(..5000).to_string(),
        };
        message += &piece[1..];
    }
    message
}

fn ours(messages: &[String]) -> Vec<usize> {
    let mut miner = Miner::<Option<usize>>::default();
    let group =
        |(line, message): (_, &String)| *miner.add(&Template::of(message), CAPACITY).0.notes.get_or_insert(line);
    messages.iter().enumerate().map(group).collect()
}

fn theirs(messages: &[String]) -> Vec<usize> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, messages.join("\n")).unwrap();
    let python = std::env::var_os("DEFIB_PYTHON").map_or(binaries().join("../cluster/venv/bin/python"), Into::into);
    assert!(python.exists(), "{} is not there; run `make test`", python.display());
    let mut command = Command::new(python);
    command.arg(project().join("tests/cluster/drain3_groups.py"));
    command.args([(Template::SIMILARITY_PERCENT as f64 / 100.0).to_string(), CAPACITY.to_string()]).arg(file.path());
    let output = Output::of(command);
    assert_eq!(output.code, 0, "{}", output.stderr);
    output.stdout.lines().map(|group| group.parse().unwrap()).collect()
}

/// A line agrees only if its group has exactly the same members on both sides.
fn assert_agreement(messages: &[String]) {
    let members = |groups: Vec<usize>| {
        let mut members = BTreeMap::<_, Vec<_>>::new();
        groups.into_iter().enumerate().for_each(|(line, group)| members.entry(group).or_default().push(line));
        members.into_values().collect::<Vec<_>>()
    };
    let (ours, theirs) = (members(ours(messages)), members(theirs(messages)));
    let (same, different): (Vec<_>, Vec<_>) = ours.iter().partition(|group| theirs.contains(group));
    let agreeing: usize = same.iter().map(|group| group.len()).sum();
    println!("{agreeing} of {} lines agree; {} groups, and {} in drain3", messages.len(), ours.len(), theirs.len());
    let examples: Vec<_> = different.iter().map(|group| &messages[group[0]]).collect();
    assert!(agreeing > 0 && examples.is_empty(), "{examples:#?}");
}

#[test]
fn generated_lines_are_grouped_as_drain3_groups_them() {
    let mut random = Rng::with_seed(1);
    assert_agreement(&(0..10_000).map(|_| generated(&mut random)).collect::<Vec<_>>());
}

#[test]
#[ignore = "needs DEFIB_SHARED; `make test` runs it when that is set"]
fn field_lines_are_grouped_as_drain3_groups_them() {
    let message = |[.., line]: [String; 3]| {
        let words: Vec<_> = line.split_whitespace().collect();
        let is_address =
            |word: &&str| word.strip_suffix(':').is_some_and(|at| at.parse::<defib_common::PciAddress>().is_ok());
        match words.iter().position(is_address) {
            Some(at) => Some(format!("{}: {}", words[at - 1], words[at + 1..].join(" "))),
            None => line.find("NVRM: ").map(|at| line[at..].to_owned()),
        }
    };
    assert_agreement(&crate::explain::field_lines().into_iter().filter_map(message).collect::<Vec<_>>());
}
