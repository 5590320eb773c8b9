//! All that version 0.1 offered to scripts and manifests is still offered. Additions pass.
//!
//! The metrics of the reconciler need an API server, and are checked in the cluster suite.

use std::{collections::BTreeSet, fs};

use defib_common::resources::{EventState, StateReason};
use defib_tests::{Machine, Rehearsal, dpus, eventually, plan, project, resource};
use serde_json::Value;

use crate::{
    GPU, NONE, OTHER,
    commands::get,
    pinned::{fixture, metric_names, no_longer_offered},
};

/// Reads `-h`, and that of each subcommand: the commands, their flags and arguments, and the values that those take.
fn add_usage(shell: &Rehearsal, command: &str, offered: &mut BTreeSet<String>) {
    offered.insert(command.into());
    // Wide enough to keep each entry on one line.
    let help = shell.run(&format!("COLUMNS=10000 command {command} -h"));
    let mut heading = "";
    for line in help.lines() {
        let Some(entry) = line.strip_prefix("  ").map(str::trim_start) else {
            heading = line;
            continue;
        };
        let (names, description) = entry.split_once("  ").unwrap_or((entry, ""));
        if heading == "Commands:" {
            if names != "help" {
                add_usage(shell, &format!("{command} {names}"), offered);
            }
            continue;
        }
        let words = names.split([' ', ',']).filter(|word| heading == "Arguments:" || word.starts_with('-'));
        // What follows a flag, as in `--simulate[=<VENDOR>]`, is no part of its name.
        let words = words.map(|word| if word.starts_with('-') { word.split('[').next().unwrap() } else { word });
        let values = description.split_once("[possible values: ").map(|(_, rest)| rest.split(']').next().unwrap());
        for word in words {
            offered.insert(format!("{command} {word}"));
            // An argument that has become optional can still be given.
            offered.insert(format!("{command} {}", word.replace('[', "<").replace(']', ">")));
            // An argument such as `<EVENT|NODE>` offers each of its forms.
            if word.contains('|') {
                offered.extend(word.trim_matches(['<', '>']).split('|').map(|form| format!("{command} <{form}>")));
            }
            offered.extend(
                values.iter().flat_map(|list| list.split(", ")).map(|value| format!("{command} {word} {value}")),
            );
        }
    }
}

#[test]
fn every_command_and_flag_remains() {
    let (shell, mut offered) = (Rehearsal::default(), BTreeSet::new());
    for program in ["defib", "defib-agent", "defib-reconciler"] {
        add_usage(&shell, program, &mut offered);
    }
    assert_eq!(no_longer_offered("commands", &offered), NONE);
}

/// The fields of an OpenAPI or JSON schema, each with its types and the words that it allows.
fn add_schema(root: &Value, schema: &Value, path: &str, offered: &mut BTreeSet<String>) {
    let list = |key: &str| schema[key].as_array().into_iter().flatten();
    if let Some(target) = schema["$ref"].as_str() {
        add_schema(root, root.pointer(target.trim_start_matches('#')).unwrap(), path, offered);
    }
    if schema["x-kubernetes-int-or-string"] == true {
        offered.extend(["integer", "string"].map(|kind| format!("{path}: {kind}")));
    }
    let types = list("type").chain([&schema["type"]]).filter_map(Value::as_str);
    offered.extend(types.map(|kind| format!("{path}: {kind}")));
    offered.extend(list("enum").map(|word| format!("{path} = {word}")));
    // A list of words may have been widened into a pattern such as `^(a|b|.+/.+)$`.
    let alternatives = schema["pattern"].as_str().and_then(|pattern| pattern.strip_prefix("^(")?.strip_suffix(")$"));
    offered
        .extend(alternatives.into_iter().flat_map(|words| words.split('|')).map(|word| format!("{path} = {word:?}")));
    for (name, field) in schema["properties"].as_object().into_iter().flatten() {
        add_schema(root, field, &format!("{path}.{name}"), offered);
    }
    for (key, step) in [("items", "[]"), ("additionalProperties", ".*")] {
        if schema[key].is_object() {
            add_schema(root, &schema[key], &format!("{path}{step}"), offered);
        }
    }
    for alternative in list("anyOf").chain(list("oneOf")).chain(list("allOf")) {
        add_schema(root, alternative, path, offered);
    }
}

