//! This host's plans and site rules, for the commands that need no agent and must judge as it would.

use std::path::Path;

use defib_common::{DEFAULT_CONFIG_DIR, document::Documents};
use defib_signatures::Signatures;

use crate::failure::{Failure, Result, warn};

/// Reads the host's config folder. What cannot be read is left out with a warning, since these commands are for when
/// things are broken.
pub fn documents() -> Documents {
    let mut documents = Documents::default();
    if Path::new(DEFAULT_CONFIG_DIR).exists() {
        documents.read_folder(Path::new(DEFAULT_CONFIG_DIR));
        for problem in documents.problems.iter().chain(&documents.empty_files) {
            warn(&format!("skipped: {problem}"));
        }
    }
    documents
}

/// The built-in signatures with the site rules in `documents`. If those rules are invalid, warns and leaves them out.
pub fn signatures_in(documents: &Documents) -> Result<Signatures> {
    Signatures::with_site_rules(documents).or_else(|problems| {
        for problem in &problems {
            warn(&format!("the site rules are not used: {problem}"));
        }
        Signatures::built_in().map_err(|error| Failure::Failed(format!("cannot load the signatures: {error:#}")))
    })
}

/// The built-in signatures with the site rules in the file `rules`, which must be valid, or else with this host's.
pub fn signatures(rules: Option<&Path>) -> Result<Signatures> {
    let Some(rules) = rules else { return signatures_in(&documents()) };
    let mut documents = Documents::default();
    documents.read_file(rules);
    documents.problems.append(&mut documents.empty_files);
    let loaded =
        if documents.problems.is_empty() { Signatures::with_site_rules(&documents) } else { Err(documents.problems) };
    loaded
        .map_err(|problems| Failure::BadInput(problems.iter().map(ToString::to_string).collect::<Vec<_>>().join("\n")))
}
