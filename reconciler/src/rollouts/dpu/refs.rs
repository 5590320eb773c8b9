//! The status of each BFB, flavor and DPUCluster, and the finalizer that keeps one for as long as it is in use.

use std::{collections::HashMap, sync::Arc};

use defib_common::{
    clock, cluster,
    gate::rollout::{dpu::Set, report_of},
    resources::{
        BFB, BfbStatus, Condition, Conditions, DPUCluster, DPUFlavor, DPUSet, DpuClusterStatus, FlavorStatus,
        RolloutKind, StateReason,
    },
    text::printable,
};
use kube::ResourceExt;
use serde::Serialize;

use crate::{
    rollouts::dpu::{
        DpuSets,
        cards::installed_cluster,
        cluster::Connection,
        finalizers::{self, CONTROL_PLANE, IN_USE, Object},
        kamaji,
    },
    runtime::context::Context,
};

/// The resources that a set names.
pub struct DpuSetRefs {
    bfb: Option<Arc<BFB>>,
    flavor: Option<Arc<DPUFlavor>>,
    /// The DPUCluster that the set's cards join, if they join one, or why none can be chosen.
    pub cluster: Result<Option<String>, String>,
}

impl DpuSetRefs {
    pub fn of(controller: &DpuSets, set: &DPUSet) -> Self {
        let template = &set.spec.dpu_template.spec;
        let known = controller.clusters.names();
        let cluster = match (&template.cluster.name, &known[..]) {
            _ if !template.cluster.join => Ok(None),
            (Some(name), _) if known.contains(name) => Ok(Some(name.clone())),
            (Some(name), _) => Err(format!("there is no DPUCluster named {name}; create it")),
            (None, [only]) => Ok(Some(only.clone())),
            (None, []) => Err("there is no DPUCluster; create one, or set cluster.join to false".into()),
            (None, _) => Err("there are several DPUClusters; name one in cluster.name".into()),
        };
        Self {
            bfb: controller.bfbs.get(&template.bfb.name),
            flavor: controller.flavors.get(&template.dpu_flavor),
            cluster,
        }
    }

    pub fn with<'a>(&'a self, resource: &'a DPUSet) -> Set<'a> {
        Set { resource, bfb: self.bfb.as_deref(), flavor: self.flavor.as_deref(), cluster: self.cluster.clone() }
    }
}

/// A write of the finalizers triggers another pass, which writes the status.
async fn write_finalizers_or_status<K: Object, S: Serialize + PartialEq>(
    context: &Context,
    object: &K,
    wanted: &[&str],
    earlier: Option<&S>,
    status: S,
) -> kube::Result<()> {
    if !finalizers::set(&context.client, object, wanted).await? && earlier != Some(&status) {
        cluster::replace_status(&context.api(), object, &status).await?;
    }
    Ok(())
}

fn finalizers_for(user: Option<&String>) -> Vec<&'static str> {
    if user.is_some() { vec![IN_USE] } else { Vec::new() }
}

fn in_use_conditions(object: &impl Object, earlier: &[Condition], user: Option<&String>) -> Vec<Condition> {
    let conditions = Conditions { earlier, generation: object.meta().generation, now: clock::now() };
    let message = user.map_or(String::new(), |user| format!("{user} uses it, so it outlasts its deletion"));
    vec![conditions.of("InUse", user.is_some(), if user.is_some() { "InUse" } else { "Unused" }, message)]
}

