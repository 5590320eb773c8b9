//! The layout of the source, as docs/architecture.md describes it.

use std::{collections::BTreeSet, fs, path::Path};

use defib_tests::project;

/// From the top down. A module may import those of its own layer and of the layers below.
const LAYERS: &[&[&str]] = &[
    &["arguments", "daemon", "simulator"],
    &["engine", "local_test", "parsers", "scan"],
    &["link", "orders", "returns", "state_file", "telemetry"],
    &["work"],
    &["attempt"],
    &["detect"],
    &["node_state"],
    &["history"],
    &["events"],
    &["devices", "preflight"],
    &["setup", "spec", "state"],
    &["evidence", "load_test"],
    &["firmware", "pci", "redfish", "vendor"],
    &["background", "hooks", "host", "journal"],
    &["event_log", "grant", "https", "process", "secrets", "threads"],
];
const KINDS_OF_WORK: [&str; 4] = ["recovery", "firmware_update", "driver_upgrade", "dpu_install"];

/// Each file's path under agent/src, with its code less tests and comments.
fn sources() -> Vec<(String, String)> {
    sources_in("agent/src")
}

fn sources_in(folder: &str) -> Vec<(String, String)> {
    fn walk(folder: &Path, root: &Path, found: &mut Vec<(String, String)>) {
        for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
            let name = path.strip_prefix(root).unwrap().to_str().unwrap().to_owned();
            if path.is_dir() {
                walk(&path, root, found);
            } else if name.ends_with(".rs")
                && !["test", "real_machines", "lib.rs", "main.rs"].iter().any(|part| name.contains(part))
            {
                let text = fs::read_to_string(&path).unwrap();
                let code = text.split("#[cfg(test)]\nmod tests {").next().unwrap();
                found.push((
                    name,
                    code.lines().filter(|line| !line.trim_start().starts_with("//")).collect::<Vec<_>>().join("\n"),
                ));
            }
        }
    }
    let (root, mut found) = (project().join(folder), Vec::new());
    walk(&root, &root, &mut found);
    found
}

fn first_word(text: &str) -> &str {
    text.trim_start().split(|sign: char| !sign.is_alphanumeric() && sign != '_').next().unwrap()
}

/// The top-level modules named after `crate::`, or in the braces that follow it.
fn imports(code: &str) -> BTreeSet<&str> {
    let mut modules = BTreeSet::new();
    for rest in code.split("crate::").skip(1) {
        modules.insert(first_word(rest));
        let mut depth = 0;
        for (index, sign) in rest.char_indices().take_while(|_| rest.starts_with('{')) {
            depth += i32::from(sign == '{') - i32::from(sign == '}');
            if depth == 0 {
                break;
            }
            if depth == 1 && (sign == ',' || index == 0) {
                modules.insert(first_word(&rest[index + 1..]));
            }
        }
    }
    modules.remove("");
    modules
}

#[test]
fn imports_point_one_way_and_only_the_daemon_names_the_simulator() {
    assert_eq!(imports("use crate::{a::{x, y}, b};\ncrate::c::f(d, e)"), ["a", "b", "c"].into());
    let layer = |module: &str| {
        LAYERS.iter().position(|layer| layer.contains(&module)).unwrap_or_else(|| panic!("{module} is in no layer"))
    };
    let mut upward = Vec::new();
    for (file, code) in sources() {
        let own = first_word(&file);
        for module in imports(&code) {
            if layer(module) < layer(own) || (module == "simulator" && !["daemon", "simulator"].contains(&own)) {
                upward.push(format!("{file} imports {module}"));
            }
        }
    }
    assert_eq!(upward, [""; 0]);
}

#[test]
fn no_kind_of_work_imports_another() {
    for (file, code) in sources().into_iter().filter(|(file, _)| file.starts_with("work/") && file != "work/mod.rs") {
        for kind in KINDS_OF_WORK.into_iter().filter(|kind| !file.contains(kind)) {
            assert!(!code.contains(&format!("{kind}::")), "{file} names {kind}");
        }
    }
}

#[test]
fn the_reconcilers_core_names_no_kind_of_rollout_and_no_controller_names_another() {
    let kinds = [("firmware", "firmwareupdate"), ("driver", "driverupgrade"), ("dpu", "dpu")];
    for (file, code) in sources_in("reconciler/src") {
        let code = code.to_lowercase().replace("amdgpu", "").replace('_', "");
        let is_shared = ["rollouts/mod.rs", "rollouts/controller.rs"].contains(&file.as_str());
        for (folder, word) in kinds {
            let may_name = is_shared || file.starts_with(&format!("rollouts/{folder}"));
            assert!(may_name || !code.contains(word), "{file} names {word}");
        }
    }
}

#[test]
fn the_engine_is_one_short_file() {
    let files: Vec<_> =
        sources().into_iter().filter(|(_, code)| code.contains("impl Engine")).map(|(file, _)| file).collect();
    assert_eq!(files, ["engine.rs"]);
    assert!(fs::read_to_string(project().join("agent/src/engine.rs")).unwrap().lines().count() < 400);
}
