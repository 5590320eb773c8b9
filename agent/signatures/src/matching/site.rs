//! Lays a site's rules over the built-in signatures.

use defib_common::{
    document::{Documents, Problem, SiteRule},
    text::{nearest, printable},
};

use super::{
    Signatures,
    pattern::Pattern,
    prefix::Parts,
    table::{Signature, action_of},
    xid,
};
use crate::{Action, Line, Phase, SignalFlags, Threshold};

/// The most patterns that a site may add, over all its files. Each is compiled at once, and stays in memory.
const MAX_PATTERNS: usize = 64;

impl Signatures {
    /// The built-in signatures with the documents' rules, provided that every rule is valid and matches its examples.
    pub fn with_site_rules(documents: &Documents) -> Result<Self, Vec<Problem>> {
        let broken = |error| vec![Problem::with_file("the built-in signatures".as_ref(), format!("{error:#}"))];
        let mut signatures = Self::built_in().map_err(broken)?;
        let rules = &documents.site_rules;
        let mut added = Vec::new();
        let mut problems = Vec::new();
        for (index, site) in rules.iter().enumerate() {
            let outcome = match rules[..index].iter().find(|other| other.rule.name == site.rule.name) {
                Some(other) => Err(site.problem("name", format!("is also used at {}; keep one rule", other.place()))),
                None if site.rule.pattern.is_none() => signatures.override_built_in(site),
                None if added.len() == MAX_PATTERNS => {
                    let message = format!("is past the limit of {MAX_PATTERNS} patterns; join some with |");
                    problems.push(site.problem("pattern", message));
                    break;
                }
                None => signatures.new_signature(site).map(|signature| added.push(signature)),
            };
            problems.extend(outcome.err());
        }
        signatures.by_pattern.splice(..0, added);
        signatures.build_index();
        if problems.is_empty() {
            problems = rules.iter().flat_map(|site| signatures.run_examples(site)).collect();
        }
        if problems.is_empty() { Ok(signatures) } else { Err(problems) }
    }

    fn names(&self) -> impl Iterator<Item = &str> {
        self.by_pattern.iter().chain(self.xids.values().flatten()).map(|signature| signature.name.as_str())
    }

    /// The signature for a rule that has a pattern.
    fn new_signature(&self, site: &SiteRule) -> Result<Signature, Problem> {
        let rule = &site.rule;
        if self.names().any(|name| name == rule.name) {
            let message = "is a built-in signature; choose another name, or remove pattern and driver to override it";
            return Err(site.problem("name", message));
        }
        let Some(driver) = &rule.driver else {
            return Err(site.problem("driver", "is required with a pattern; name the driver that logs it, such as xe"));
        };
        let refuse = |message: String| site.problem("pattern", message);
        let pattern = Pattern::new(rule.pattern.as_deref().unwrap_or_default()).map_err(|error| {
            refuse(format!("is not a regular expression: {error}; put \\ before a bracket that stands for itself"))
        })?;
        pattern.regex().map_err(|error| refuse(format!("cannot be compiled; simplify it: {error}")))?;
        let action = action_of(rule.action);
        if action > Some(Action::Watch) && !pattern.begins_with_fixed_text() {
            return Err(refuse("could match a process name; begin it with the message's own first words".into()));
        }
        let explanation = rule.explanation.as_deref().unwrap_or("A message that a site rule names");
        Ok(Signature {
            // The name that NVIDIA's driver logs under.
            drivers: vec![if driver == "NVRM" { "nvidia".into() } else { driver.clone() }],
            pattern: Some(pattern),
            reaches_below: driver == "pcieport",
            flags: SignalFlags { threshold: threshold_of(site)?, ..SignalFlags::default() },
            ..Signature::new(rule.name.clone(), printable(explanation, usize::MAX), action)
        })
    }

