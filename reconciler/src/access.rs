//! Checks at the start that the cluster has defib's CRDs, and that the reconciler has the rights that it needs.

use anyhow::{anyhow, ensure};
use defib_common::cluster::{self, Permission};

use crate::runtime::context::Context;

/// Returns the kinds that a rollout controller needs and the cluster lacks. Such a controller does not run yet, so its
/// rights are not checked.
pub async fn check(context: &Context) -> anyhow::Result<Vec<&'static str>> {
    let namespace = Some(context.options.namespace.as_str());
    let rights = [
        ("get list watch", "gpurecoveryplans.defib.dev", None),
        ("get list watch", "recoveryapprovals.defib.dev", None),
        ("list watch patch delete", "recoveryrequests.defib.dev", None),
        ("get list watch patch", "noderecoveries.defib.dev", None),
        ("patch", "gpurecoveryplans.defib.dev/status", None),
        ("patch", "recoveryapprovals.defib.dev/status", None),
        ("patch", "recoveryrequests.defib.dev/status", None),
        ("get list watch patch", "nodes", None),
        ("patch", "nodes/status", None),
        ("list watch", "pods", None),
        ("create", "pods/eviction", None),
        ("get list", "resourceclaims.resource.k8s.io", None),
        ("list watch", "resourceslices.resource.k8s.io", None),
        ("get list create delete", "devicetaintrules.resource.k8s.io", None),
        ("get list watch update", "configmaps defib-ledger", namespace),
        ("get update", "configmaps defib-coverage", namespace),
        ("get patch", "leases.coordination.k8s.io defib-reconciler", namespace),
        ("create", "configmaps", namespace),
        ("create", "leases.coordination.k8s.io", namespace),
    ];
    require(context, &cluster::CORE_KINDS, &rights).await?;

    let mut kinds = cluster::CORE_KINDS.to_vec();
    kinds.extend(context.rollouts.switched_on().flat_map(|controller| controller.crds()));
    let absent =
        cluster::absent_kinds(&context.client, &kinds).await.map_err(|error| anyhow!(cluster::explain(&error)))?;
    // An API server that is starting may serve no CRD at all, which must not pass for a cluster without rollouts.
    ensure!(
        !cluster::CORE_KINDS.iter().any(|kind| absent.contains(kind)),
        "the API server no longer serves defib's CRDs"
    );
    let runnable = context.rollouts.switched_on().filter(|controller| controller.has_crds(&absent));
    let rights: Vec<_> =
        runnable.flat_map(|controller| controller.rights()).map(|&(verbs, resource)| (verbs, resource, None)).collect();
    require(context, &[], &rights).await?;
    Ok(absent)
}

async fn require(context: &Context, kinds: &[&str], rights: &[Permission<'_>]) -> anyhow::Result<()> {
    match cluster::preflight(&context.client, kinds, rights).await {
        Ok(verdict) => verdict.map_err(|lack| anyhow!(lack)),
        Err(error) => Err(anyhow!(cluster::explain(&error))),
    }
}
