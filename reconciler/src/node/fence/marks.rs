//! defib's marks on a Node. They are recorded in an annotation by the same write that makes them, and undone exactly.

use std::collections::{BTreeMap, BTreeSet};

use defib_common::{
    PciAddress,
    resources::{Labels, NodeTaint, PodSet},
};
use k8s_openapi::api::core::v1::{Node, Taint};
use kube::ResourceExt;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::Barrier;
use crate::node::other_controllers::{OptOuts, is_opt_out_label};

pub const MARKS: &str = "defib.dev/marks";
pub const TAINT: &str = "defib.dev/recovery";

/// What a node's events call for.
#[derive(Clone, Debug, Default)]
pub struct Wanted {
    /// The node is being drained or repaired.
    pub is_working: bool,
    /// The attempt that the work is for, as `EVENT/NUMBER`.
    pub attempt: Option<String>,
    pub is_granted: bool,
    /// Node labels: a rollout's node effect, and the plan's `pause.nodeLabels` as the drain comes to them.
    pub labels: Labels,
    /// What keeps the other controllers off the node, with the annotations that the plans add.
    pub opt_outs: OptOuts,
    pub restart_pods: Vec<PodSet>,
    /// The taint of a rollout's node effect.
    pub taint: Option<NodeTaint>,
    /// The devices that new work must stay off. `None` stands for the whole node.
    pub quarantined: Vec<Option<PciAddress>>,
    /// The devices that are closed until their jobs have ended, in the same form.
    pub closed: Vec<Option<PciAddress>>,
    /// The devices to taint, where the cluster can.
    pub devices: BTreeSet<PciAddress>,
}

impl Wanted {
    pub fn is_fence(&self) -> bool {
        self.is_working || !self.quarantined.is_empty() || !self.closed.is_empty()
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Marks {
    pub barrier: Option<Barrier>,
    /// It was defib that set `unschedulable`.
    pub owns_cordon: bool,
    pub labels: BTreeMap<String, LabelMark>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub annotations: BTreeMap<String, LabelMark>,
    /// The taint of a rollout's node effect. It is recorded only if it was defib that added it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub taint: Option<NodeTaint>,
    /// DeviceTaintRules by name, each with its device.
    pub device_taints: BTreeMap<String, PciAddress>,
    /// The scheduler is known to obey those rules, so they can stand in for the barrier.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub device_taints_suffice: bool,
    pub quarantined: bool,
    /// The node or a device is closed until its jobs have ended.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub awaiting_idle: bool,
    pub working: bool,
    /// Makes each attempt write to the Node, so that a leader about to lift the last attempt's fence is refused.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub attempt: Option<String>,
    pub granted: bool,
    /// The pods to restart when the work ends.
    pub restart: Vec<PodSet>,
}

/// The value that defib gave a Node label or annotation, and the value to go back to.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LabelMark {
    pub ours: String,
    pub before: Option<String>,
}

impl LabelMark {
    /// NVIDIA's driver manager pauses a label by adding a suffix to whatever value it finds.
    fn is_source_of(&self, value: &str) -> bool {
        value.strip_prefix(&self.ours).is_some_and(|rest| rest.is_empty() || rest.starts_with("_paused"))
    }

    /// A component that someone has switched off is not paused: NVIDIA's tools turn any paused label into "true".
    fn leaves_alone(&self, present: Option<&String>) -> bool {
        self.ours.starts_with("paused") && present.is_some_and(|value| value == "false")
    }
}

/// The part of a merge patch that takes a Node's labels, or its annotations, from the `old` marks to the `new`. Also
/// notes in `new` the values to go back to.
fn changes(
    on_node: &Labels,
    old: &BTreeMap<String, LabelMark>,
    new: &mut BTreeMap<String, LabelMark>,
) -> serde_json::Map<String, Value> {
    let mut changes = serde_json::Map::new();
    for (key, mark) in new.iter_mut() {
        let present = on_node.get(key);
        let earlier = old.get(key);
        mark.before = match (present, earlier) {
            (Some(value), Some(earlier)) if earlier.is_source_of(value) => earlier.before.clone(),
            // If someone has changed the value since, theirs is the one to go back to.
            _ => present.cloned(),
        };
        // NVIDIA's GPU Operator removes the labels of components that it does not run, as often as they are set.
        let was_removed = present.is_none() && earlier.is_some();
        if present != Some(&mark.ours) && !was_removed && !mark.leaves_alone(present) {
            changes.insert(key.clone(), json!(mark.ours));
        }
    }
    for (key, mark) in old {
        if !new.contains_key(key) && on_node.get(key) == Some(&mark.ours) {
            changes.insert(key.clone(), json!(mark.before));
        }
    }
    changes
}

fn taints(node: &Node) -> &[Taint] {
    node.spec.as_ref().and_then(|spec| spec.taints.as_deref()).unwrap_or_default()
}

impl Marks {
    pub fn of(node: &Node) -> Self {
        node.annotations().get(MARKS).and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default()
    }

