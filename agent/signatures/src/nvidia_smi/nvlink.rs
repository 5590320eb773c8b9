//! Reads `nvidia-smi nvlink --status` and `--errorcounters`, which name each GPU by its UUID.

use std::collections::BTreeMap;

/// A GPU's error counters, summed over its links.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct LinkErrors {
    /// Replays and recoveries.
    pub retries: u64,
    pub crc_errors: u64,
}

/// Each line, with the UUID of the GPU that it is about.
fn gpu_lines(output: &str) -> impl Iterator<Item = (&str, &str)> {
    let mut uuid = "";
    output.lines().map(move |line| {
        if line.starts_with("GPU ") {
            uuid = line.split_once("(UUID: ").map_or("", |(_, rest)| rest.trim_end().trim_end_matches(')'));
        }
        (uuid, line)
    })
}

/// Each line about a link: its GPU's UUID, the link's number, and the rest of the line.
fn link_lines(output: &str) -> impl Iterator<Item = (&str, u8, &str)> {
    gpu_lines(output).filter_map(|(uuid, line)| {
        let (number, rest) = line.trim().strip_prefix("Link ")?.split_once(": ")?;
        Some((uuid, number.parse().ok()?, rest))
    })
}

/// By UUID, whether each link is up. A link whose line says neither is left out. A GPU whose links are all down
/// has none, since nvidia-smi then lists none.
pub fn links_up(output: &str) -> BTreeMap<&str, BTreeMap<u8, bool>> {
    let mut gpus = BTreeMap::<_, BTreeMap<_, _>>::new();
    for (uuid, _) in gpu_lines(output).filter(|(_, line)| line.to_lowercase().contains("all links are inactive")) {
        gpus.entry(uuid).or_default();
    }
    for (uuid, number, state) in link_lines(output) {
        let speed = state.strip_suffix(" GB/s").and_then(|speed| speed.parse::<f32>().ok());
        let is_up = if state == "<inactive>" { Some(false) } else { speed.map(|speed| speed > 0.0) };
        if let Some(is_up) = is_up {
            gpus.entry(uuid).or_default().insert(number, is_up);
        }
    }
    gpus
}

/// The error counters, by UUID.
pub fn link_errors(output: &str) -> BTreeMap<&str, LinkErrors> {
    let mut gpus = BTreeMap::<_, LinkErrors>::new();
    for (uuid, _, counter) in link_lines(output) {
        let Some((name, Ok(count))) = counter.rsplit_once(": ").map(|(name, count)| (name, count.parse::<u64>()))
        else {
            continue;
        };
        let errors = gpus.entry(uuid).or_default();
        // NVLink 5 has other counters than the generations before it.
        match name {
            "Replay Errors" | "Recovery Errors" | "Total link recovery events" => {
                errors.retries = errors.retries.saturating_add(count);
            }
            "CRC Errors" | "Symbol Errors" => errors.crc_errors = errors.crc_errors.saturating_add(count),
            _ => {}
        }
    }
    gpus
}
