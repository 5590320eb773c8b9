//! Intel's GPURecoveryPlan and GPUFirmwareUpdate.

use serde_json::Value;

use super::Draft;

const NO_JOBS: &str = "defib runs no Job pods, and finds its tools by the chart's agent.toolImage";

pub fn convert_plan(draft: &mut Draft) {
    for field in ["xpuSmi", "skipImageVerification", "tolerations"] {
        draft.drop_field(field, NO_JOBS);
    }
    let mut kept = Vec::new();
    let approvals = draft.take("approvals").and_then(|approvals| approvals.as_array().cloned()).unwrap_or_default();
    for (index, approval) in approvals.into_iter().enumerate() {
        let why = if approval["consumed"] == true {
            "it is spent"
        } else if approval["eventId"].is_string() {
            "it names an event of Intel's operator, and defib's have other ids"
        } else if approval["persistent"] == true {
            kept.push(approval);
            continue;
        } else {
            "it was given for the events of its time; approve defib's with `defib approve`"
        };
        draft.note(&format!("approvals[{index}]"), &format!("is left out: {why}"));
    }
    if !kept.is_empty() {
        draft.put("approvals", Value::Array(kept));
        draft.note("approvals", "let defib repair cards as soon as this is applied, so stop Intel's operator first");
    }
    if !draft.get("firmware.source.volumeSource").is_null() {
        draft.note(
            "firmware.source.volumeSource",
            "now names a folder under the agent's --firmware-root; see the chart's agent.firmwareVolume",
        );
    }
    if !draft.get("maxRetries").is_null() {
        draft.note("maxRetries", "now counts all of a card's repairs within retryWindowSeconds");
    }
    draft.note("maxUnavailable", "is 1 by default, and a faulty device is quarantined until it is repaired");
}

pub fn convert_update(draft: &mut Draft) {
    for field in ["updaterImage", "tolerations"] {
        draft.drop_field(field, NO_JOBS);
    }
    draft.drop_field("updateTaint", "the fence is always defib.dev/recovery");
    for field in ["imagePullSecret", "amcCredentialsSecret"] {
        if !draft.get(field).is_null() {
            draft.note(field, "must now be in defib's namespace, and listed in the chart's agent.secrets");
        }
    }
    draft.note(
        "updateMethod",
        "now takes one node at a time, by maxUnavailable, and a canary soaks in service for soakSeconds",
    );
    draft.note("content.files", "are now activated by a reset and read back; a card that has them is skipped, and a downgrade needs allowDowngrade");
    draft.suspend();
}
