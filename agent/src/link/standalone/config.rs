//! The config folder: resources, and `hooks/`.

use std::{path::Path, sync::Arc};

use defib_common::document::{Documents, Problem};

use crate::{detect::Signatures, hooks::Hooks};

#[derive(Clone, Debug, Default)]
pub struct Config {
    pub documents: Documents,
    pub hooks: Hooks,
    pub signatures: Option<Arc<Signatures>>,
}

impl Config {
    /// Loads the whole folder, or fails with all of its problems. Empty files alone do not fail the load: the caller
    /// decides what to make of `documents.empty_files`.
    pub fn load(folder: &Path) -> Result<Self, Vec<Problem>> {
        let mut documents = Documents::default();
        documents.read_folder(folder);
        let hooks = Hooks::find(&folder.join("hooks"), &mut documents.problems);
        let signatures = match Signatures::with_site_rules(&documents) {
            Ok(signatures) => Some(Arc::new(signatures)),
            Err(problems) => {
                documents.problems.extend(problems);
                None
            }
        };
        if documents.problems.is_empty() {
            Ok(Self { documents, hooks, signatures })
        } else {
            Err([documents.problems, documents.empty_files].concat())
        }
    }
}
