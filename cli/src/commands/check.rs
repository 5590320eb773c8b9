//! `defib check`: validates resource files and config folders.

use std::path::{Path, PathBuf};

use defib_common::{
    bf_cfg,
    document::{Documents, Problem},
    hooks::Hooks,
    text::{listed, printable},
};
use defib_signatures::Signatures;
use kube::{Resource, ResourceExt};

use super::Context;
use crate::failure::{Failure, Result, warn};

pub fn run(context: &Context, paths: &[PathBuf]) -> Result {
    let mut problems = Vec::new();
    for path in paths {
        let mut documents = Documents::default();
        let mut hooks = Vec::new();
        if path == Path::new("-") {
            documents.read(Path::new("standard input"), std::io::stdin());
        } else if path.is_dir() {
            documents.read_folder(path);
            hooks = Hooks::find(&path.join("hooks"), &mut documents.problems).names();
        } else {
            documents.read_file(path);
        }
        if !documents.site_rules.is_empty()
            && let Err(rule_problems) = Signatures::with_site_rules(&documents)
        {
            documents.problems.extend(rule_problems);
        }
        for flavor in &documents.flavors {
            if let Err(why) = bf_cfg::render(&flavor.spec, "", None) {
                let name = flavor.name_any();
                let origin = PathBuf::from(documents.origin("DPUFlavor", &name));
                documents.problems.push(Problem::with_file(&origin, format!("DPUFlavor {name}: {why}")));
            }
        }
        documents.problems.append(&mut documents.empty_files);
        if documents.problems.is_empty() && !context.format.is_structured() {
            say!("{}: valid: {}", printable(&path.to_string_lossy(), 4096), contents(&documents, &hooks))?;
        }
        for warning in documents.warnings.iter().chain(&spec_warnings(&documents)) {
            warn(&format!("warning: {warning}"));
        }
        problems.extend(documents.problems);
    }
    if context.format.is_structured() {
        context.print(&problems, String::new)?;
    }
    let lines: String = problems.iter().map(|problem| format!("\n{problem}")).collect();
    match problems.len() {
        0 => Ok(()),
        1 => Err(Failure::BadInput(format!("found a problem:{lines}"))),
        count => Err(Failure::BadInput(format!("found {count} problems:{lines}"))),
    }
}

/// What each resource asks for that defib does not do, or that a person might not expect.
fn spec_warnings(documents: &Documents) -> Vec<Problem> {
    fn of<K: Resource<DynamicType = ()>>(
        documents: &Documents,
        resource: &K,
        warning: Option<String>,
    ) -> Option<Problem> {
        let (kind, name) = (K::kind(&()), resource.name_any());
        Some(Problem::with_file(Path::new(documents.origin(&kind, &name)), format!("{kind} {name}: {}", warning?)))
    }
    let plans =
        documents.plans.iter().map(|plan| of(documents, plan, plan.spec.note_on_job_fields().map(String::from)));
    let updates = documents.updates.iter().map(|update| of(documents, update, update.spec.warning()));
    let sets = documents.dpu_sets.iter().map(|set| of(documents, set, set.spec.warning()));
    let clusters = documents.dpu_clusters.iter().map(|cluster| of(documents, cluster, cluster.spec.warning()));
    plans.chain(updates).chain(sets).chain(clusters).flatten().collect()
}

/// Names the resources, site rules and hooks that were found.
fn contents(documents: &Documents, hooks: &[String]) -> String {
    let rules = documents.site_rules.iter().map(|site| format!("signature {}", site.rule.name));
    let resources =
        documents.names().filter(|(kind, _)| *kind != "FaultSignatures").map(|(kind, name)| format!("{kind} {name}"));
    let names = listed(resources.chain(rules).chain(hooks.iter().map(|hook| format!("hook {hook}"))));
    if names.is_empty() { "nothing".into() } else { names }
}
