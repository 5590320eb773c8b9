//! A night on 50 nodes of all three vendors, under the example policy as it is shipped.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use defib_agent::simulator::{Injection, Injection::*, Platform, Platform::*, Simulator};
use defib_common::resources::{Device, EventState};
use defib_simulation::{Fleet, Settings, Successor, play};
use serde_json::{Value, json};
use tokio::time::sleep;

use self::End::*;

const MINUTES: u64 = 8 * 60;
const SCRAPES_A_MINUTE: u64 = 4;
/// How long the on-call takes to deal with a page.
const RESPONSE_MINUTES: u64 = 15;

#[derive(Clone, Copy, Debug, PartialEq)]
enum End {
    Repaired,
    Replaced,
    Paged,
    /// Its agent dies in the middle of the repair, which pages.
    AgentDies,
    /// Someone deletes its Node in the middle of the repair, which leaves nothing to do.
    NodeDeleted,
}

/// Each kind of hardware fault that docs/health.md lists from the published trace, then the same GPU faults as the other
/// vendors have them, then cards that no reset cures.
const FAULTS: [(Platform, Injection, End); 33] = [
    (Nvidia, EccUncorrected, Repaired),
    (Intel, PortDown, Paged),
    (Nvidia, SmiUnknownError, Repaired),
    (Amd, FanSlow, Paged),
    (Nvidia, XidReset, AgentDies),
    (Intel, Narrow, Paged),
    (Nvidia, XidReset, Repaired),
    (Amd, PsuFails, Paged),
    (Intel, Wedged, NodeDeleted),
    (Nvidia, PortLosesGid, Paged),
    (Nvidia, SmiHangs, Repaired),
    (Intel, PortSlow, Paged),
    (Nvidia, XidFallenOff, Repaired),
    (Nvidia, AdapterLost, Paged),
    (Nvidia, Vanished, Repaired),
    (Amd, Hot, Paged),
    (Nvidia, EccCorrected, Paged),
    (Intel, AdapterNarrow, Paged),
    (Intel, FanRedundancyLost, Paged),
    (Amd, PsuRedundancyLost, Paged),
    (Intel, MachineCheck, Paged),
    (Amd, CpuMisconfigured, Paged),
    (Intel, BatteryLow, Paged),
    (Intel, Wedged, Repaired),
    (Intel, WedgedHard, Repaired),
    (Intel, Vanished, Repaired),
    (Amd, RasError, Paged),
    (Amd, AmdgpuResetFails, Repaired),
    (Amd, AmdgpuResetHangs, Repaired),
    (Amd, RemapPending, Repaired),
    (Intel, Dead, Replaced),
    (Nvidia, RemapFails, Replaced),
    (Amd, RemapFails, Replaced),
];

fn minutes(count: u64) -> Duration {
    Duration::from_mins(count)
}

/// The node and the event of each series that the paging alert would fire on.
fn pages(fleet: &Fleet) -> BTreeSet<(String, String)> {
    let label = |line: &str, name: &str| {
        line.split(&format!("{name}=\"")).nth(1).unwrap().split('"').next().unwrap().to_owned()
    };
    let metrics = fleet.metrics();
    let series = metrics.lines().filter(|line| line.starts_with("defib_event_needs_person{"));
    series.map(|line| (label(line, "node"), label(line, "event"))).collect()
}

/// Each node has a job of up to two hours when its fault comes, and the healthy nodes have one after another.
async fn play_node(fleet: &Fleet, index: usize) {
    let node = &fleet.nodes[index];
    let Some(&(_, injection, end)) = FAULTS.get(index) else {
        for job in 0..4 {
            assert!(fleet.start_job(node, &format!("{node}-{job}"), minutes(110)), "{node} is healthy, and was closed");
            sleep(minutes(115)).await;
        }
        return;
    };
    sleep(minutes(10 + 10 * index as u64)).await;
    assert!(fleet.start_job(node, node, minutes([120, 5, 45, 20][index % 4])));
    let devices: Vec<Device> =
        serde_json::from_value(fleet.object("noderecoveries", node)["status"]["devices"].clone()).unwrap();
    fleet.inject(node, devices.iter().filter(|device| device.testable).nth(3).unwrap().address, injection);
    if matches!(end, AgentDies | NodeDeleted) {
        while !fleet.events(node).iter().any(|event| event.state == EventState::InProgress) {
            sleep(Duration::from_secs(1)).await;
        }
        if end == AgentDies { fleet.stop_agent(node) } else { fleet.delete_node(node) }
    }
}