/// Brings the finalizer and the status of every BFB, flavor and DPUCluster up to date.
pub async fn report(controller: &DpuSets, context: &Context, links: &HashMap<String, Connection>) -> kube::Result<()> {
    let mut users = HashMap::new();
    let mut note_user = |user: String, bfb: &String, flavor: &String, cluster: Option<String>| {
        for key in [("BFB", bfb.clone()), ("DPUFlavor", flavor.clone()), ("DPUCluster", cluster.unwrap_or_default())] {
            users.entry(key).or_insert_with(|| user.clone());
        }
    };
    for set in controller.sets.all() {
        let template = &set.spec.dpu_template.spec;
        let cluster = DpuSetRefs::of(controller, &set).cluster.ok().flatten();
        note_user(format!("DPUSet {}", set.name_any()), &template.bfb.name, &template.dpu_flavor, cluster);
    }
    for dpu in controller.dpus.all() {
        let user = format!("DPU {}", dpu.name_any());
        note_user(user.clone(), &dpu.spec.bfb, &dpu.spec.dpu_flavor, dpu.spec.cluster.name.clone());
        // A card runs in its old cluster until it is installed for the new one.
        note_user(user, &dpu.spec.bfb, &dpu.spec.dpu_flavor, installed_cluster(&dpu).cloned());
    }
    for bfb in controller.bfbs.all() {
        let user = users.get(&("BFB", bfb.name_any()));
        let mut status = bfb_status(controller, context, &bfb);
        status.conditions = in_use_conditions(&*bfb, &status.conditions, user);
        write_finalizers_or_status(context, &*bfb, &finalizers_for(user), bfb.status.as_ref(), status).await?;
    }
    for flavor in controller.flavors.all() {
        let user = users.get(&("DPUFlavor", flavor.name_any()));
        let earlier = flavor.status.clone().unwrap_or_default();
        let status = FlavorStatus { conditions: in_use_conditions(&*flavor, &earlier.conditions, user) };
        write_finalizers_or_status(context, &*flavor, &finalizers_for(user), flavor.status.as_ref(), status).await?;
    }
    for cluster in controller.clusters.all() {
        let Some(connection) = links.get(&cluster.name_any()) else { continue };
        report_cluster(context, &cluster, connection, users.get(&("DPUCluster", cluster.name_any()))).await?;
    }
    Ok(())
}

async fn report_cluster(
    context: &Context,
    cluster: &DPUCluster,
    connection: &Connection,
    user: Option<&String>,
) -> kube::Result<()> {
    let (phase, message) =
        connection.as_ref().map_or_else(Clone::clone, |link| ("Ready", format!("cards join at {}", link.server)));
    let mut messages = vec![message];
    let mut wanted = finalizers_for(user);
    if cluster.spec.uses_kamaji() && cluster.spec.delete_control_plane {
        let is_due = cluster.metadata.deletion_timestamp.is_some() && user.is_none();
        if !is_due {
            wanted.push(CONTROL_PLANE);
        } else if let Err(error) = kamaji::delete(context, cluster).await {
            wanted.push(CONTROL_PLANE);
            messages.insert(0, format!("its control plane cannot be deleted: {}", cluster::explain(&error)));
        }
    }
    messages.extend(connection.as_ref().ok().and_then(|link| link.version_warning(&cluster.spec)));
    messages.extend(cluster.spec.warning());
    let earlier = cluster.status.clone().unwrap_or_default();
    let status = DpuClusterStatus {
        phase: phase.into(),
        message: printable(&messages.join("; "), 600),
        conditions: in_use_conditions(cluster, &earlier.conditions, user),
    };
    write_finalizers_or_status(context, cluster, &wanted, cluster.status.as_ref(), status).await
}

/// The reconciler fetches no BFB, so the status comes from the nodes' reports. The first checksum that is reported
/// stands.
fn bfb_status(controller: &DpuSets, context: &Context, bfb: &BFB) -> BfbStatus {
    let mut status = bfb.status.clone().unwrap_or_default();
    let recoveries = context.with_open_events();
    let sets = controller
        .sets
        .all()
        .into_iter()
        .filter(|set| Some(&set.spec.dpu_template.spec.bfb.name) == bfb.metadata.name.as_ref());
    let runs: Vec<_> = sets
        .map(|set| (RolloutKind::DPUSet.id(&set.name_any()), DpuSetRefs::of(controller, &set).with(&set).current_run()))
        .collect();
    let reports = recoveries.iter().flat_map(|recovery| {
        runs.iter().filter_map(|(id, run)| report_of(recovery.status.as_ref(), id).filter(|report| report.run == *run))
    });
    status.checksum = status.checksum.or(reports.clone().find_map(|report| report.checksum.clone()));
    let fetch_error = reports.filter_map(|report| report.unfetched.as_ref()).min_by_key(|cause| cause.reason);
    let (phase, message) = match (&status.checksum, fetch_error) {
        _ if bfb.metadata.deletion_timestamp.is_some() => ("Deleting", "it goes once nothing uses it"),
        (Some(_), _) => ("Ready", "a node has fetched and validated it"),
        (None, Some(cause)) => {
            (if cause.reason == StateReason::Preparing { "Downloading" } else { "Error" }, &*cause.message)
        }
        (None, None) => ("Initializing", "a node fetches it when its turn comes"),
    };
    BfbStatus { phase: phase.into(), message: printable(message, 600), ..status }
}
