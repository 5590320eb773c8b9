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
    pub(super) fn adopt_updates(&mut self, updates: &[GPUFirmwareUpdate], folder: &Path) -> Result<(), Vec<Problem>> {
        let breaks_freeze = |update: &&GPUFirmwareUpdate| {
            let status = self.ledger.rollouts.updates.get(&update.name_any()).and_then(|kept| kept.status.as_ref());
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
            self.ledger
                .rollouts
                .updates
                .entry(update.name_any())
                .or_default()
                .rewrite(Controls::of(&update.spec), update.spec.revision());
        }
        Ok(())
    }

    /// As an API server would have them.
    pub(super) fn updates(&self) -> Vec<GPUFirmwareUpdate> {
        let complete = |written: &GPUFirmwareUpdate| {
            let (kept, mut update) = (self.ledger.rollouts.updates.get(&written.name_any())?, written.clone());
            let Controls { suspend, hold_after_canary, retry } = kept.steered;
            update.spec = UpdateSpec { suspend, hold_after_canary, retry, ..update.spec };
            (update.metadata.uid, update.status) = (Some(kept.uid.clone()), kept.status.clone());
            Some(update)
        };
        self.config.documents.updates.iter().filter_map(complete).collect()
    }

    pub(super) fn advance_updates(&mut self, status: &NodeStatus, now: Timestamp) -> Vec<UpdateOrder> {
        let mut orders = Vec::new();
        for mut update in self.updates() {
            let member = self.node.has_labels(&update.spec.node_selector).then(|| self.member(status));
            update.status = Some(rollout::firmware::advance(&update, member.as_slice(), now));
            self.ledger
                .rollouts
                .updates
                .entry(update.name_any())
                .and_modify(|kept| kept.status = update.status.clone());
            orders.extend(rollout::firmware::order(&update, &self.node));
        }
        orders
    }
}
