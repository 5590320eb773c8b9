//! The manual agrees with the programs.
//!
//! With `DEFIB_WRITE_DOCS` set, the pages that are made from the code are written afresh.

use std::{fmt::Write, fs};

use defib_common::resources::{EventReason, EventState, StateReason};
use defib_tests::{Machine, Rehearsal, project};
use serde_json::Value;

/// The kinds that only defib writes.
const NOT_FOR_PEOPLE: [&str; 3] = ["DPU", "DeviceHistory", "NodeRecovery"];

fn assert_current(page: &str, text: &str) {
    let path = project().join("docs").join(page);
    if std::env::var_os("DEFIB_WRITE_DOCS").is_some() {
        fs::write(&path, text).unwrap();
    }
    let remedy = "run DEFIB_WRITE_DOCS=1 cargo test --workspace --test simulated docs::";
    assert!(fs::read_to_string(path).is_ok_and(|found| found == text), "docs/{page} is stale; {remedy}");
}

fn cell(text: &str) -> String {
    text.split_whitespace().collect::<Vec<_>>().join(" ").replace('|', "\\|")
}

/// Each field below `schema`, with its path.
fn fields<'a>(schema: &'a Value, path: &str) -> Vec<(String, &'a Value)> {
    let mut found = Vec::new();
    for (name, field) in schema["properties"].as_object().into_iter().flatten() {
        let path = if path.is_empty() { name.clone() } else { format!("{path}.{name}") };
        found.push((path.clone(), field));
        found.extend(fields(field, &path));
        found.extend(fields(&field["items"], &format!("{path}[]")));
    }
    found
}

/// Each kind's name, and the schema of its objects.
fn kinds() -> Vec<(String, Value)> {
    let definitions: Vec<Value> =
        serde_saphyr::from_multiple(&Rehearsal::default().run("defib-reconciler crds")).unwrap();
    let kind = |mut definition: Value| {
        let schema = definition["spec"]["versions"][0]["schema"]["openAPIV3Schema"].take();
        (definition["spec"]["names"]["kind"].as_str().unwrap().into(), schema)
    };
    definitions.into_iter().map(kind).collect()
}

#[test]
fn every_field_has_a_description_for_kubectl_explain() {
    let mut bare = Vec::new();
    for (kind, schema) in kinds() {
        let parts = ["spec", "status"].into_iter().flat_map(|part| fields(&schema["properties"][part], part));
        let lacking = parts.filter(|(_, field)| field["description"].as_str().is_none_or(str::is_empty));
        bare.extend(lacking.map(|(path, _)| format!("{kind}.{path}")));
    }
    assert_eq!(bare, [""; 0]);
}

#[test]
fn the_page_of_fields_is_made_from_the_crds() {
    let mut page = "# Fields\n\nEvery field that a person writes, as `kubectl explain` prints it. This page is made from the \
                    code.\nA field in bold is required wherever its parent is given. The [reference](reference.md#resources) \
                    describes each status.\n"
        .to_owned();
    for (kind, schema) in kinds().into_iter().filter(|(kind, _)| !NOT_FOR_PEOPLE.contains(&kind.as_str())) {
        let spec = &schema["properties"]["spec"];
        let summary = cell(spec["description"].as_str().unwrap());
        write!(page, "\n## {kind}\n\n{summary}\n\n| Field | Meaning |\n|---|---|\n").unwrap();
        let all = fields(spec, "");
        // The fields of these are Kubernetes' own, or have no effect.
        let is_foreign = |path: &str| path.starts_with("tolerations[]") || path.starts_with("xpuSmi.");
        for (path, field) in all.iter().filter(|(path, _)| !is_foreign(path)) {
            let (parent, name) = path.rsplit_once('.').unwrap_or(("", path));
            let parent =
                all.iter().find(|(other, _)| other == parent.trim_end_matches("[]")).map_or(spec, |found| found.1);
            let required = [&parent["required"], &parent["items"]["required"]];
            let is_required = required.iter().filter_map(|names| names.as_array()).flatten().any(|own| own == name);
            let bold = if is_required { "**" } else { "" };
            writeln!(page, "| {bold}`{path}`{bold} | {} |", cell(field["description"].as_str().unwrap())).unwrap();
        }
    }
    assert_current("fields.md", &page);
}

