//! Keeps requests that have finished from costing anything.
//!
//! Each grant lists the requests, in case one is a new hold. A label takes the finished ones out of that list, and
//! the oldest of those that the `defib` command made are deleted. A request from Git is never deleted: it would come
//! back as new.

use std::{sync::Arc, time::Duration};

use defib_common::{cluster, resources::RecoveryRequest};
use kube::{
    ResourceExt,
    api::{DeleteParams, Patch, PatchParams, Preconditions},
};
use serde_json::json;

use crate::runtime::context::Context;

pub const FINISHED_LABEL: &str = "defib.dev/finished";
/// How many finished requests are kept. The limit is a number and not an age, so that a wrong clock erases nothing.
const KEPT: usize = 1000;
/// The most writes in one pass. They go one after another, so that a backlog delays no repair.
const BATCH: usize = 100;

pub fn is_labelled(request: &RecoveryRequest) -> bool {
    request.labels().contains_key(FINISHED_LABEL)
}

pub fn has_finished(request: &RecoveryRequest) -> bool {
    request.is_answered()
        || request.status.as_ref().is_some_and(|status| matches!(&*status.state, "expired" | "released"))
}

pub async fn tidy(context: &Context) -> kube::Result<Option<Duration>> {
    let api = context.api::<RecoveryRequest>();
    let requests = context.requests.all();
    let surplus = surplus(&requests);
    let mislabelled = requests.iter().filter(|request| is_labelled(request) != has_finished(request));
    let mislabelled: Vec<_> = mislabelled.take(BATCH).collect();
    // The surplus is deleted first, so that it needs no label.
    for request in surplus.iter().take(BATCH) {
        let same_uid = Preconditions { uid: request.uid(), resource_version: None };
        let params = DeleteParams { preconditions: Some(same_uid), ..DeleteParams::default() };
        unless_gone(api.delete(&request.name_any(), &params).await)?;
    }
    if !surplus.is_empty() {
        return Ok(None);
    }
    for request in mislabelled {
        let labels = json!({ FINISHED_LABEL: has_finished(request).then_some("true") });
        let patch = json!({ "metadata": { "resourceVersion": request.resource_version(), "labels": labels } });
        unless_gone(api.patch(&request.name_any(), &PatchParams::default(), &Patch::Merge(patch)).await)?;
    }
    // Each write comes back as a change, which brings about the next pass.
    Ok(None)
}

fn unless_gone<T>(answer: kube::Result<T>) -> kube::Result<()> {
    match answer {
        Err(error) if cluster::code(&error) != Some(404) => Err(error),
        _ => Ok(()),
    }
}

/// The requests to delete. A hold stays, as the only record of itself. So does a forced dismissal, which must still
/// reach an agent that comes back.
fn surplus(requests: &[Arc<RecoveryRequest>]) -> Vec<&Arc<RecoveryRequest>> {
    let (label, creator) = cluster::CREATOR;
    let is_disposable = |request: &&Arc<RecoveryRequest>| {
        request.is_answered()
            && !request.spec.force
            && request.labels().get(label).is_some_and(|value| value == creator)
    };
    let mut disposable: Vec<_> = requests.iter().filter(is_disposable).collect();
    disposable.sort_by_key(|request| request.creation_timestamp());
    disposable.truncate(disposable.len().saturating_sub(KEPT));
    disposable
}

#[cfg(test)]
mod tests {
    use super::*;

    fn request(second: i64, state: &str, creator: &str, force: bool) -> Arc<RecoveryRequest> {
        let metadata = json!({
            "name": format!("r{second}"), "creationTimestamp": jiff::Timestamp::from_second(second).unwrap(),
            "labels": { cluster::CREATOR.0: creator },
        });
        let spec = json!({ "action": "dismiss", "force": force });
        Arc::new(
            serde_json::from_value(json!({ "metadata": metadata, "spec": spec, "status": { "state": state } }))
                .unwrap(),
        )
    }

    #[test]
    fn only_the_oldest_finished_requests_that_the_command_made_are_deleted() {
        let mut requests: Vec<_> = (10..1012).rev().map(|second| request(second, "done", "defib", false)).collect();
        requests.extend([
            request(1, "done", "Helm", false),
            request(2, "released", "defib", false),
            request(3, "done", "defib", true),
        ]);
        assert_eq!(surplus(&requests).iter().map(|request| request.name_any()).collect::<Vec<_>>(), ["r10", "r11"]);
    }
}
