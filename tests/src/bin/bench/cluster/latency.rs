//! How long one fault takes to be seen and fenced, and one drained node to be reset, against one bare status patch.

use std::{
    sync::{Arc, OnceLock},
    time::Instant,
};

use defib_agent::{host::Host, simulator::Injection};
use defib_common::{PciAddress, resources::*};
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::{
    Api,
    api::{DeleteParams, PostParams},
};
use serde_json::json;

use super::{
    fleet::{Fleet, bare_patch, events, is_at_rest, name, typed},
    meters::await_quiet,
};
use crate::table::{Row, Target, median, percentile};

const GPU: PciAddress = PciAddress::new(0, 7, 0, 0);
const BASELINE: &str = "R: one bare status patch";
/// Samples between two waits for quiet. They are over before the first write that was put off.
const GROUP: usize = 4;

fn milliseconds(from: Instant, to: Instant) -> f64 {
    to.duration_since(from).as_secs_f64() * 1000.0
}

fn is_quarantined(node: &Node) -> bool {
    let mut conditions = node.status.iter().flat_map(|status| status.conditions.iter().flatten());
    conditions.any(|condition| condition.type_ == "DeviceFault" && condition.status == "True")
        && node.spec.iter().flat_map(|spec| spec.taints.iter().flatten()).any(|taint| taint.key == "defib.dev/recovery")
}

/// Each node gives one sample of each.
pub async fn measure(fleet: &mut Fleet<'_>, count: usize) -> Vec<Row> {
    fleet.grow_to(count, true).await;
    let (mut patches, mut seen, mut fenced, mut resets) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
    for group in (0..count).collect::<Vec<_>>().chunks(GROUP) {
        await_quiet(fleet.cluster).await;
        for &number in group {
            let (name, began) = (name(number), Instant::now());
            fleet.hosts[number].inject(GPU, Injection::Wedged).unwrap();
            seen.push(milliseconds(began, fleet.recoveries.until(&name, |found| !events(found).is_empty()).await.0));
            fenced.push(milliseconds(began, fleet.nodes.until(&name, is_quarantined).await.0));
        }
        await_quiet(fleet.cluster).await;
        for &number in group {
            patches.push(patch(fleet, &name(number)).await);
        }
    }
    for number in 0..count.min(15) {
        resets.push(drain(fleet, number).await);
    }
    fleet.cluster.apply(&defib_tests::resource("RecoveryApproval", "selector: {}, persistent: true"));
    for number in 0..count {
        fleet.recoveries.until(&name(number), is_at_rest).await;
    }
    let baseline = median(patches);
    let row = |name: &str, figure, times| Row {
        name: name.into(),
        unit: "ms",
        figure,
        baseline_name: BASELINE,
        baseline,
        target: Target::Times(times),
    };
    vec![
        row("kernel record to event in the API, p50", median(seen.clone()), 1.3),
        row("kernel record to event in the API, p99", percentile(seen, 99), 3.0),
        row("kernel record to DeviceFault and quarantine, p50", median(fenced), 3.0),
        row("last pod gone to first hardware write, p50", median(resets), 10.0),
    ]
}

async fn patch(fleet: &Fleet<'_>, name: &str) -> f64 {
    let client = fleet.client_of(name).await;
    // So that the connection is open and the token known, as the agent's are.
    Api::<NodeRecovery>::all(client.clone()).get(name).await.unwrap();
    let is_patched = |found: &NodeRecovery| {
        found.status.iter().flat_map(|status| &status.summary).any(|summary| summary.message.as_deref() == Some("R"))
    };
    let began = Instant::now();
    let ((seen, _), ()) = tokio::join!(fleet.recoveries.until(name, is_patched), bare_patch(&client, name, "R"));
    milliseconds(began, seen)
}

/// From the moment that the request which removes the pod is sent, as its kubelet would send it.
async fn drain(fleet: &Fleet<'_>, number: usize) -> f64 {
    let (name, pods) = (name(number), Api::<Pod>::default_namespaced(fleet.client.clone()));
    let pod = json!({ "metadata": { "name": name }, "spec": { "nodeName": name, "containers": [{ "name": "c", "image": "none" }] } });
    pods.create(&PostParams::default(), &typed(pod)).await.unwrap();
    let event_id = Some(events(&fleet.recoveries.until(&name, |_| true).await.1)[0].id.clone());
    let spec =
        ApprovalSpec { terms: ApprovalTerms { event_id, ..ApprovalTerms::default() }, ..ApprovalSpec::default() };
    fleet.api().create(&PostParams::default(), &RecoveryApproval::new(&name, spec)).await.unwrap();
    fleet.recoveries.until(&name, |found| !events(found)[0].pods_blocking_drain.is_empty()).await;

    let (host, written) = (fleet.hosts[number].clone(), Arc::new(OnceLock::new()));
    let (machine, first) = (host.clone(), written.clone());
    let note = move || _ = machine.inspect(|machine| machine.writes > 0).then(|| first.set(Instant::now()));
    host.uevents(Some(Arc::new(note))).unwrap();
    await_quiet(fleet.cluster).await;
    let began = Instant::now();
    pods.delete(&name, &DeleteParams::default().grace_period(0)).await.unwrap();
    fleet.recoveries.until(&name, is_at_rest).await;
    milliseconds(began, *written.get().unwrap())
}