    pub fn are_on(node: &Node) -> bool {
        node.annotations().contains_key(MARKS) || taints(node).iter().any(|taint| taint.key == TAINT)
    }

    pub fn is_fence(&self) -> bool {
        self.working || self.quarantined || self.awaiting_idle
    }

    /// A cordon stays one until the node is released, since the pod that called for it may be gone for now.
    pub fn next_barrier(&self, needs_cordon: bool) -> Barrier {
        if needs_cordon || self.barrier == Some(Barrier::Cordon) { Barrier::Cordon } else { Barrier::Taint }
    }

    /// The marks that `wanted` calls for, given the rules that taint its devices.
    pub fn toward(&self, wanted: &Wanted, mut device_taints: BTreeMap<String, PciAddress>, needs_cordon: bool) -> Self {
        device_taints.retain(|_, address| wanted.devices.contains(address));
        let device_taints_suffice = self.device_taints_suffice && !device_taints.is_empty();
        let is_tainted = |device: &Option<PciAddress>| {
            device_taints_suffice && device_taints.values().any(|address| Some(*address) == *device)
        };
        let needs_barrier = wanted.is_working || !wanted.quarantined.iter().chain(&wanted.closed).all(is_tainted);
        // What is paused stays paused, and is restarted, whatever becomes of the plan meanwhile.
        let (mut labels, mut restart) =
            if wanted.is_working { (self.labels.clone(), self.restart.clone()) } else { Default::default() };
        labels.retain(|key, _| !is_opt_out_label(key));
        let mark = |(key, value): (&String, &String)| (key.clone(), LabelMark { ours: value.clone(), before: None });
        for (key, mark) in wanted.labels.iter().chain(&wanted.opt_outs.labels).map(mark) {
            labels.entry(key).or_insert(mark);
        }
        if wanted.is_granted {
            restart.extend(wanted.restart_pods.iter().filter(|set| !self.restart.contains(set)).cloned());
        }
        let kept_taint = if wanted.is_working { self.taint.clone() } else { None };
        Self {
            barrier: needs_barrier.then_some(self.next_barrier(needs_cordon)),
            owns_cordon: false,
            labels,
            annotations: wanted.opt_outs.annotations.iter().map(mark).collect(),
            taint: kept_taint.or(wanted.taint.clone()),
            device_taints,
            device_taints_suffice,
            quarantined: !wanted.quarantined.is_empty(),
            awaiting_idle: !wanted.closed.is_empty(),
            working: wanted.is_working,
            attempt: wanted.attempt.clone(),
            granted: wanted.is_granted,
            restart,
        }
    }

