//! `defib history` over a large fleet's records, beside one bare list of them.

use defib_common::{
    history,
    resources::{DeviceHistory, HistoryRecord, HistorySpec},
};
use defib_tests::{Cluster, Machine};
use jiff::{SignedDuration, Timestamp};
use serde_json::json;

use super::meters::median_seconds;
use crate::table::{Row, Target};

const CARDS: i64 = 2000;
const RECORDS_PER_CARD: i64 = 25;

/// A repair that took two attempts, at some time in the last 400 days.
fn record(card: i64, random: &mut fastrand::Rng) -> HistoryRecord {
    let start = Timestamp::now() - SignedDuration::from_secs(random.i64(7200..399 * 86_400));
    let attempt = |kind, result| json!({ "type": kind, "result": result, "startedAt": start, "seconds": 30 });
    let xid = [48, 79, 119][random.usize(..3)];
    let record = json!({
        "id": format!("evt-{:08x}", random.u32(..)), "kind": "fault", "nodeName": format!("node{}", card / 8), "device": format!("0000:{:02x}:00.0", card % 8),
        "card": { "model": "NVIDIA GH100 [H100 SXM5 80GB]", "serial": format!("5e-00-00-00-00-00-{card:04}") },
        "reason": "gpu-wedged", "xid": xid, "detail": format!("NVRM: Xid (PCI:0000:07:00): {xid}"), "outcome": "succeeded",
        "attempts": [attempt("flr", "failed"), attempt("reboot", "succeeded")], "users": ["on-call"],
        "startedAt": start, "finishedAt": start + SignedDuration::from_secs(random.i64(60..7200)), "gpuSeconds": 4000,
    });
    serde_json::from_value(record).unwrap()
}

pub fn measure() -> Vec<Row> {
    let cluster = Cluster::bare();
    let mut random = fastrand::Rng::with_seed(1);
    let object = |card| {
        let records: Vec<_> = (0..RECORDS_PER_CARD).map(|_| record(card, &mut random)).collect();
        let mut object = DeviceHistory::new(&history::object_name(&records[0]), HistorySpec::default());
        history::add_to_object(&mut object, &records[0].node_name, &records);
        object
    };
    let list = json!({ "apiVersion": "v1", "kind": "List", "items": (0..CARDS).map(object).collect::<Vec<_>>() });
    std::fs::write(cluster.path("histories.json"), list.to_string()).unwrap();
    cluster.run("kubectl create --validate=false -f histories.json");

    let history = format!("defib history --since 400d >sums; grep 'faults {},' sums", CARDS * RECORDS_PER_CARD);
    let bare = "kubectl get --raw /apis/defib.dev/v1alpha1/devicehistories >list";
    let [figure, baseline] = median_seconds(&cluster, [&history, bare]);
    vec![Row {
        name: format!("history over {} records", CARDS * RECORDS_PER_CARD),
        unit: "s",
        figure,
        baseline_name: "one bare list",
        baseline,
        target: Target::Times(2.0),
    }]
}