#[test]
fn every_field_of_the_crds_remains() {
    let definitions: Vec<Value> =
        serde_saphyr::from_multiple(&Rehearsal::default().run("defib-reconciler crds")).unwrap();
    let mut offered = BTreeSet::new();
    for spec in definitions.iter().map(|definition| &definition["spec"]) {
        let kind = spec["names"]["kind"].as_str().unwrap();
        let short_names = spec["names"]["shortNames"].as_array().into_iter().flatten();
        offered.extend(short_names.chain([&spec["names"]["plural"]]).map(|name| format!("{kind} is called {name}")));
        for version in spec["versions"].as_array().unwrap() {
            let schema = &version["schema"]["openAPIV3Schema"];
            add_schema(schema, schema, &format!("{}/{kind}", version["name"].as_str().unwrap()), &mut offered);
        }
    }
    assert_eq!(no_longer_offered("crd-fields", &offered), NONE);
}

#[test]
fn every_value_of_the_charts_remains() {
    let mut offered = BTreeSet::new();
    for chart in ["defib", "defib-stack"] {
        let read = |name| fs::read_to_string(project().join("manifests/charts").join(chart).join(name)).unwrap();
        let schema: Value = serde_json::from_str(&read("values.schema.json")).unwrap();
        add_schema(&schema, &schema, chart, &mut offered);
        add_keys(&serde_saphyr::from_str(&read("values.yaml")).unwrap(), chart, &mut offered);
    }
    assert_eq!(no_longer_offered("chart-values", &offered), NONE);
}

fn add_keys(value: &Value, path: &str, offered: &mut BTreeSet<String>) {
    for (key, inner) in value.as_object().into_iter().flatten() {
        offered.insert(format!("{path}.{key}"));
        add_keys(inner, &format!("{path}.{key}"), offered);
    }
    for item in value.as_array().into_iter().flatten() {
        add_keys(item, &format!("{path}[]"), offered);
    }
}

/// Runs `defib ARGUMENTS -o json`, adds its exit code and its keys, and returns its first item.
fn add_output(host: &Rehearsal, arguments: &str, offered: &mut BTreeSet<String>) -> Value {
    let output = host.try_run(&format!("defib {arguments} -o json"));
    let mut items: Value = serde_json::from_str(&output.stdout).unwrap_or_else(|_| panic!("{arguments}: {output:?}"));
    let command = arguments.split(' ').next().unwrap();
    offered.insert(format!("{command} exits with {}", output.code));
    add_keys(&items, command, offered);
    items[0].take()
}