/// Adds a section for the command, and one for each of its subcommands.
fn add_flags(shell: &Rehearsal, command: &str, page: &mut String) {
    // Wide enough to keep each entry on one line.
    let help = shell.run(&format!("COLUMNS=10000 command {command} -h"));
    let (mut heading, mut rows, mut subcommands) = ("", String::new(), Vec::new());
    for line in help.lines() {
        let Some(entry) = line.strip_prefix("  ").map(str::trim_start) else {
            heading = line;
            continue;
        };
        let (names, description) = entry.split_once("  ").unwrap_or((entry, ""));
        let is_inherited = heading == "Global options:" && command != "defib";
        if heading == "Commands:" {
            subcommands.extend(Some(names).filter(|name| *name != "help"));
        } else if !is_inherited && !names.ends_with("--help") && !names.ends_with("--version") {
            writeln!(rows, "| `{}` | {} |", cell(names), cell(description)).unwrap();
        }
    }
    write!(page, "\n## {command}\n\n{}.\n", help.lines().next().unwrap().trim_end_matches('.')).unwrap();
    if !rows.is_empty() {
        write!(page, "\n| Argument | Meaning |\n|---|---|\n{rows}").unwrap();
    }
    for subcommand in subcommands {
        add_flags(shell, &format!("{command} {subcommand}"), page);
    }
}

#[test]
fn the_page_of_commands_is_made_from_their_help() {
    let shell = Rehearsal::default();
    let mut page = "# Commands and flags\n\nThis page is made from each command's `--help`. The \
                    [reference](reference.md#commands) describes exit codes and JSON output.\n"
        .to_owned();
    for program in ["defib", "defib-agent", "defib-reconciler"] {
        add_flags(&shell, program, &mut page);
    }
    assert_current("commands.md", &page);
}

#[test]
fn the_runbook_has_every_state_and_reason() {
    let runbook = fs::read_to_string(project().join("docs/runbook.md")).unwrap();
    let states = EventState::KNOWN.iter().map(ToString::to_string);
    let faults = EventReason::KNOWN.iter().map(ToString::to_string);
    let names = states.chain(faults).chain(StateReason::KNOWN.iter().map(ToString::to_string));
    let is_listed = |name: &String| {
        let anchor = format!("<a id=\"{}\">", name.to_lowercase());
        [format!("`{name}`"), format!("### {name}\n"), anchor].iter().any(|form| runbook.contains(form))
    };
    assert_eq!(names.filter(|name| !is_listed(name)).collect::<Vec<_>>(), [""; 0]);
}

#[test]
fn the_example_files_and_the_yaml_in_the_docs_are_valid() {
    let host = Rehearsal::default();
    let root = project().display().to_string();
    host.run(&format!("cp {root}/systemd/plan.yaml config/; cp {root}/systemd/hooks/slurm/* config/hooks/"));
    host.refuses(
        "defib check config",
        0,
        "GPURecoveryPlan gpus, hook quarantine, hook drain, hook reboot, hook release",
    );
    host.run(r"sed -i -E 's/^  # ( *(deviceId|approvals|- id|selector|persistent|window):)/  \1/' config/plan.yaml; defib check config");

    let docs = host.run(&format!("cat {root}/README.md {root}/docs/*.md"));
    let blocks: Vec<_> = docs.split("```yaml\n").skip(1).map(|rest| rest.split("```").next().unwrap()).collect();
    assert!(!blocks.is_empty());
    for block in blocks {
        host.write("block.yaml", block);
        let helm =
            format!("PATH={} HOME=$PWD KUBECONFIG=none helm template --kube-version 1.34.0", defib_tests::tools_path());
        match block.starts_with("# values.yaml") {
            true => host.run(&format!("{helm} {root}/manifests/charts/defib-stack -f block.yaml")),
            false => host.run("defib check - <block.yaml"),
        };
    }
}

#[test]
fn every_link_in_the_docs_leads_to_a_file_and_a_heading() {
    let pages = std::fs::read_dir(project().join("docs")).unwrap().map(|entry| entry.unwrap().path());
    let anchor = |heading: &str| {
        heading.to_lowercase().replace(' ', "-").replace(|own: char| !own.is_alphanumeric() && own != '-', "")
    };
    for page in pages.chain([project().join("README.md")]) {
        let text = std::fs::read_to_string(&page).unwrap();
        let prose = text.split('`').step_by(2).collect::<String>();
        for link in
            prose.split("](").skip(1).map(|rest| rest.split(')').next().unwrap()).filter(|link| !link.contains("://"))
        {
            let (file, wanted) = link.split_once('#').unwrap_or((link, ""));
            let target =
                if file.is_empty() { Ok(text.clone()) } else { std::fs::read_to_string(page.with_file_name(file)) };
            let has_heading = |text: String| {
                text.lines().filter_map(|line| line.split_once("# ")).any(|(_, heading)| anchor(heading) == wanted)
            };
            assert!(target.is_ok_and(|text| wanted.is_empty() || has_heading(text)), "{}: {link}", page.display());
        }
    }
}
