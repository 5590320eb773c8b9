//! The templates of healthy hosts, as `defib learn` writes them: a heading, then a count and a template on each line.

use std::{collections::BTreeMap, fmt, fs::File, io::Read, path::Path};

use defib_common::text::{decode, printable};

use super::{Template, miner::closest};

const HEADING: &str = "defib-baseline";
const VERSION: &str = "1";
const LONGEST_LINE: usize = 300;

/// The templates of healthy hosts, each with the most lines that it had in one healthy log.
#[derive(Clone, Debug, Default)]
pub struct Baseline(BTreeMap<Template, u32>);

impl Baseline {
    pub const MOST_TEMPLATES: usize = 2000;
    const MOST_BYTES: usize = 2 << 20;

    pub fn read(path: &Path) -> Result<Self, String> {
        let mut bytes = Vec::new();
        let read = File::open(path).and_then(|file| file.take(Self::MOST_BYTES as u64 + 1).read_to_end(&mut bytes));
        read.map_err(|error| error.to_string()).and_then(|_| Self::parse(&bytes))
    }

    /// Counts are rounded up to a power of two, so that learning again changes few lines.
    pub fn new(counts: impl IntoIterator<Item = (Template, u32)>) -> Self {
        let mut baseline = Self::default();
        for (template, count) in counts.into_iter().take(Self::MOST_TEMPLATES) {
            baseline.insert(template, count.checked_next_power_of_two().unwrap_or(u32::MAX));
        }
        baseline
    }

    pub fn parse(bytes: &[u8]) -> Result<Self, String> {
        if bytes.len() > Self::MOST_BYTES {
            return Err(format!("it is larger than {} MiB, which no baseline is", Self::MOST_BYTES >> 20));
        }
        let text = decode(bytes).ok_or("it is not UTF-8 text; make a baseline with `defib learn`")?;
        let mut lines =
            (1..).zip(text.lines().map(str::trim)).filter(|(_, line)| !line.is_empty() && !line.starts_with('#'));
        match lines.next().and_then(|(_, line)| line.strip_prefix(HEADING)).map(str::trim) {
            Some(VERSION) => {}
            Some(other) => {
                return Err(format!(
                    "it has version {:?}, and this defib reads version {VERSION}",
                    printable(other, 20)
                ));
            }
            None => return Err(format!("it does not begin with `{HEADING}`; make a baseline with `defib learn`")),
        }
        let mut baseline = Self::default();
        for (number, line) in lines {
            let row = if line.len() <= LONGEST_LINE { line.split_once([' ', '\t']) } else { None };
            let Some((Ok(count), template)) = row.map(|(count, template)| (count.parse(), template)) else {
                return Err(format!("line {number} is not a count and a template of at most {LONGEST_LINE} bytes"));
            };
            baseline.insert(template.to_owned().into(), count);
            if baseline.0.len() > Self::MOST_TEMPLATES {
                return Err(format!("it has more than {} templates", Self::MOST_TEMPLATES));
            }
        }
        Ok(baseline)
    }

    /// The count of the template that is closest to `message`. Absent if healthy hosts log nothing like it.
    pub fn count_of(&self, message: &Template) -> Option<u32> {
        self.0.values().nth(closest(self.0.keys(), message)?).copied()
    }

    fn insert(&mut self, template: Template, count: u32) {
        let most = self.0.entry(template).or_default();
        *most = count.max(*most);
    }
}

impl fmt::Display for Baseline {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{HEADING} {VERSION}")?;
        self.0.iter().try_for_each(|(template, count)| writeln!(f, "{count}\t{template}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_baseline_is_sorted_and_survives_an_editor_on_windows() {
        let text = Baseline::new([(Template::of("xe: fan 2 is on"), 3), (Template::of("i915: up"), 1)]).to_string();
        assert_eq!(text, "defib-baseline 1\n1\ti915: up\n4\txe: fan <N> is on\n");
        let edited = format!("\u{feff}# ours\n{text}\n").replace('\n', "\r\n").replace('\t', "  ");
        let baseline = Baseline::parse(edited.as_bytes()).unwrap();
        assert_eq!(baseline.to_string(), text);
        assert_eq!(baseline.count_of(&Template::of("xe: fan 7 is on")), Some(4));
        assert_eq!(baseline.count_of(&Template::of("xe: down")), None);
    }

    #[test]
    fn anything_else_is_refused_with_the_reason() {
        let rows: String = (0..=Baseline::MOST_TEMPLATES).map(|number| format!("1 xe: {number}\n")).collect();
        for (text, words) in [
            ("", "does not begin"),
            ("defib-baseline 2\n", "version \"2\""),
            ("defib-baseline 1\n\nxe: up\n", "line 3"),
            (&format!("defib-baseline 1\n{rows}"), "more than 2000"),
            (&" ".repeat(Baseline::MOST_BYTES + 1), "larger than"),
        ] {
            assert!(Baseline::parse(text.as_bytes()).unwrap_err().contains(words), "{words}");
        }
    }
}
