//! `defib convert`: reads other operators' manifests, and prints their translation.

use std::path::{Path, PathBuf};

use defib_common::{
    document::{self, Problem},
    text::printable,
};
use serde_json::{Value, json};

use super::Context;
use crate::{
    convert::Conversion,
    failure::{Failure, Result, warn},
};

pub fn run(context: &Context, paths: &[PathBuf], convert: fn(Vec<(String, Value)>) -> Conversion) -> Result {
    let mut sources = Vec::new();
    for path in paths {
        let read = if path == Path::new("-") {
            document::read_unchecked(Path::new("standard input"), std::io::stdin())
        } else {
            std::fs::File::open(path)
                .map_err(|error| Problem::with_file(path, format!("cannot be read: {error}")))
                .and_then(|file| document::read_unchecked(path, file))
        };
        let resources = read.map_err(|problem| Failure::BadInput(problem.to_string()))?;
        sources.extend(resources.into_iter().map(|(line, resource)| (format!("{}:{line}", path.display()), resource)));
    }
    let Conversion { mut documents, notes, errors } = convert(sources);
    for note in &notes {
        warn(&printable(note, 2000));
    }
    if documents.is_empty() && errors.is_empty() {
        return Err(Failure::BadInput("there is nothing to convert".into()));
    }
    // Print no documents after an error: a pipe to kubectl would apply them whatever the exit code.
    if !errors.is_empty() {
        documents.clear();
    }
    let yaml = |document: &Value| serde_saphyr::to_string(document).map(|text| format!("---\n{text}"));
    let text = documents
        .iter()
        .map(yaml)
        .collect::<std::result::Result<String, _>>()
        .map_err(|error| Failure::Failed(error.to_string()))?;
    context.print(&[json!({ "documents": documents, "notes": notes, "errors": errors })], || text)?;
    if errors.is_empty() {
        Ok(())
    } else {
        Err(Failure::BadInput(format!("this needs your hand first:\n{}", errors.join("\n"))))
    }
}
