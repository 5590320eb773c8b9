//! Reads and steers a cluster's rollouts, of whatever kind.

use defib_common::{
    cluster,
    gate::rollout::{
        Controls, Overrides, Steering,
        summary::{DpuSummary, Rollout},
    },
    resources::{DPU, RolloutKind},
    socket::{Receipt, Refusal},
};
use kube::{
    Api, ResourceExt,
    api::{DynamicObject, ListParams, Patch, PatchParams},
};
use serde_json::json;

use super::cluster::{Cluster, is_object_name};
use crate::failure::{Failure, Result, warn};

impl Cluster {
    fn rollout_api(&self, kind: RolloutKind) -> Api<DynamicObject> {
        Api::all_with(self.client.clone(), &kind.api_resource())
    }

    /// Empty if the cluster lacks that kind's CRD.
    pub fn rollout_objects(&self, kind: RolloutKind) -> Result<Vec<DynamicObject>> {
        match self.wait(self.rollout_api(kind).list(&ListParams::default())) {
            Err(error) if cluster::code(&error) == Some(404) => Ok(Vec::new()),
            list => Ok(list?.items),
        }
    }

    /// A rollout from a newer release must not hide the others, so it is left out with a warning.
    pub(super) fn all_rollouts(&self) -> Result<Vec<Rollout>> {
        let mut rollouts = Vec::new();
        for kind in RolloutKind::ALL {
            for object in self.rollout_objects(kind)? {
                match Rollout::of_object(kind, &object) {
                    Ok(rollout) => rollouts.push(rollout),
                    Err(why) => warn(&format!("a {kind} cannot be read, and is left out: {why}")),
                }
            }
        }
        Ok(rollouts)
    }

    /// The rollout of each kind that has this name.
    pub(super) fn rollouts_named(&self, name: &str) -> Result<Vec<Rollout>> {
        let mut rollouts = Vec::new();
        for kind in RolloutKind::ALL {
            let Some((object, mut rollout)) = self.read_rollout(kind, name)? else { continue };
            if kind == RolloutKind::DPUSet {
                rollout.dpus = self.dpus_of(&object)?;
            }
            rollouts.push(rollout);
        }
        Ok(rollouts)
    }

    fn read_rollout(&self, kind: RolloutKind, name: &str) -> Result<Option<(DynamicObject, Rollout)>> {
        if !is_object_name(name) {
            return Ok(None);
        }
        let object = match self.wait(self.rollout_api(kind).get(name)) {
            Err(error) if cluster::code(&error) == Some(404) => return Ok(None),
            object => object?,
        };
        match Rollout::of_object(kind, &object) {
            Ok(rollout) => Ok(Some((object, rollout))),
            Err(why) => Err(Failure::Failed(format!("this version cannot read {kind} {name}: {why}"))),
        }
    }

    fn dpus_of(&self, set: &DynamicObject) -> Result<Vec<DpuSummary>> {
        let is_owned =
            |dpu: &DPU| dpu.owner_references().iter().any(|owner| Some(&owner.uid) == set.metadata.uid.as_ref());
        let summary = |dpu: DPU| {
            let name = dpu.name_any();
            let status = dpu.status?;
            Some(DpuSummary { name, phase: status.phase?, firmware: status.firmware })
        };
        Ok(self.list()?.into_iter().filter(is_owned).filter_map(summary).collect())
    }

    /// Patches only an annotation, so that a GitOps tool finds nothing to revert.
    pub(super) fn steer(&self, kind: RolloutKind, name: &str, steering: Steering) -> Result<Receipt> {
        let (object, rollout) = self.read_rollout(kind, name)?.ok_or_else(|| Refusal::no_such_rollout(name))?;
        let overrides = Overrides::of(&object.metadata);
        let written = Controls::of(&object.data["spec"]);
        let (generation, revision) = (object.metadata.generation, &rollout.status.revision);
        let message = steering.apply(&rollout, &mut overrides.apply(written, generation, Some(revision)))?;
        let annotations = overrides.patch(steering, written, generation, revision);
        let patch = Patch::Merge(json!({ "metadata": { "uid": object.uid(), "annotations": annotations } }));
        self.wait(self.rollout_api(kind).patch(name, &PatchParams::default(), &patch))?;
        Ok(Receipt { message, ..Receipt::default() })
    }
}
