//! `defib status` and `defib events --open` over a large fleet, beside one bare list of its nodes' objects.

use defib_agent::simulator::Injection;
use defib_common::{PciAddress, resources::StateReason};
use defib_tests::Cluster;

use super::{
    fleet::{Fleet, events, name},
    meters::{await_quiet, median_seconds},
    size,
};
use crate::table::{Row, Target};

/// One node in so many has an open event.
const FAULTY_SHARE: usize = 100;

async fn fill(cluster: &Cluster) {
    let mut fleet = Fleet::new(cluster).await;
    fleet.grow_to(1, false).await;
    let status_of = async |has_event: bool| {
        let is_shown =
            |found: &_| events(found).iter().any(|event| event.state_reason == StateReason::NeedsApproval) == has_event;
        fleet.recoveries.until(&name(0), is_shown).await.1.status.clone().unwrap()
    };
    let healthy = status_of(false).await;
    fleet.hosts[0].inject(PciAddress::new(0, 0xb, 0, 0), Injection::Wedged).unwrap();
    let mut faulty = status_of(true).await;
    let faulty_nodes = size() / FAULTY_SHARE;
    for number in 1..faulty_nodes {
        faulty.events[0].id = format!("evt-{number:08}").parse().unwrap();
        fleet.add_bystanders(number..number + 1, &faulty).await;
    }
    fleet.add_bystanders(faulty_nodes..size(), &healthy).await;
    await_quiet(cluster).await;
}

pub fn measure() -> Vec<Row> {
    // A thread of its own, since it moves to the cluster's network.
    let run = || {
        let cluster = Cluster::bare();
        cluster.enter_network();
        tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(fill(&cluster));
        let row = |command: &str| {
            let script =
                format!("defib {command} >seen; [ $(grep -c waiting-approval seen) = {} ]", size() / FAULTY_SHARE);
            let [figure, baseline] =
                median_seconds(&cluster, [&script, "kubectl get --raw /apis/defib.dev/v1alpha1/noderecoveries >list"]);
            let name = format!("{command} at {} nodes", size());
            Row { name, unit: "s", figure, baseline_name: "one bare list", baseline, target: Target::Times(1.5) }
        };
        vec![row("status"), row("events --open")]
    };
    std::thread::spawn(run).join().unwrap()
}