#[test]
fn every_json_key_hook_and_metric_of_the_agent_remains() {
    let (host, mut keys) = (Rehearsal::default(), BTreeSet::new());
    host.write("config/plan.yaml", &plan("health: {checkIntervalSeconds: 1}"));
    for hook in ["quarantine", "drain", "node-effect", "pause", "validate", "resume", "release", "notify"] {
        host.hook(hook, &format!("env | sed -n 's/^\\(DEFIB_[A-Z_]*\\)=.*/{hook} gets \\1/p' >>variables"));
    }
    host.write("firmware/new/gfx.bin", "BMG__21.1182\n");
    let content = "content: {source: {volumeSource: {name: new}}, files: [{type: GFX, filename: gfx.bin}]}";
    let update = resource("GPUFirmwareUpdate", &format!("pciDeviceID: '0xe20b', suspend: true, {content}"));
    host.write("config/update.yaml", &update);
    host.start("");

    add_output(&host, &format!("inject {GPU} puzzling"), &mut keys);
    let id = host.inject(GPU, "wedged").id;
    add_output(&host, &format!("approve {id} --comment why --wait"), &mut keys);
    add_output(&host, &format!("describe {id}"), &mut keys);
    host.await_success("grep 'release gets' variables");
    add_output(&host, &format!("repair {GPU}"), &mut keys);
    add_output(&host, &format!("dismiss {}", host.await_state(GPU, EventState::WaitingApproval).id), &mut keys);
    host.inject(GPU, "wedged");
    add_output(&host, "hold --for 1h --comment why", &mut keys);
    let approval = add_output(&host, "approve --all", &mut keys)["approvalId"].take();
    add_output(&host, &format!("revoke {approval}"), &mut keys);
    host.run("defib hold --release");
    host.run(&format!("defib inject {OTHER} held; defib approve {}", host.inject(OTHER, "wedged").id));
    host.await_reason(OTHER, StateReason::DeviceHeld);
    host.run("defib rollout status test --wait");
    for arguments in ["events", "devices", "firmware", "approvals", "rollout status test", "report bundle.tar.gz"] {
        add_output(&host, arguments, &mut keys);
    }
    add_output(&host, "status", &mut keys);
    host.run("defib hold --for 1h --comment why");
    add_output(&host, "status", &mut keys);

    host.write("kern.log", "/var/log/syslog:[1.5] xe 0000:03:00.0: [drm] *ERROR* GT0: reset failed (-EIO)\n");
    host.run("echo 'node1: [1.5] xe 0000:03:00.0: [drm] GT0: reset started' >>kern.log");
    host.write("bad.yaml", &plan("maxRetries: many"));
    host.write("theirs.yaml", &plan("").replace("defib.dev", "intel.com"));
    for arguments in ["scan --simulate", "explain kern.log", "check bad.yaml", "convert theirs.yaml"] {
        add_output(&host, arguments, &mut keys);
    }

    let (bluefield, server) = (Rehearsal::default(), dpus::bundle_server());
    bluefield.write("config/dpus.yaml", &dpus::documents(&server, "", "nodeEffect: {hold: true}"));
    bluefield.start("--simulate=bluefield");
    bluefield.await_success("defib rollout status test -o json | grep phase");
    let set = add_output(&bluefield, "rollout status test", &mut BTreeSet::new());
    add_keys(&set["dpus"], "rollout[].dpus", &mut keys);
    // The keys of these maps are data, and `notReady` shows only at some moments.
    let unpinned = [".openEvents.", ".firmware.", ".counts.", "].documents[].", ".notReady"];
    keys.retain(|key| !unpinned.iter().any(|part| key.contains(part)));
    assert_eq!(no_longer_offered("json-keys", &keys), NONE);

    let variables = host.run("cat variables");
    let mut hooks: BTreeSet<_> = variables.lines().map(String::from).collect();
    // The hooks also inherit the variables that steer the tests.
    hooks.retain(|line| std::env::var_os(line.rsplit(' ').next().unwrap()).is_none());
    hooks.extend(host.snapshot().hooks);
    assert_eq!(no_longer_offered("hooks", &hooks), NONE);

    let exposition = eventually(|| {
        let exposition = get(&host, "/metrics");
        let is_sampled = exposition.contains("defib_device_temperature_celsius{");
        if is_sampled { Ok(exposition) } else { Err("no sensor has been read".into()) }
    });
    assert_eq!(no_longer_offered("agent-metrics", &metric_names(&exposition)), NONE);
}

/// A site's rules override signatures by name, and a name that is gone would make its config folder invalid.
#[test]
fn every_signature_can_still_be_overridden() {
    let (shell, names) = (Rehearsal::default(), fs::read_to_string(fixture("interface/signatures.txt")).unwrap());
    let rules: Vec<_> = names.lines().map(|name| format!("{{name: {name}, action: none}}")).collect();
    assert!(!rules.is_empty());
    // A document holds at most 256 rules.
    for rules in rules.chunks(256) {
        fs::write(shell.path("rules.yaml"), resource("FaultSignatures", &format!("rules: [{}]", rules.join(","))))
            .unwrap();
        shell.run("defib check rules.yaml");
    }
}
