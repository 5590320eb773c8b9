//! Firmware updates on a host that stands alone.

use std::path::Path;

use defib_common::{
    document::Problem,
    gate::rollout::{self, Controls},
    resources::{FROZEN_ADVICE, FROZEN_FIELDS, GPUFirmwareUpdate, NodeStatus, UpdateOrder, UpdateSpec},
};
use jiff::Timestamp;
use kube::ResourceExt;

use crate::link::standalone::LocalGate;

impl LocalGate {
    /// Takes in the config folder's updates. If a frozen field of a running update has changed, nothing changes.
    pub(super) fn adopt_updates(&mut self, updates: &[GPUFirmwareUpdate], folder: &Path) -> Result<(), Vec<Problem>> {
        let breaks_freeze = |update: &&GPUFirmwareUpdate| {
            let status = self.ledger.rollouts.updates.get(&update.name_any()).and_then(|stored| stored.status.as_ref());
            status.is_some_and(|status| status.is_running() && status.revision != update.spec.revision())
        };
        let error = |update: &GPUFirmwareUpdate| {
            format!("update {}: {} {FROZEN_ADVICE}", update.name_any(), FROZEN_FIELDS.join(", "))
        };
        let problems: Vec<_> =
            updates.iter().filter(breaks_freeze).map(|update| Problem::with_file(folder, error(update))).collect();
        if !problems.is_empty() {
            return Err(problems);
        }
        self.ledger.rollouts.updates.retain(|name, _| updates.iter().any(|update| update.name_any() == *name));
        for update in updates {
            let stored = self.ledger.rollouts.updates.entry(update.name_any()).or_default();
            stored.adopt_file(Controls::of(&update.spec), update.spec.revision());
        }
        Ok(())
    }

    /// The config folder's updates as an API server would have them: with a UID, a status and the controls that apply.
    pub(super) fn updates(&self) -> Vec<GPUFirmwareUpdate> {
        let complete = |in_file: &GPUFirmwareUpdate| {
            let stored = self.ledger.rollouts.updates.get(&in_file.name_any())?;
            let mut update = in_file.clone();
            let Controls { suspend, hold_after_canary, retry } = stored.effective;
            update.spec = UpdateSpec { suspend, hold_after_canary, retry, ..update.spec };
            update.metadata.uid = Some(stored.uid.clone());
            update.status = stored.status.clone();
            Some(update)
        };
        self.config.documents.updates.iter().filter_map(complete).collect()
    }

    /// Stores each update's next status, and returns the updates' orders for this host.
    pub(super) fn advance_updates(&mut self, status: &NodeStatus, now: Timestamp) -> Vec<UpdateOrder> {
        let mut orders = Vec::new();
        for mut update in self.updates() {
            let member = self.node.has_labels(&update.spec.node_selector).then(|| self.member(status));
            update.status = Some(rollout::firmware::advance(&update, member.as_slice(), now));
            if let Some(stored) = self.ledger.rollouts.updates.get_mut(&update.name_any()) {
                stored.status = update.status.clone();
            }
            orders.extend(rollout::firmware::order(&update, &self.node));
        }
        orders
    }
}
