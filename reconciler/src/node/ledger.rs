//! The one record of which nodes are under repair: a ConfigMap, changed only by compare-and-swap.

use std::{
    collections::BTreeMap,
    sync::{Mutex, PoisonError},
};

use defib_common::resources::Cause;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{
    Api, Client,
    api::{ObjectMeta, PostParams},
};
use serde::{Deserialize, Serialize};
use tokio::sync::oneshot;

use crate::{
    node::budget::Limits,
    runtime::{context::Context, watches},
};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Ledger {
    pub slots: BTreeMap<String, Slot>,
    /// Set by `defib uninstall`. The reconciler then writes nothing to any node.
    pub stopped: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Slot {
    pub plan: String,
    /// Changed before each drain and each grant. Another leader that was about to free the slot then leaves it.
    pub stamp: String,
    /// Taken beyond the budget, by a repair that was found running. It does not carry over to the next attempt.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub overdrawn: bool,
}

/// The ledger, with the version that it was read at.
pub struct VersionedLedger {
    api: Api<ConfigMap>,
    map: Option<ConfigMap>,
    pub ledger: Ledger,
}

impl Ledger {
    pub const NAME: &str = "defib-ledger";
    /// The key of the `stopped` flag. No node can have this name.
    const STOPPED: &str = "STOPPED";

    pub fn of(map: &ConfigMap) -> Self {
        let mut data = map.data.clone().unwrap_or_default();
        let stopped = data.remove(Self::STOPPED).is_some();
        // A slot that cannot be read is still a slot.
        let slots = data.into_iter().map(|(node, slot)| (node, serde_json::from_str(&slot).unwrap_or_default()));
        Self { stopped, slots: slots.collect() }
    }

    pub async fn read(client: &Client, namespace: &str) -> kube::Result<VersionedLedger> {
        let api = Api::namespaced(client.clone(), namespace);
        let map = api.get_opt(Self::NAME).await?;
        Ok(VersionedLedger { ledger: map.as_ref().map(Self::of).unwrap_or_default(), api, map })
    }
}

impl VersionedLedger {
    /// Fails with a conflict if anyone has written since the read.
    pub async fn save(self) -> kube::Result<Option<ConfigMap>> {
        if self.map.as_ref().map(Ledger::of).unwrap_or_default() == self.ledger {
            return Ok(self.map);
        }
        let slots = self.ledger.slots.into_iter().map(|(node, slot)| (node, serde_json::json!(slot).to_string()));
        let mut data: BTreeMap<_, _> = slots.collect();
        if self.ledger.stopped {
            data.insert(Ledger::STOPPED.into(), "by defib uninstall".into());
        }
        let data = Some(data);
        let metadata = ObjectMeta { name: Some(Ledger::NAME.into()), ..ObjectMeta::default() };
        match self.map {
            Some(map) => self.api.replace(Ledger::NAME, &PostParams::default(), &ConfigMap { data, ..map }).await,
            None => {
                self.api.create(&PostParams::default(), &ConfigMap { metadata, data, ..ConfigMap::default() }).await
            }
        }
        .map(Some)
    }
}

/// A change to one node's slot.
pub enum Entry {
    /// For a drain that is about to begin, or a grant that is about to be written.
    Reserve(Limits),
    /// For a repair that is running already, which no budget can stop.
    Record(Limits),
    /// Frees the slot if it still has the stamp from before the node was found idle, so that no grant can come between.
    Release { stamp: String },
}

/// Why the node did not get its slot.
type Objection = Option<Cause>;

/// Makes one write of all the entries that gather while the last write is under way. The ledger is the one object that
/// every repair writes, so a write for each entry would set the pace of the whole fleet.
#[derive(Default)]
pub struct LedgerBatcher {
    waiting: Mutex<Vec<(String, Entry, oneshot::Sender<Objection>)>>,
    /// The slots as of this leader's last write. Whoever holds the lock has the turn to write.
    last_slots: tokio::sync::Mutex<BTreeMap<String, Slot>>,
}

/// Writes an entry to the ledger. The caller that gets the batcher's turn writes the entries of all that are waiting.
pub async fn enter(context: &Context, node: &str, entry: Entry) -> kube::Result<Objection> {
    let (answer, mut answered) = oneshot::channel();
    let waiting = || context.ledger_batcher.waiting.lock().unwrap_or_else(PoisonError::into_inner);
    waiting().push((node.into(), entry, answer));
    let dropped = || kube::Error::Service("the write to the ledger did not go through".into());
    let mut last_slots = tokio::select! {
        biased;
        objection = &mut answered => return objection.map_err(|_| dropped()),
        last_slots = context.ledger_batcher.last_slots.lock() => last_slots,
    };
    let mut batch = std::mem::take(&mut *waiting());
    // Drop the entries whose reconcile pass was cancelled.
    batch.retain(|(.., answer)| !answer.is_closed());
    let known = context.ledgers.get(Ledger::NAME);
    let mut versioned = Ledger::read(&context.client, &context.options.namespace).await?;
    if let (Some(read), Some(known)) = (&versioned.map, known) {
        watches::rewind_ledger(context, read, &known);
    }
    if versioned.map.is_none() {
        // The ledger may have been deleted while a grant was on its way, which no cache shows yet. A slot that is no
        // longer needed is freed by its node's next pass.
        versioned.ledger.slots = last_slots.clone();
    }
    let objections: Vec<_> =
        batch.iter().map(|(node, entry, _)| apply(context, &mut versioned.ledger, node, entry)).collect();
    let slots = versioned.ledger.slots.clone();
    if let Some(map) = versioned.save().await? {
        watches::learn_ledger(context, map);
    }
    *last_slots = slots;
    for ((.., answer), objection) in batch.into_iter().zip(objections) {
        drop(answer.send(objection));
    }
    answered.await.map_err(|_| dropped())
}

fn apply(context: &Context, ledger: &mut Ledger, node: &str, entry: &Entry) -> Objection {
    let (limits, is_running) = match entry {
        Entry::Reserve(limits) => (limits, false),
        Entry::Record(limits) => (limits, true),
        Entry::Release { stamp } => {
            ledger.slots.retain(|holder, slot| holder != node || slot.stamp != *stamp);
            return None;
        }
    };
    let objection = limits.objection(context, ledger, node);
    if objection.is_some() && (ledger.stopped || !is_running) {
        return objection;
    }
    let overdrawn = objection.is_some();
    let slot = Slot { plan: limits.plan.clone(), stamp: format!("{:016x}", fastrand::u64(..)), overdrawn };
    ledger.slots.insert(node.into(), slot);
    None
}
