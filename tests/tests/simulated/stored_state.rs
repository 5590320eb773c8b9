//! What version 0.1 has stored opens whole, and the work that it left unfinished is finished.

use std::{collections::BTreeSet, fs, path::PathBuf};

use defib_agent::{Ledger, State, simulator};
use defib_common::resources::{
    BFB, DPU, DPUCluster, DPUFlavor, DPUSet, DriverUpgrade, EventState, GPUFirmwareUpdate, GPURecoveryPlan,
    NodeRecovery, NodeSpec, RecoveryApproval, RecoveryRequest,
};
use defib_signatures::unknown::Table;
use defib_tests::{Machine, Rehearsal, eventually};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

use crate::{
    NONE,
    pinned::{fixture, lost_fields, saved_resources},
};

#[derive(Serialize, Deserialize)]
struct StateFile<T> {
    format: u32,
    state: T,
}

/// What would be lost by reading `stored` as a `T` and saving it again.
fn lost_as<T: Serialize + DeserializeOwned>(stored: &Value, name: &str) -> Vec<String> {
    match T::deserialize(stored) {
        Ok(read) => lost_fields(stored, Some(&json!(read)), name),
        Err(error) => vec![format!("{name} cannot be read: {error}")],
    }
}

fn entries(folder: PathBuf) -> impl Iterator<Item = PathBuf> {
    fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path())
}

#[test]
fn no_field_of_a_state_folder_is_lost() {
    let (mut lost, mut names) = (Vec::new(), BTreeSet::new());
    for file in entries(fixture("state")).chain([fixture("../state-1")]).flat_map(entries) {
        let name = file.file_name().unwrap().to_str().unwrap().to_owned();
        let check = match name.as_str() {
            "journal.json" => lost_as::<StateFile<State>>,
            "gate.json" => lost_as::<StateFile<Ledger>>,
            "cluster.json" => lost_as::<StateFile<NodeSpec>>,
            "messages.json" => lost_as::<StateFile<Table>>,
            "simulated-host.json" => lost_as::<simulator::Machine>,
            other => panic!("no type is known for {other}"),
        };
        let stored = serde_json::from_slice(&fs::read(&file).unwrap()).unwrap();
        lost.extend(check(&stored, &format!("{}: ", file.display())));
        names.insert(name);
    }
    assert_eq!(lost, NONE);
    assert_eq!(names.len(), 5, "{names:?}");
}

#[test]
fn no_field_of_a_resource_is_lost() {
    for (file, objects) in saved_resources() {
        let mut kinds = BTreeSet::new();
        for object in &objects {
            let kind = object["kind"].as_str().unwrap();
            let check = match kind {
                "GPURecoveryPlan" => lost_as::<GPURecoveryPlan>,
                "RecoveryApproval" => lost_as::<RecoveryApproval>,
                "RecoveryRequest" => lost_as::<RecoveryRequest>,
                "NodeRecovery" => lost_as::<NodeRecovery>,
                "GPUFirmwareUpdate" => lost_as::<GPUFirmwareUpdate>,
                "DriverUpgrade" => lost_as::<DriverUpgrade>,
                "BFB" => lost_as::<BFB>,
                "DPUFlavor" => lost_as::<DPUFlavor>,
                "DPUSet" => lost_as::<DPUSet>,
                "DPU" => lost_as::<DPU>,
                "DPUCluster" => lost_as::<DPUCluster>,
                other => panic!("{other} is no longer known"),
            };
            assert_eq!(check(object, kind), NONE, "{file}");
            kinds.insert(kind);
        }
        assert_eq!(kinds.len(), 11, "{file}");
    }
}

#[test]
fn a_renamed_or_changed_field_counts_as_lost_and_a_new_one_does_not() {
    let old = json!({ "cards": [{ "flashed": 0, "pending": null, "peers": [] }] });
    let lost = |card: Value| lost_fields(&old, Some(&json!({ "cards": [card] })), "");
    assert_eq!(lost(json!({ "flashed": 0, "pending": null, "peers": [], "new": 1 })), NONE);
    assert_eq!(
        lost(json!({ "flashed": 1, "job": null, "others": [] })),
        [".cards[0].flashed was 0, and is 1", ".cards[0].peers is gone", ".cards[0].pending is gone"]
    );
}

/// Starts this build's agent on a copy of the folder, and returns the journal as version 0.1 left it.
fn upgrade(host: &Rehearsal, folder: &str) -> Value {
    host.run(&format!("cp -r {} state", fixture("state").join(folder).display()));
    let mut journal: Value = serde_json::from_slice(&fs::read(host.path("state/journal.json")).unwrap()).unwrap();
    // The simulated tool reads its image as the flash ends, from where the recording had it.
    if let Some(part) = journal.pointer("/state/repair/target/card/flash/parts/0") {
        host.write("image", &format!("{}\n", part["version"].as_str().unwrap()));
        let image = host.path("image").display().to_string();
        host.run(&format!(r#"sed -i 's|"/tmp/record/[^"]*"|"{image}"|' state/simulated-host.json"#));
    }
    host.start("");
    journal["state"].take()
}

#[test]
fn a_repair_that_was_running_at_the_upgrade_succeeds_in_the_same_attempt() {
    for folder in [
        "reset-running",
        "reflash-running",
        "reboot-running",
        "firmware-update-running",
        "nvidia-reset-running",
        "amd-reset-running",
        "dpu-install-running",
        "cluster-driver-upgrade-running",
    ] {
        let host = Rehearsal::default();
        let journal = upgrade(&host, folder);
        if host.hardware()["tools"]["hangs"] == true {
            host.run(&format!("defib inject {} flash-ends", crate::GPU));
        }
        let id = journal["repair"]["eventId"].as_str().unwrap();
        let event = eventually(|| {
            let event = host.events().into_iter().find(|event| event.id.as_str() == id).unwrap();
            if event.running_attempt().is_some() { Err(format!("{folder}: {event:#?}")) } else { Ok(event) }
        });
        assert_eq!((event.state, event.attempts.len()), (EventState::Succeeded, 1), "{folder}: {event:#?}");
    }
}

#[test]
fn finished_work_is_still_listed_after_the_upgrade_and_is_not_done_again() {
    for folder in ["intel-finished", "nvidia-finished", "amd-finished", "dpu-finished"] {
        let host = Rehearsal::default();
        let journal = upgrade(&host, folder);
        let attempts = |event: &Value| (event["id"].clone(), event["attempts"].clone());
        let before: Vec<_> = journal["cases"].as_array().unwrap().iter().map(|case| attempts(&case["event"])).collect();
        let after: Vec<_> = host.events().iter().map(|event| attempts(&json!(event))).collect();
        assert_eq!(lost_fields(&json!(before), Some(&json!(after)), folder), NONE);
        assert_eq!(after.len(), before.len(), "{folder}");
    }
}
