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
    /// All of the folder, or none of it. What to make of `documents.empty_files` is for the caller to decide.
    pub fn load(folder: &Path) -> Result<Self, Vec<Problem>> {
        let mut documents = Documents::default();
        documents.read_folder(folder);
        let hooks = Hooks::find(&folder.join("hooks"), &mut documents.problems);
        let signatures = Signatures::with_site_rules(&documents).map_err(|found| documents.problems.extend(found));
        let signatures = signatures.ok().map(Arc::new);
        if documents.problems.is_empty() {
            Ok(Self { documents, hooks, signatures })
        } else {
            Err([documents.problems, documents.empty_files].concat())
        }
    }
}