    /// Applies a rule that has no pattern to the built-in signature of its name.
    fn override_built_in(&mut self, site: &SiteRule) -> Result<(), Problem> {
        let rule = &site.rule;
        if rule.driver.is_some() {
            return Err(site.problem("driver", "has no use without a pattern; add one, or remove the driver"));
        }
        let code = rule.name.strip_prefix(xid::NAME_PREFIX).and_then(|code| code.parse::<u32>().ok());
        // Only an example tells a new code from a typing error.
        if let Some(code) = code
            && !rule.examples.is_empty()
        {
            self.xids.entry(code).or_insert_with(|| vec![xid::unlisted(code)]);
        }
        let mut all = self.by_pattern.iter_mut().chain(self.xids.values_mut().flatten());
        let Some(signature) = all.find(|signature| signature.name == rule.name) else {
            let hint = nearest(&rule.name, self.names()).map(|name| format!(" (did you mean {name}?)"));
            let remedy = if code.is_some() { "a new Xid needs an example" } else { "a new one needs a pattern" };
            return Err(site.problem("name", format!("is no built-in signature{}; {remedy}", hint.unwrap_or_default())));
        };
        let action = action_of(rule.action);
        if action != signature.action {
            signature.action = action;
            signature.remedy = None;
        }
        if action.is_none() {
            // The end of a recovery must still be noticed, or the wait for it would raise a fault.
            if signature.phase == Some(Phase::RecoveryBegins) {
                signature.phase = None;
            }
            // Silencing a cause must not turn the message that it explains into a fault.
            signature.flags = SignalFlags { role: signature.flags.role, ..SignalFlags::default() };
        }
        signature.flags.threshold = threshold_of(site)?;
        if let Some(explanation) = &rule.explanation {
            signature.explanation = printable(explanation, usize::MAX);
        }
        Ok(())
    }

    fn run_examples(&self, site: &SiteRule) -> Vec<Problem> {
        let examples = site.rule.examples.iter().enumerate();
        let failed = examples.filter_map(|(index, example)| Some((index, self.example_error(site, example)?)));
        failed.map(|(index, error)| site.problem(&format!("examples[{index}]"), error)).collect()
    }

    /// Why the example does not show that the rule works, if it does not.
    fn example_error(&self, site: &SiteRule, example: &str) -> Option<String> {
        let text = example.lines().map(without_timestamp).collect::<Vec<_>>().join("\n");
        let verdict = match self.judge(text.as_bytes()) {
            Line::Known(meaning) if meaning.name == site.rule.name => {
                let lacks_device = meaning.fault.is_some() && meaning.address.is_none();
                return lacks_device
                    .then(|| "names no device, so it cannot raise a fault; use a line that does".into());
            }
            Line::Known(meaning) => format!("is matched by {} instead", meaning.name),
            Line::Unknown { .. } | Line::Foreign => "is not matched".into(),
        };
        let parts = Parts::of(text.as_bytes());
        let shown = |bytes| printable(&String::from_utf8_lossy(bytes), 80);
        Some(match parts.driver {
            b"kernel" => format!("{verdict}; it must begin with the driver's prefix, as dmesg prints it"),
            driver => format!(
                "{verdict}; its driver is {}, and patterns start at \"{}\"",
                shown(driver),
                shown(parts.message)
            ),
        })
    }
}

fn threshold_of(site: &SiteRule) -> Result<Option<Threshold>, Problem> {
    match (site.rule.count, site.rule.window_seconds) {
        (None, None) => Ok(None),
        (Some(_), None) => Err(site.problem("count", "needs windowSeconds; for a day, write 86400")),
        (None, Some(_)) => Err(site.problem("windowSeconds", "has no use without count; add one, or remove it")),
        _ if action_of(site.rule.action) <= Some(Action::Watch) => {
            Err(site.problem("count", "has no use with this action; choose the repair that so many messages call for"))
        }
        (Some(count), Some(window_seconds)) => Ok(Some(Threshold { count, window_seconds })),
    }
}

/// Strips a leading time, in any of dmesg's bracketed formats.
fn without_timestamp(line: &str) -> &str {
    let is_time = |inside: &str| !inside.starts_with("drm") && inside.contains(|letter: char| letter.is_ascii_digit());
    let bracketed = line.trim_start().strip_prefix('[').and_then(|rest| rest.split_once("] "));
    bracketed.filter(|(inside, _)| is_time(inside)).map_or(line, |(_, rest)| rest)
}
