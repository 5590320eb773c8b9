//! What driver upgrades and DPU sets need around them: a DaemonSet's controller and kubelets, and a server for the BFB.

use std::{
    sync::{Arc, LazyLock},
    time::Duration,
};

use defib_agent::simulator::Injection;
use defib_tests::{dpus, registry::FileServer};
use serde_json::{Value, json};

use crate::{
    CARDS, Fleet,
    world::{World, pick, some_time},
};

/// A fetch holds the one thread that runs, so it takes no simulated time.
static BUNDLES: LazyLock<FileServer> = LazyLock::new(dpus::bundle_server);

impl Fleet {
    /// Before any agent has started.
    pub fn plug_dpus(&self) {
        let timeouts = json!({ "settleSeconds": 1, "resetSeconds": 10, "rebootSeconds": 20 });
        self.apply(
            "GPURecoveryPlan",
            "dpus",
            json!({ "vendorId": "0x15b3", "deviceId": "0xa2dc", "timeouts": timeouts }),
        );
        for node in &self.nodes {
            self.simulator(node).change(|machine| [0x40, 0x50].into_iter().for_each(|bus| machine.plug_bluefield(bus)));
        }
    }

    /// Orders every card to take the flavor of that name.
    pub fn order_dpus(&self, flavor: &str) {
        self.apply("BFB", "bfb", json!({ "url": dpus::bundle_url(&BUNDLES) }));
        self.apply("DPUFlavor", flavor, json!({ "bfcfgParameters": [format!("NAME={flavor}")] }));
        let cluster = json!({ "join": !self.object("dpuclusters", "dpus").is_null() });
        let template =
            json!({ "bfb": { "name": "bfb" }, "dpuFlavor": flavor, "cluster": cluster, "timeoutSeconds": 120 });
        let spec = json!({
            "strategy": { "rollingUpdate": { "maxUnavailable": 4 } }, "dpuTemplate": { "spec": template },
            "updateMethod": pick(&["direct", "direct", "canary"]), "soakSeconds": 5,
        });
        self.apply("DPUSet", "set", spec.clone());
        self.edit("dpusets", "set", |set| set["spec"] = spec);
    }

    /// Gives each node a pod of the DaemonSet `driver`, and another whenever that has gone.
    pub fn run_driver(&self) {
        self.release_driver("first");
        for node in &self.nodes {
            drop(self.world.state().store.create(&self.world, "pods", pod(node, "first".into())));
            tokio::spawn(replace_pods(self.world.clone(), node.clone()));
        }
    }

    /// A release whose name begins with `bad` takes no device.
    pub fn release_driver(&self, name: &str) {
        let (world, labels) = (&*self.world, json!({ "app": "driver" }));
        let store = &mut world.state().store;
        let spec =
            json!({ "selector": { "matchLabels": labels }, "updateStrategy": { "type": "OnDelete" }, "template": {} });
        drop(store.create(world, "daemonsets", json!({ "metadata": { "name": "driver" }, "spec": spec })));
        let uid = store.get("daemonsets", "driver").unwrap().value["metadata"]["uid"].clone();
        let metadata = json!({ "name": name, "labels": labels_of(name.into()), "ownerReferences": owner(uid) });
        drop(store.create(world, "controllerrevisions", json!({ "metadata": metadata, "revision": store.version })));
        store.edit(world, "daemonsets", "driver", |daemon_set| {
            daemon_set["spec"]["template"] = json!({ "metadata": { "name": name } });
            daemon_set["status"] = json!({ "observedGeneration": i32::MAX });
        });
    }

    pub fn order_upgrade(&self) {
        let spec = json!({
            "daemonSet": { "namespace": "default", "name": "driver" }, "modules": [{ "name": "xe" }], "autoUpgrade": true,
            "maxParallelUpgrades": 2, "maxUnavailable": "100%", "timeoutSeconds": 30,
            "updateMethod": pick(&["direct", "direct", "canary"]), "soakSeconds": 5,
            "drain": { "force": true, "timeoutSeconds": 20 },
        });
        self.apply("DriverUpgrade", "upgrade", spec);
    }
}

fn labels_of(release: Value) -> Value {
    json!({ "app": "driver", "controller-revision-hash": release })
}

fn owner(uid: Value) -> Value {
    json!([{ "apiVersion": "apps/v1", "kind": "DaemonSet", "name": "driver", "uid": uid, "controller": true }])
}

fn pod(node: &str, release: Value) -> Value {
    let metadata = json!({
        "name": format!("driver-{node}"), "namespace": "default", "labels": labels_of(release), "ownerReferences": owner("".into()),
    });
    json!({ "metadata": metadata, "spec": { "nodeName": node, "containers": [], "tolerations": [{ "operator": "Exists" }] }, "status": { "containerStatuses": [{ "ready": true }] } })
}

async fn replace_pods(world: Arc<World>, node: String) {
    loop {
        while world.state().store.get("pods", &format!("driver-{node}")).is_ok() {
            world.written.notified().await;
        }
        tokio::time::sleep(some_time(Duration::from_secs(10))).await;
        let state = &mut *world.state();
        let release =
            state.store.get("daemonsets", "driver").unwrap().value["spec"]["template"]["metadata"]["name"].clone();
        let is_bad = release.as_str().is_some_and(|name| name.starts_with("bad"));
        world.tell(state, &format!("{node} loads driver {release}"), String::new);
        let host = state.hosts.get_mut(&node).unwrap();
        host.simulator
            .inject(CARDS[0], if is_bad { Injection::DriverBroken } else { Injection::DriverReplaced })
            .unwrap();
        host.has_had_bad_driver |= is_bad;
        host.agent.iter().for_each(|(process, _)| process.bell.notify_waiters());
        drop(state.store.create(&world, "pods", pod(&node, release)));
    }
}