    /// A merge patch that leaves exactly these marks on `node`, if it has others. The patch carries the Node's version,
    /// since the taints are one list that others write too.
    pub fn patch(&self, node: &Node) -> Option<Value> {
        let old = Self::of(node);
        let mut new = self.clone();
        let mut spec = serde_json::Map::new();

        let as_taint = |NodeTaint { key, value, effect }| Taint { key, value, effect, time_added: None };
        let is_defibs = |taint: &Taint| {
            taint.key == TAINT
                || old.taint.as_ref().is_some_and(|added| (&added.key, &added.effect) == (&taint.key, &taint.effect))
        };
        let mut wanted_taints: Vec<_> = taints(node).iter().filter(|taint| !is_defibs(taint)).cloned().collect();
        // A rollout's taint is not added if its key is taken.
        new.taint.take_if(|taint| taint.key == TAINT || wanted_taints.iter().any(|theirs| theirs.key == taint.key));
        // Keep the taint that is on the Node, since the server may have dated it.
        let present =
            taints(node).iter().find(|taint| taint.key != TAINT && is_defibs(taint) && old.taint == new.taint);
        wanted_taints.extend(present.cloned().or(new.taint.clone().map(as_taint)));
        if new.barrier == Some(Barrier::Taint) {
            wanted_taints.push(Taint { key: TAINT.into(), effect: "NoSchedule".into(), ..Taint::default() });
        }
        if wanted_taints.len() != taints(node).len() || wanted_taints.iter().any(|taint| !taints(node).contains(taint))
        {
            spec.insert("taints".into(), json!(wanted_taints));
        }

        let is_cordoned = node.spec.as_ref().and_then(|spec| spec.unschedulable).unwrap_or(false);
        let wants_cordon = new.barrier == Some(Barrier::Cordon);
        new.owns_cordon = wants_cordon && (old.owns_cordon || !is_cordoned);
        if wants_cordon != is_cordoned && (wants_cordon || old.owns_cordon) {
            spec.insert("unschedulable".into(), json!(wants_cordon.then_some(true)));
        }

        let labels = changes(node.labels(), &old.labels, &mut new.labels);
        let mut annotations = changes(node.annotations(), &old.annotations, &mut new.annotations);

        let record = (new != Self::default()).then(|| json!(new).to_string());
        let is_same = spec.is_empty()
            && labels.is_empty()
            && annotations.is_empty()
            && record.as_ref() == node.annotations().get(MARKS);
        annotations.insert(MARKS.into(), json!(record));
        let metadata =
            json!({ "resourceVersion": node.resource_version(), "labels": labels, "annotations": annotations });
        (!is_same).then(|| json!({ "metadata": metadata, "spec": spec }))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn apply(node: &mut Node, marks: &Marks) {
        let mut value = json!(node);
        marks.patch(node).iter().for_each(|patch| json_patch::merge(&mut value, patch));
        *node = serde_json::from_value(value).unwrap();
        assert_eq!(marks.patch(node), None, "one write is enough");
    }

    /// The label's value after each of another controller's writes to a paused node, and then after the release.
    fn values_after(at_first: Option<&str>, writes: &[Option<&str>]) -> Vec<String> {
        let mut node = Node::default();
        let write = |node: &mut Node, value: Option<&str>| {
            *node.labels_mut() = value.map(|value| ("gpu".into(), value.into())).into_iter().collect();
        };
        let read = |node: &Node| node.labels().get("gpu").cloned().unwrap_or("-".into());
        let wanted = Wanted { is_working: true, labels: [("gpu".into(), "paused".into())].into(), ..Wanted::default() };
        let mut values = Vec::new();
        for &value in [at_first].iter().chain(writes) {
            write(&mut node, value);
            let marks = Marks::of(&node).toward(&wanted, BTreeMap::new(), false);
            apply(&mut node, &marks);
            values.push(read(&node));
        }
        apply(&mut node, &Marks::default());
        values.push(read(&node));
        values
    }

    #[test]
    fn a_label_that_another_controller_writes_during_a_pause_is_not_left_paused() {
        let (on, mig) = (Some("true"), Some("paused-for-mig-change"));
        assert_eq!(values_after(on, &[mig, on]), ["paused", "paused", "paused", "true"]);
        assert_eq!(values_after(mig, &[on]), ["paused", "paused", "true"]);
        assert_eq!(values_after(on, &[Some("paused_paused-for-driver-upgrade")]), ["paused", "paused", "true"]);
    }

    #[test]
    fn a_label_that_is_off_or_that_its_operator_removes_is_not_fought_over() {
        assert_eq!(values_after(Some("false"), &[]), ["false", "false"]);
        assert_eq!(values_after(None, &[]), ["paused", "-"]);
        assert_eq!(values_after(None, &[None, Some("true")]), ["paused", "-", "paused", "true"]);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn any_run_of_fences_is_undone_exactly(cordoned: bool, label: Option<bool>, steps: Vec<(bool, bool, bool, bool)>) {
            let labels: Labels = label.map(|on| ("gpu".into(), on.to_string())).into_iter().collect();
            let spec = json!({ "unschedulable": cordoned.then_some(true), "taints": [{ "key": "theirs", "effect": "NoExecute" }] });
            let mut node: Node = serde_json::from_value(json!({ "metadata": { "labels": labels }, "spec": spec })).unwrap();
            let before = node.spec.clone();
            for (is_working, is_faulty, pauses, needs_cordon) in steps {
                let paused = (pauses && is_working).then(|| ("gpu".into(), "false".into())).into_iter().collect();
                let quarantined = is_faulty.then_some(None).into_iter().collect();
                let wanted = Wanted { is_working, quarantined, labels: paused, ..Wanted::default() };
                let marks = Marks::of(&node).toward(&wanted, BTreeMap::new(), needs_cordon);
                apply(&mut node, &marks);
                let is_closed = taints(&node).len() == 2 || node.spec.as_ref().unwrap().unschedulable == Some(true);
                prop_assert_eq!(is_closed, is_working || is_faulty || cordoned);
            }
            apply(&mut node, &Marks::default());
            prop_assert_eq!((&node.spec, node.labels(), Marks::are_on(&node)), (&before, &labels, false));
        }
    }
}
