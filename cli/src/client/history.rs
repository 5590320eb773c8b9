//! Reads a cluster's history: the `DeviceHistory` objects, and the holds, each of which stays as its own record.

use defib_common::{
    clock,
    cluster::{self, INSTALL_HINT},
    history::{self, LAST_FAULT_LABEL, LAST_RECORD_LABEL},
    resources::{DeviceHistory, HistoryRecord, RecordKind, RecoveryRequest, RequestAction},
};
use kube::{ResourceExt, api::ListParams};

use super::{Cluster, HistoryScope, cluster::as_ended};
use crate::failure::{Failure, Result};

pub fn list(cluster: &Cluster, scope: HistoryScope) -> Result<Vec<HistoryRecord>> {
    let later_than =
        |label, time: jiff::Timestamp| ListParams::default().labels(&format!("{label}>{}", time.as_second().max(0)));
    let selector = match scope {
        HistoryScope::All => ListParams::default(),
        HistoryScope::Since(time) => later_than(LAST_RECORD_LABEL, time),
        HistoryScope::FaultsSince(time) => later_than(LAST_FAULT_LABEL, time),
    };
    let objects = match cluster.wait(cluster.api::<DeviceHistory>().list(&selector)) {
        Ok(list) => list.items,
        // Reading each object by itself takes much longer, so that is done only if one of them cannot be read.
        Err(kube::Error::SerdeError(_)) => cluster.list()?,
        Err(error) if cluster::code(&error) == Some(404) => {
            return Err(Failure::Failed(format!("the cluster lacks the CRD for DeviceHistory; {INSTALL_HINT}")));
        }
        Err(error) => return Err(error.into()),
    };
    let mut records: Vec<_> = objects.into_iter().flat_map(history::records_of).collect();
    if !matches!(scope, HistoryScope::FaultsSince(_)) {
        records.extend(cluster.list()?.into_iter().filter_map(ended_hold));
    }
    Ok(records)
}

fn ended_hold(request: RecoveryRequest) -> Option<HistoryRecord> {
    if request.spec.action != RequestAction::Hold || !request.spec.has_ended(clock::now()) {
        return None;
    }
    let name = request.name_any();
    let started_at = request.creation_timestamp()?.0;
    let hold = as_ended(request);
    let outcome = if hold.released_by.is_some() { "released" } else { "expired" };
    let end = hold.expires_at.unwrap_or(started_at).min(clock::now());
    let mut users: Vec<_> = hold.requested_by.into_iter().chain(hold.released_by).collect();
    users.dedup();
    let record = HistoryRecord::new(name, RecordKind::Hold, &hold.node_name.unwrap_or_default(), outcome, end);
    Some(HistoryRecord { started_at, users, detail: hold.comment, ..record })
}