/// Scrapes the reconciler all night, and deals with each page a while later. Returns each node's pages.
async fn be_on_call(fleet: &Fleet) -> BTreeMap<String, Vec<String>> {
    let (mut paged, mut firing) = (BTreeMap::<_, Vec<_>>::new(), BTreeMap::new());
    for scrape in 0..MINUTES * SCRAPES_A_MINUTE {
        sleep(minutes(1) / SCRAPES_A_MINUTE as u32).await;
        let current = pages(fleet);
        firing.retain(|page, _| current.contains(page));
        for (node, id) in current {
            let since = *firing.entry((node.clone(), id.clone())).or_insert(scrape);
            if since == scrape {
                let event = fleet.events(&node).into_iter().find(|event| event.id.as_str() == id).unwrap();
                paged
                    .entry(node)
                    .or_default()
                    .push(format!("{} ({}): {}", event.reason, event.state_reason, event.state_message));
            } else if scrape == since + RESPONSE_MINUTES * SCRAPES_A_MINUTE {
                fleet.apply("RecoveryRequest", &id, json!({ "action": "dismiss", "eventId": id, "force": true }));
            }
        }
    }
    paged
}

#[test]
fn what_can_be_repaired_is_repaired_the_rest_pages_once_and_no_job_is_evicted() {
    let example: Value =
        serde_saphyr::from_str(include_str!("../../../../manifests/examples/unattended.yaml")).unwrap();
    let outcome = play(Settings::default(), async |world| {
        let platforms = FAULTS.iter().map(|(platform, ..)| *platform).chain([Nvidia, Amd, Intel].into_iter().cycle());
        let hosts = platforms.take(50).map(Simulator::new).collect();

        let fleet = Fleet::of_hosts(world, hosts, 5, example["spec"].clone());
        fleet.replace_nodes(minutes(10), Successor::Elsewhere);

        let nodes = futures::future::join_all((0..fleet.nodes.len()).map(|index| play_node(&fleet, index)));
        let (_, mut paged) = tokio::join!(nodes, be_on_call(&fleet));

        let mut wrong = Vec::new();
        for (node, (platform, injection, end)) in fleet.nodes.iter().zip(FAULTS) {
            let pages = paged.remove(node).unwrap_or_default();
            let outcomes: Vec<_> = fleet.history(node).into_iter().map(|record| record.outcome).collect();
            let marks = fleet.object("nodes", node)["metadata"]["annotations"]["defib.dev/marks"].clone();
            let is_gone = fleet.object("nodes", node).is_null() && fleet.object("noderecoveries", node).is_null();
            let has = |outcome: &str| outcomes.iter().any(|own| own == outcome);
            let is_right = match end {
                Repaired => pages.is_empty() && has("succeeded") && !is_gone,
                Replaced => pages.is_empty() && has("handed-over") && is_gone,
                NodeDeleted => pages.is_empty() && is_gone,
                Paged | AgentDies => pages.len() == 1 && !is_gone,
            };
            if !is_right || !marks.is_null() {
                let events: Vec<_> =
                    fleet.events(node).into_iter().map(|event| (event.state, event.state_message)).collect();
                wrong.push(format!(
                    "{node} {platform:?} {injection:?} {end:?}: pages {pages:?}, history {outcomes:?}, {events:?}"
                ));
            }
        }
        assert!(wrong.is_empty() && paged.is_empty(), "{}\n{paged:?}", wrong.join("\n"));
        assert_eq!(fleet.count_of("jobs evicted"), 0);
        assert_eq!(fleet.object("configmaps", "defib-ledger")["data"], json!({}));
        assert_eq!(fleet.metrics().matches("defib_agent_silent{").count(), 1);
    });
    assert_eq!(outcome.violation, None);
}
